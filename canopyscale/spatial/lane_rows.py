"""Arrays as rows of eight lanes, in each of which is one of several independent problems.

Every lane goes through the same operations, so its result cannot depend on the others.
"""

import numpy as np

from canopyscale.core import lanes
from canopyscale.core.lanes import Lanes

LANES = 8
WIDE = 32


def aligned_zeros(*shape: int) -> np.ndarray:
    """An array that starts on a cache line, so that no vector in it straddles two."""
    room = np.zeros(int(np.prod(shape)) + LANES)
    start = -room.ctypes.data % 64 // 8
    return room[start : start - LANES].reshape(shape)


@lanes.helper
def load(array: np.ndarray, row: int) -> Lanes:
    return lanes.load(array, row * LANES, LANES)


@lanes.helper
def load_wide(array: np.ndarray, row: int) -> Lanes:
    """Four rows at once."""
    return lanes.load(array, row * LANES, WIDE)


@lanes.helper
def store(array: np.ndarray, row: int, values: Lanes) -> None:
    """The reverse of `load` or `load_wide`."""
    lanes.store(array, row * LANES, values)
