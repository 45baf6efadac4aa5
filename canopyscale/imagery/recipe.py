"""Everything that a worker must know, beyond the scenes themselves, to read them."""

from dataclasses import dataclass
from functools import reduce
from operator import or_

import numpy as np

from canopyscale.imagery.pixels import unflagged
from canopyscale.imagery.products import (
    ANGLE_LAYERS,
    ANGLE_STEP,
    REFLECTANCE_STEP,
    Product,
    bits,
)


@dataclass(frozen=True)
class Recipe:
    """The settings that shape a cube's values, with their defaults filled in."""

    bands: tuple[str, ...]
    flags: tuple[str, ...] = ()
    qa_bits: tuple[int, ...] = ()
    scale: float | None = None
    offset: float | None = None
    nodata: float | None = None
    crs: str | None = None
    nbar: bool = False
    angles: bool = False
    min_coverage: float = 1.0
    skip_unreadable: bool = False

    @property
    def steps(self) -> dict[str, float]:
        """The cube's layers in order, each with what one stored unit is worth."""
        angles = dict.fromkeys(ANGLE_LAYERS if self.angles else (), ANGLE_STEP)
        return dict.fromkeys(self.bands, REFLECTANCE_STEP) | angles

    def patterns(self, product: Product, role: str) -> list[int]:
        """The bit patterns that remove a pixel in one QA band."""
        if role == "qa":
            return list(bits(*self.qa_bits)) if "cloud" in self.flags else []
        return [pattern for flag in self.flags for pattern in product.flags[role].get(flag, ())]


def is_unflagged(qa: np.ndarray, patterns: list[int]) -> np.ndarray:
    """Where a QA band matches none of the patterns."""
    if qa.dtype.kind == "f":
        qa = np.where(np.abs(qa) < 2**16, qa, 2**16 - 1).astype(np.int32)
    as_stored = np.array(patterns).astype(qa.dtype)
    single_bits = reduce(or_, (p for p in as_stored if np.bitwise_count(p) == 1), qa.dtype.type(0))
    fields = as_stored[(as_stored != 0) & (as_stored & single_bits == 0)]
    return unflagged(np.ascontiguousarray(qa), single_bits, fields)
