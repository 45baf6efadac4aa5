"""Random draws inside kernels.

Each tree has its own SplitMix64 generator (Steele, Lea and Flood 2014), whose state is a
one-element array, so a tree is the same whichever worker grows it.
"""

import numpy as np

from canopyscale.core.jit import kernel


@kernel(_nrt=False)
def draw_below(state: np.ndarray, limit: int) -> np.int64:
    """A random integer from 0 to `limit - 1`."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = state[0]
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(((bits >> np.uint64(32)) * np.uint64(limit)) >> np.uint64(32))


@kernel(_nrt=False)
def draw_to_front(state: np.ndarray, items: np.ndarray, start: int, stop: int) -> None:
    """Fill `items[start:stop]` with a draw, without replacement, from `items[start:]`."""
    for place in range(start, stop):
        other = place + draw_below(state, len(items) - place)
        items[place], items[other] = items[other], items[place]


@kernel
def draw_bag(
    state: np.ndarray, rows: int, size: int, replace: bool
) -> tuple[np.ndarray, np.ndarray]:
    """A tree's `size` training rows and the rows left out, both in ascending order."""
    counts = np.empty(rows, np.uint8)
    wanted = size
    for row in range(rows):
        counts[row] = not replace and draw_below(state, rows - row) < wanted
        wanted -= counts[row]
    for _ in range(wanted):
        counts[draw_below(state, rows)] += 1

    # Every row is written to both lists, and stays in one: a branch would mispredict.
    bag, left_out = np.empty(size + 1, np.uint32), np.empty(rows, np.intp)
    drawn = left = 0
    for row in range(rows):
        bag[drawn], left_out[left] = row, row
        for repeat in range(1, counts[row]):
            bag[drawn + repeat] = row
        drawn += counts[row]
        left += counts[row] == 0
    return bag[:size], left_out[:left]
