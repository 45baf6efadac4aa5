"""The kernel that grows one tree, depth first. `cuts` finds each node's best cut."""

import numpy as np

from canopyscale.core import lanes
from canopyscale.core.jit import kernel
from canopyscale.models.forest import cuts
from canopyscale.models.forest.chance import draw_to_front
from canopyscale.models.forest.cuts import NO_CUT, Bench

# Columns of the table of nodes. BELOW and ABOVE are rows on either side of the cut.
FEATURE, CHILD, BELOW, ABOVE, SIZE = range(5)
LEAF = -1

_at = np.uint64  # an unsigned index spares numba's test for negative ones


@kernel
def grow(
    keys: np.ndarray,
    level_counts: np.ndarray,
    origin: np.ndarray,
    rows: np.ndarray,
    response: np.ndarray,
    rules: tuple[int, int, int, int, int],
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
    least rows to split, the least rows in a leaf, the size up to which nodes are postponed, and
    the responses' spare bits. Each feature's reduction of the squared error is added to `decrease`.

    Returns the new number of nodes and the postponed ones, as (node, start, stop) in `rows`.
    """
    draws, min_split, min_leaf, postpone, spare_bits = rules
    room, words = len(rows) + cuts.SPARE, len(keys) // 64 + 1
    bench = Bench(
        drawn=np.empty(draws * room, keys.dtype),
        places=np.empty(draws * room, np.int16),
        entries=np.empty(max(draws, 2) * room, np.int64),
        expected=np.empty(room),
        weights=np.empty(room),
        bitmap=np.empty(words, np.int64),
        bits_before=np.empty(words, np.uint32),
        by_level=np.empty(2 * room),
        level_mask=(1 << spare_bits) - 1,
    )
    for word in range(words):
        bench.bitmap[word] = 0
    features, spare_rows = np.empty(keys.shape[1], np.uint32), np.empty(len(rows), np.uint32)
    for feature in range(len(features)):
        features[feature] = feature

    # Waiting nodes fill `spans` from the front, and postponed ones from the back.
    spans = np.empty((len(rows) + 1, 3), np.int64)
    _note(spans, 0, root, 0, len(rows))
    means[root] = 0.0  # a node's sum, until it is taken up
    for value in response:
        means[root] += value
    waiting, postponed = 1, len(spans)
    while waiting:
        waiting -= 1
        node, start, stop = spans[waiting, 0], spans[waiting, 1], spans[waiting, 2]
        total, size = means[node], stop - start
        nodes[node, FEATURE], nodes[node, SIZE], means[node] = LEAF, size, total / size
        if size < min_split or _is_constant(response, start, stop):
            continue
        if size <= postpone:
            postponed -= 1
            _note(spans, postponed, node, start, stop)
            continue

        cuts.weigh_cuts(bench, size, total / size, min_leaf)
        gain, feature, left, left_total, below, above = _split(
            bench,
            keys,
            level_counts,
            rows,
            response,
            start,
            stop,
            features,
            draws,
            state,
            spare_rows,
        )
        if gain == NO_CUT:
            continue
        nodes[node, FEATURE], nodes[node, CHILD] = feature, node_count
        nodes[node, BELOW], nodes[node, ABOVE] = origin[below], origin[above]
        decrease[feature] += gain * size
        means[node_count], means[node_count + 1] = left_total, total - left_total
        _note(spans, waiting, node_count + 1, start + left, stop)
        _note(spans, waiting + 1, node_count, start, start + left)
        waiting += 2
        node_count += 2
    return node_count, spans[postponed:]


@lanes.helper
def _note(spans: np.ndarray, index: int, node: int, start: int, stop: int) -> None:
    spans[index, 0], spans[index, 1], spans[index, 2] = node, start, stop


@lanes.helper
def _is_constant(response: np.ndarray, start: int, stop: int) -> bool:
    index = start + 1
    while index < stop and response[_at(index)] == response[_at(start)]:
        index += 1
    return index == stop


@lanes.helper
def _split(
    bench: Bench,
    keys: np.ndarray,
    level_counts: np.ndarray,
    rows: np.ndarray,
    response: np.ndarray,
    start: int,
    stop: int,
    features: np.ndarray,
    draws: int,
    state: np.ndarray,
    spare_rows: np.ndarray,
) -> tuple[float, int, int, float, int, int]:
    """Cut one node, drawing further features one by one while none can be cut.

    Returns the gain, the feature, the left child's size and sum, and the rows beside the cut.
    """
    rows, response, first = rows[start:stop], response[start:stop], 0
    for last in range(draws, len(features) + 1):
        draw_to_front(state, features, first, last)
        _gather(bench.drawn, keys, rows, features[first:last])
        gain, slot, entries = cuts.best_feature(bench, response, features[first:last], level_counts)
        if gain != NO_CUT:
            left_total, low, high = cuts.find_cut(bench, entries, gain)
            drawn = bench.drawn[slot * cuts.stride(len(rows)) :]
            left, below, above = _partition(
                drawn, low, high, rows, response, spare_rows, bench.expected
            )
            return gain, features[first + slot], left, left_total, below, above
        first = last
    return NO_CUT, features[0], 0, 0.0, rows[0], rows[0]


@lanes.helper
def _gather(drawn: np.ndarray, keys: np.ndarray, rows: np.ndarray, features: np.ndarray) -> None:
    """Copy the rows' keys to one stretch per feature. Two features share each pass."""
    step = cuts.stride(len(rows))
    for block in range(0, len(rows), 128):  # these rows stay in the cache for all features
        for slot in range(0, len(features), 2):
            other = min(slot + 1, len(features) - 1)
            feature, other_feature = features[_at(slot)], features[_at(other)]
            for index in range(block, min(block + 128, len(rows))):
                row = rows[_at(index)]
                drawn[_at(slot * step + index)] = keys[row, feature]
                drawn[_at(other * step + index)] = keys[row, other_feature]


@lanes.helper
def _partition(
    drawn: np.ndarray,
    low: int,
    high: int,
    rows: np.ndarray,
    response: np.ndarray,
    spare_rows: np.ndarray,
    spare_response: np.ndarray,
) -> tuple[int, int, int]:
    """Move the rows up to level `low` to the front; return their number and a row of each level.

    Every row is written to both sides and stays on one, because a branch would mispredict.
    """
    left, below, above = 0, rows[0], rows[0]
    for index in range(len(rows)):
        level, row, value = cuts.level_of(drawn[index]), rows[index], response[index]
        rows[_at(left)], response[_at(left)] = row, value
        spare_rows[_at(index - left)], spare_response[_at(index - left)] = row, value
        left += level <= low
        below = row if level == low else below
        above = row if level == high else above
    for index in range(len(rows) - left):
        rows[_at(left + index)] = spare_rows[index]
        response[_at(left + index)] = spare_response[index]
    return left, below, above
