"""The training table as sort keys, so that growing a tree never compares floats.

A key's low half is the row's *rank* in its feature, which no other row shares. Its high half is
the *level* of the value, which tied rows share. Keys are uint32 in tables of up to `NARROW_ROWS`
rows and int64 in larger ones. Tables are row-major: a node's rows then fill few cache lines.
"""

from typing import NamedTuple

import numpy as np

from canopyscale.core.jit import kernel

NARROW_ROWS = 1 << 14
_DIGIT_BITS = 11


class Ranking(NamedTuple):
    keys: np.ndarray
    level_counts: np.ndarray  # of each feature


def rank_table(codes: np.ndarray) -> Ranking:
    """The keys of a (rows, features) table of int32 codes."""
    return _rank(codes.view(np.uint32) ^ np.uint32(1 << 31), bits=32)


def rank_subset(keys: np.ndarray, rows: np.ndarray) -> Ranking:
    """The keys of some rows, which may repeat, as a table of their own."""
    return _rank(keys.take(rows, axis=0) >> 4 * keys.itemsize, len(keys).bit_length())


def _rank(values: np.ndarray, bits: int) -> Ranking:
    keys = np.empty(values.shape, np.uint32 if len(values) <= NARROW_ROWS else np.int64)
    ranking = Ranking(keys, np.empty(values.shape[1], np.int64))
    _rank_levels(np.array(values.T, np.uint32, order="C"), bits, *ranking)
    return ranking


@kernel
def _rank_levels(levels: np.ndarray, bits: int, keys: np.ndarray, level_counts: np.ndarray) -> None:
    """Fill `keys` by a radix sort of each feature's (level, row) pairs."""
    pairs, spare = np.empty(len(keys), np.int64), np.empty(len(keys), np.int64)
    digit_mask = (1 << _DIGIT_BITS) - 1
    starts = np.empty(digit_mask + 1, np.uint32)
    for feature in range(len(levels)):
        for row in range(len(keys)):
            pairs[row] = np.int64(levels[feature, row]) << 32 | row
        for shift in range(32, 32 + bits, _DIGIT_BITS):
            for digit in range(len(starts)):
                starts[digit] = 0
            for pair in pairs:
                starts[pair >> shift & digit_mask] += 1
            total = 0
            for digit in range(len(starts)):
                starts[digit], total = total, total + starts[digit]
            for pair in pairs:
                bucket = pair >> shift & digit_mask
                spare[starts[bucket]] = pair
                starts[bucket] += 1
            pairs, spare = spare, pairs
        level, previous = 0, pairs[0] >> 32
        for rank, pair in enumerate(pairs):
            level += pair >> 32 != previous
            previous = pair >> 32
            keys[pair & 0xFFFFFFFF, feature] = level << 4 * keys.itemsize | rank
        level_counts[feature] = level + 1
