"""The training table as sort keys, so that growing a tree never compares floats.

A key's low half is the row's *rank* in its feature, which no other row shares. Its high half is
the *level* of the value, which tied rows share. Keys are uint32 in tables of up to `NARROW_ROWS`
rows and int64 in larger ones. Tables are row-major: a node's rows then fill few cache lines.
"""

import numpy as np

from canopyscale.core.jit import kernel

NARROW_ROWS = 1 << 14
_DIGIT_BITS = 11


def rank_table(codes: np.ndarray) -> np.ndarray:
    """The keys of a (rows, features) table of int32 codes."""
    keys = _empty_keys(*codes.shape)
    _rank_levels(np.ascontiguousarray(codes.T).view(np.uint32) ^ np.uint32(1 << 31), 32, keys)
    return keys


def rank_subset(keys: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The keys of some rows, which may repeat, as a table of their own."""
    subset = _empty_keys(len(rows), keys.shape[1])
    levels = np.ascontiguousarray((keys[rows] >> 4 * keys.itemsize).astype(np.uint32).T)
    _rank_levels(levels, len(keys).bit_length(), subset)
    return subset


def _empty_keys(rows: int, features: int) -> np.ndarray:
    return np.empty((rows, features), np.uint32 if rows <= NARROW_ROWS else np.int64)


@kernel
def _rank_levels(levels: np.ndarray, bits: int, keys: np.ndarray) -> None:
    """Fill `keys` by a radix sort of each feature's (level, row) pairs."""
    pairs, spare = np.empty(len(keys), np.int64), np.empty(len(keys), np.int64)
    digit_mask = (1 << _DIGIT_BITS) - 1
    starts = np.empty(digit_mask + 1, np.uint32)
    for feature in range(len(levels)):
        for row in range(len(keys)):
            pairs[row] = np.int64(levels[feature, row]) << 32 | row
        for shift in range(32, 32 + bits, _DIGIT_BITS):
            starts[:] = 0
            for pair in pairs:
                starts[pair >> shift & digit_mask] += 1
            total = 0
            for digit in range(len(starts)):
                starts[digit], total = total, total + starts[digit]
            for pair in pairs:
                digit = pair >> shift & digit_mask
                spare[starts[digit]] = pair
                starts[digit] += 1
            pairs, spare = spare, pairs
        level, previous = 0, pairs[0] >> 32
        for rank, pair in enumerate(pairs):
            level += pair >> 32 != previous
            previous = pair >> 32
            keys[pair & 0xFFFFFFFF, feature] = level << 4 * keys.itemsize | rank
