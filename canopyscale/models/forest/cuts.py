"""Kernels that find a node's best cut, trying every one of every drawn feature.

With `s` the sum of the `k` responses on the left, a cut lowers the squared error of a node of `n`
rows by `n` times its *gain*, `(s - k * mean)² / (k * (n - k))`. A running sum of the responses, in
a feature's order, gives the gains of several cuts at a time.

That order is found without sorting, and so without a branch to mispredict: a row's place is the
number of the node's rows that have a lower rank. Small nodes count those directly, 32 rows at a
time. Large nodes set their ranks in a bitmap and count the bits below each. A feature with few
levels needs no order at all: its responses are summed by level.

The responses are rounded so that all their sums are exact, so every way gives the very same gain.
That leaves their last bits zero, and an *entry* keeps the row's level there, under `level_mask`.
"""

from typing import Any, NamedTuple

import numpy as np

from canopyscale.core import lanes

NO_CUT = -1.0
SPARE = 64  # vectors may reach this far beyond what an array holds

_COUNTED_ROWS = 128  # in larger nodes the bitmap is faster
_COUNT_LANES = 32
_CUT_LANES = 4

_at = np.uint64  # an unsigned index spares numba's test for negative ones


class Bench(NamedTuple):
    """The arrays in which a node is searched."""

    drawn: np.ndarray  # the node's keys: a stretch of `stride(size)` for each drawn feature
    places: np.ndarray  # beside them, each row's place in that feature's order
    entries: np.ndarray  # in stretches too, in that order, after `_CUT_LANES` zeros
    expected: np.ndarray  # for the cut after each place: the left sum at which it gains nothing
    weights: np.ndarray  # and 1 / (k * (n - k))
    bitmap: np.ndarray
    bits_before: np.ndarray  # the number of bits set in earlier words
    by_level: np.ndarray  # pairs of a sum and a count
    level_mask: int


@lanes.helper
def stride(size: int) -> int:
    return (size + 2 * _CUT_LANES) | 1  # odd, so that the stretches use different cache sets


@lanes.helper
def level_of(key: Any) -> np.int64:
    return np.int64(key) >> (16 if isinstance(key, np.uint32) else 32)


@lanes.helper
def _rank_of(key: Any) -> np.int64:
    return np.int64(key) & (0xFFFF if isinstance(key, np.uint32) else 0xFFFFFFFF)


@lanes.helper
def weigh_cuts(bench: Bench, size: int, mean: float, min_leaf: int) -> None:
    """A forbidden cut weighs NaN, which loses every comparison. So do the lanes beyond the node."""
    for place in range(size + _CUT_LANES):
        left = np.float64(np.int32(place + 1))
        is_allowed = min(left, size - left) >= min_leaf
        bench.expected[place] = left * mean
        bench.weights[place] = 1 / (left * (size - left)) if is_allowed else np.nan


@lanes.helper
def best_feature(
    bench: Bench, response: np.ndarray, features: np.ndarray, level_counts: np.ndarray
) -> tuple[float, int, int]:
    """The best gain, which of `features` has it, and where that one's entries start."""
    size, step = len(response), stride(len(response))
    best_gain, best = NO_CUT, 0
    if size <= _COUNTED_ROWS:
        # Stage by stage, so that a stage's stores have landed before the next loads them.
        for slot in range(len(features)):
            _place_by_counting(bench, slot * step, size)
        for slot in range(len(features)):
            _arrange_by_places(bench, slot * step, response)
        for slot in range(len(features)):
            gain = _best_gain(bench, slot * step + _CUT_LANES, size)
            best_gain, best = max(gain, best_gain), slot if gain > best_gain else best
        return best_gain, best, best * step + _CUT_LANES

    spare, kept, is_arranged = 0, step, False  # two stretches take turns, and stay in the cache
    for slot in range(len(features)):
        levels = level_counts[features[slot]]
        if levels > size:
            _arrange_by_bitmap(bench, slot * step, response, spare)
            gain = _best_gain(bench, spare + _CUT_LANES, size)
        else:
            gain = _best_gain_by_level(bench, slot * step, response, levels)
        if gain > best_gain:
            best_gain, best, is_arranged, spare, kept = gain, slot, levels > size, kept, spare
    if not is_arranged:
        _arrange_by_bitmap(bench, best * step, response, kept)
    return best_gain, best, kept + _CUT_LANES


