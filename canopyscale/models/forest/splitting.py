"""Kernels that grow one tree, trying every cut of every drawn feature.

A node's rows are put in a feature's order without sorting, and so without a branch to mispredict:
a row's place is the number of the node's rows that have a lower rank. Small nodes count those
directly, 32 rows at a time. Large nodes set their ranks in a bitmap and count the bits below each.
A running sum of the ordered responses then scores several cuts at a time.

With `s` the sum of the `k` responses on the left, a cut lowers the node's squared error by
`(s - k * mean)² * n / (k * (n - k))`. The caller rounds the responses so that all their sums are
exact, which makes the result independent of the order of additions.

Work arrays hold one stretch of `stride` elements per drawn feature.
"""

from typing import Any

import numpy as np

from canopyscale.core.jit import kernel
from canopyscale.models.forest import lanes
from canopyscale.models.forest.chance import draw_to_front

# Columns of the table of nodes. BELOW and ABOVE are the rows on either side of the cut.
FEATURE, CHILD, BELOW, ABOVE, SIZE = range(5)
LEAF = -1

_COUNTED_ROWS = 96  # in larger nodes the bitmap is faster
_COUNT_LANES = 32
_CUT_LANES = 4
_NO_CUT = -1.0

_at = np.uint64  # an unsigned index spares numba's test for negative ones


@kernel
def grow(
    keys: np.ndarray,
    origin: np.ndarray,
    rows: np.ndarray,
    response: np.ndarray,
    rules: tuple[int, int, int, int],
    state: np.ndarray,
    nodes: np.ndarray,
    means: np.ndarray,
    decrease: np.ndarray,
    root: int,
    node_count: int,
) -> tuple[int, np.ndarray]:
    """Grow the subtree under `root`, appending to `nodes` and `means` from `node_count` on.

    `rows` index `keys`, and `origin` gives each row of `keys` its number in the training table.
    `response` lies beside `rows`, and both are reordered. `rules` are the features to draw, the
    least rows to split, the least rows in a leaf, and the size up to which nodes are postponed.
    Each feature's reduction of the squared error is added to `decrease`.

    Returns the new number of nodes and the postponed ones, as (node, start, stop) in `rows`.
    """
    draws, min_split, min_leaf, postpone = rules
    room = len(rows) + 2 * _COUNT_LANES
    drawn, ordered = np.empty(draws * room, keys.dtype), np.empty(draws * room, keys.dtype)
    ordered_response, places = np.empty(draws * room), np.empty(draws * room, np.int16)
    expected, weights = np.empty(room), np.empty(room)
    bitmap, bits_before = (
        np.empty(len(keys) // 64 + 1, np.int64),
        np.empty(len(keys) // 64 + 1, np.uint32),
    )
    spare_rows = np.empty(len(rows), np.uint32)
    features = np.empty(keys.shape[1], np.uint32)
    for feature in range(len(features)):
        features[feature] = feature

    # Waiting nodes fill `spans` from the front, and postponed ones from the back.
    spans, totals = np.empty((len(rows) + 1, 3), np.int64), np.empty(len(rows) + 1)
    total = 0.0
    for value in response:
        total += value
    _note(spans, totals, 0, root, 0, len(rows), total)
    waiting, postponed = 1, len(spans)
    while waiting:
        waiting -= 1
        node, start, stop = spans[waiting, 0], spans[waiting, 1], spans[waiting, 2]
        total, size = totals[waiting], stop - start
        nodes[node, FEATURE], nodes[node, SIZE], means[node] = LEAF, size, total / size
        if size < min_split or _is_constant(response, start, stop):
            continue
        if size <= postpone:
            postponed -= 1
            _note(spans, totals, postponed, node, start, stop, total)
            continue

        _weigh_cuts(size, total / size, min_leaf, expected, weights)
        stride = (size + _CUT_LANES) | 1  # odd, so that the stretches use different cache sets
        best_gain, best, first, count = _NO_CUT, 0, 0, 0
        while best_gain == _NO_CUT and first + count < len(features):  # draw until one can be cut
            first += count
            count = 1 if first else draws
            draw_to_front(state, features, first, first + count)
            _gather(keys, rows, start, size, features, first, count, stride, drawn)
            if size <= _COUNTED_ROWS:
                _place_by_counting(drawn, size, count, stride, places)
                _arrange(
                    drawn, places, response, start, size, count, stride, ordered, ordered_response
                )
            else:
                for offset in range(0, count * stride, stride):
                    _mark_ranks(drawn, offset, size, bitmap, bits_before)
                    _arrange_by_bitmap(
                        drawn,
                        offset,
                        size,
                        bitmap,
                        bits_before,
                        response,
                        start,
                        ordered,
                        ordered_response,
                    )
            for slot in range(count):
                gain = _best_gain(ordered, ordered_response, slot * stride, size, expected, weights)
                best = slot if gain > best_gain else best
                best_gain = max(gain, best_gain)
        if best_gain == _NO_CUT:
            continue

        offset, feature = best * stride, features[first + best]
        left, left_total = _find_cut(
            ordered, ordered_response, offset, expected, weights, best_gain
        )
        below, above = _partition(
            drawn,
            offset,
            ordered[offset + left - 1],
            ordered[offset + left],
            rows,
            response,
            start,
            size,
            spare_rows,
            ordered_response,
        )
        nodes[node, FEATURE], nodes[node, CHILD] = feature, node_count
        nodes[node, BELOW], nodes[node, ABOVE] = origin[below], origin[above]
        decrease[feature] += best_gain * size
        _note(spans, totals, waiting, node_count + 1, start + left, stop, total - left_total)
        _note(spans, totals, waiting + 1, node_count, start, start + left, left_total)
        waiting += 2
        node_count += 2
    return node_count, spans[postponed:]


@lanes.helper
def _note(
    spans: np.ndarray,
    totals: np.ndarray,
    index: int,
    node: int,
    start: int,
    stop: int,
    total: float,
) -> None:
    spans[index, 0], spans[index, 1], spans[index, 2], totals[index] = node, start, stop, total


@lanes.helper
def _is_constant(response: np.ndarray, start: int, stop: int) -> bool:
    index = start + 1
    while index < stop and response[_at(index)] == response[_at(start)]:
        index += 1
    return index == stop


@lanes.helper
def _weigh_cuts(
    size: int, mean: float, min_leaf: int, expected: np.ndarray, weights: np.ndarray
) -> None:
    """For the cut after each place: the left sum of a useless cut, and the gain's weight.

    A forbidden cut weighs NaN, which loses every comparison. So do the lanes beyond the node.
    """
    for place in range(size + _CUT_LANES):
        left = np.float64(np.int32(place + 1))
        is_allowed = min(left, size - left) >= min_leaf
        expected[place] = left * mean
        weights[place] = 1 / (left * (size - left)) if is_allowed else np.nan


@lanes.helper
def _gather(
    keys: np.ndarray,
    rows: np.ndarray,
    start: int,
    size: int,
    features: np.ndarray,
    first: int,
    count: int,
    stride: int,
    drawn: np.ndarray,
) -> None:
    """Copy the node's keys for the drawn features, in blocks of rows that stay in the cache."""
    for block in range(0, size, 64):
        for slot in range(count):
            feature = features[_at(first + slot)]
            for index in range(block, min(block + 64, size)):
                drawn[_at(slot * stride + index)] = keys[rows[_at(start + index)], feature]


@lanes.helper
def _place_by_counting(
    drawn: np.ndarray, size: int, count: int, stride: int, places: np.ndarray
) -> None:
    for slot in range(count):
        offset = slot * stride
        for block in range(offset, offset + size, _COUNT_LANES):
            ranks = lanes.cast(lanes.load(drawn, block, _COUNT_LANES), np.int16)
            lower = lanes.full_like(ranks, 0)
            for other in range(offset, offset + size):
                lower = lower + lanes.cast(
                    ranks > lanes.full_like(ranks, drawn[_at(other)]), np.int16
                )
            lanes.store(places, block, lower)


@lanes.helper
def _arrange(
    drawn: np.ndarray,
    places: np.ndarray,
    response: np.ndarray,
    start: int,
    size: int,
    count: int,
    stride: int,
    ordered: np.ndarray,
    ordered_response: np.ndarray,
) -> None:
    for slot in range(count):
        offset = slot * stride
        for index in range(size):
            place = _at(offset + places[_at(offset + index)])
            ordered[place] = drawn[_at(offset + index)]
            ordered_response[place] = response[_at(start + index)]


@lanes.helper
def _rank(key: Any) -> int:
    return np.int64(key) & (1 << _half(key)) - 1


@lanes.helper
def _half(key: Any) -> int:
    return 16 if isinstance(key, np.uint32) else 32


@lanes.helper
def _mark_ranks(
    drawn: np.ndarray, offset: int, size: int, bitmap: np.ndarray, bits_before: np.ndarray
) -> None:
    for word in range(len(bitmap)):
        bitmap[word] = 0
    for index in range(size):
        rank = _rank(drawn[_at(offset + index)])
        bitmap[rank >> 6] |= 1 << (rank & 63)
    total = 0
    for word in range(len(bitmap)):
        bits_before[word] = total
        total += lanes.count_bits(bitmap[word])


@lanes.helper
def _arrange_by_bitmap(
    drawn: np.ndarray,
    offset: int,
    size: int,
    bitmap: np.ndarray,
    bits_before: np.ndarray,
    response: np.ndarray,
    start: int,
    ordered: np.ndarray,
    ordered_response: np.ndarray,
) -> None:
    for index in range(size):
        key = drawn[_at(offset + index)]
        word, bit = _rank(key) >> 6, _rank(key) & 63
        place = _at(offset + bits_before[word] + lanes.count_bits(bitmap[word] & (1 << bit) - 1))
        ordered[place] = key
        ordered_response[place] = response[_at(start + index)]


@lanes.helper
def _best_gain(
    ordered: np.ndarray,
    ordered_response: np.ndarray,
    offset: int,
    size: int,
    expected: np.ndarray,
    weights: np.ndarray,
) -> float:
    """The gain, over the node's size, of one feature's best cut between two levels."""
    carried = lanes.full_like(lanes.load(weights, 0, _CUT_LANES), 0.0)
    best = lanes.full_like(carried, _NO_CUT)
    for place in range(0, size - 1, _CUT_LANES):
        sums = lanes.running_sum(lanes.load(ordered_response, offset + place, _CUT_LANES))
        excess = carried + sums - lanes.load(expected, place, _CUT_LANES)
        carried = carried + lanes.spread_last(sums)
        gains = excess * excess * lanes.load(weights, place, _CUT_LANES)
        here = lanes.load(ordered, offset + place, _CUT_LANES)
        after = lanes.load(ordered, offset + place + 1, _CUT_LANES)
        half = lanes.full_like(here, _half(ordered[0]))
        gains = lanes.where(after >> half > here >> half, gains, lanes.full_like(best, _NO_CUT))
        best = lanes.where(gains > best, gains, best)
    return lanes.largest(best)


@lanes.helper
def _find_cut(
    ordered: np.ndarray,
    ordered_response: np.ndarray,
    offset: int,
    expected: np.ndarray,
    weights: np.ndarray,
    gain: float,
) -> tuple[int, float]:
    """The number and the sum of the responses to the left of the cut that has this gain."""
    left, total, half = 0, 0.0, _half(ordered[0])
    while True:
        total += ordered_response[_at(offset + left)]
        excess = total - expected[_at(left)]
        is_best = excess * excess * weights[_at(left)] >= gain
        left += 1
        if is_best and ordered[offset + left] >> half > ordered[offset + left - 1] >> half:
            return left, total


@lanes.helper
def _partition(
    drawn: np.ndarray,
    offset: int,
    last_left: Any,
    first_right: Any,
    rows: np.ndarray,
    response: np.ndarray,
    start: int,
    size: int,
    spare_rows: np.ndarray,
    spare_response: np.ndarray,
) -> tuple[int, int]:
    """Move the left child's rows to the front, and return the rows on either side of the cut."""
    left, right, below, above = start, 0, rows[start], rows[start]
    for index in range(size):
        key, row = drawn[_at(offset + index)], rows[_at(start + index)]
        value = response[_at(start + index)]
        rows[_at(left)], response[_at(left)] = row, value
        spare_rows[_at(right)], spare_response[_at(right)] = row, value
        left += key <= last_left
        right += key > last_left
        below = row if key == last_left else below
        above = row if key == first_right else above
    for index in range(right):
        rows[_at(left + index)], response[_at(left + index)] = (
            spare_rows[index],
            spare_response[index],
        )
    return below, above