@lanes.helper
def find_cut(bench: Bench, start: int, gain: float) -> tuple[float, int, int]:
    """For the cut that has this gain: the sum on its left, and the levels on either side."""
    entries, mask = bench.entries, bench.level_mask
    total, place = 0.0, 0
    while True:
        entry, following = entries[_at(start + place)], entries[_at(start + place + 1)]
        total += np.int64(entry & ~mask).view(np.float64)
        if _gain(bench, place, total) >= gain and entry & mask != following & mask:
            return total, entry & mask, following & mask
        place += 1


@lanes.helper
def _gain(bench: Bench, place: int, total: float) -> float:
    excess = total - bench.expected[_at(place)]
    return excess * excess * bench.weights[_at(place)]


@lanes.helper
def _enter(bench: Bench, start: int, place: int, key: Any, value: float) -> None:
    bench.entries[_at(start + _CUT_LANES + place)] = np.float64(value).view(np.int64) | level_of(
        key
    )


@lanes.helper
def _place_by_counting(bench: Bench, start: int, size: int) -> None:
    for block in range(start, start + size, _COUNT_LANES):
        ranks = lanes.cast(lanes.load(bench.drawn, block, _COUNT_LANES), np.int16)
        lower = lanes.full_like(ranks, 0)
        for other in range(start, start + size):
            lower = lower + lanes.cast(ranks > bench.drawn[_at(other)], np.int16)
        lanes.store(bench.places, block, lower)


@lanes.helper
def _arrange_by_places(bench: Bench, start: int, response: np.ndarray) -> None:
    for place in range(_CUT_LANES):
        bench.entries[_at(start + place)] = 0
    for row in range(len(response)):
        index = _at(start + row)
        _enter(bench, start, bench.places[index], bench.drawn[index], response[row])


@lanes.helper
def _arrange_by_bitmap(bench: Bench, start: int, response: np.ndarray, target: int) -> None:
    bitmap, bits_before = bench.bitmap, bench.bits_before
    for row in range(len(response)):
        rank = _rank_of(bench.drawn[_at(start + row)])
        bitmap[rank >> 6] |= 1 << (rank & 63)
    total = 0
    for word in range(len(bitmap)):
        bits_before[word] = total
        total += lanes.count_bits(bitmap[word])
    for place in range(_CUT_LANES):
        bench.entries[_at(target + place)] = 0
    for row in range(len(response)):
        key = bench.drawn[_at(start + row)]
        word, bit = _rank_of(key) >> 6, _rank_of(key) & 63
        place = bits_before[word] + lanes.count_bits(bitmap[word] & (1 << bit) - 1)
        _enter(bench, target, place, key, response[row])
    for word in range(len(bitmap)):
        bitmap[word] = 0


@lanes.helper
def _best_gain(bench: Bench, start: int, size: int) -> float:
    """The best gain of a cut between two levels, from one feature's entries."""
    sums = lanes.full_like(lanes.load(bench.weights, 0, _CUT_LANES), 0.0)
    best = nothing = lanes.full_like(sums, NO_CUT)
    for place in range(0, size - 1, _CUT_LANES):
        # Each lane's sum moves on by four entries. Overlapping loads are cheaper than shuffles.
        at = start + place
        sums = sums + (
            (_values(bench, at) + _values(bench, at - 1))
            + (_values(bench, at - 2) + _values(bench, at - 3))
        )
        excess = sums - lanes.load(bench.expected, place, _CUT_LANES)
        gains = excess * excess * lanes.load(bench.weights, place, _CUT_LANES)
        gains = lanes.where(_levels(bench, at) == _levels(bench, at + 1), nothing, gains)
        best = lanes.where(gains > best, gains, best)
    return lanes.largest(best)


@lanes.helper
def _values(bench: Bench, start: int) -> Any:
    entries = lanes.load(bench.entries, start, _CUT_LANES)
    return lanes.reinterpret(entries & ~bench.level_mask, np.float64)


@lanes.helper
def _levels(bench: Bench, start: int) -> Any:
    entries = lanes.load(bench.entries, start, _CUT_LANES)
    return entries & bench.level_mask


@lanes.helper
def _best_gain_by_level(bench: Bench, start: int, response: np.ndarray, levels: int) -> float:
    by_level = bench.by_level
    for index in range(2 * levels):
        by_level[index] = 0.0
    for row in range(len(response)):
        pair = _at(2 * level_of(bench.drawn[_at(start + row)]))
        by_level[pair] += response[row]
        by_level[pair + _at(1)] += 1.0
    best, total, left = NO_CUT, 0.0, 0
    for level in range(levels):
        total += by_level[2 * level]
        left += int(by_level[2 * level + 1])
        gain = _gain(bench, left - 1, total) if left else NO_CUT
        best = gain if gain > best else best
    return best
