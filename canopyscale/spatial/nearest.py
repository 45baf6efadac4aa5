"""The nearest points to many targets, eight targets at a time.

The previous target's neighbours bound how far the next eight must look. One walk through the tree
collects the points inside any of those bounds, and a bisection in all eight lanes finds the
distance that holds exactly enough of them. Targets too far apart to share a walk search alone.
Either way, ties go to the lower index, so a target's answer never depends on the other targets.
"""

import numpy as np

from canopyscale.core.jit import kernel
from canopyscale.core.lanes import Lanes, all_of, full_like, where
from canopyscale.spatial.lane_rows import LANES, aligned_zeros, load, store
from canopyscale.spatial.point_tree import PointTree, squared_distance, squared_gap

# With more candidates than this for each neighbour, eight separate searches are quicker.
_CANDIDATES_PER_NEIGHBOR = 24
_X, _Y, _Z, _EXCLUDED, _REACH, _TIES = range(6)  # rows that describe eight targets


def nearest(
    tree: PointTree, targets: np.ndarray, count: int, excluded: np.ndarray | None = None
) -> np.ndarray:
    """The `count` points nearest to each of (3, m) targets, as rows of rising indices.

    `excluded` names one point for each target that it may not use. The search is quickest when
    successive targets lie close together.
    """
    found = np.empty((targets.shape[1], count), np.int32)
    excluded = np.full(len(found), -1) if excluded is None else excluded
    distances = aligned_zeros(_CANDIDATES_PER_NEIGHBOR * (count + 1), LANES)
    _search(tree.axes, tree.spans, tree.boxes, targets, excluded, distances, found)
    return found


@kernel
def _search(
    axes: np.ndarray,
    spans: np.ndarray,
    boxes: np.ndarray,
    targets: np.ndarray,
    excluded: np.ndarray,
    distances: np.ndarray,
    found: np.ndarray,
) -> None:
    count, group = found.shape[1], np.empty((6, LANES))
    candidates, kept = np.empty(len(distances), np.int64), np.empty(len(distances), np.int64)
    pending = np.empty(64, np.int64)
    for start in range(0, len(found), LANES):
        stop = min(start + LANES, len(found))
        for lane in range(LANES):
            target = min(start + lane, stop - 1)
            for axis in range(3):
                group[axis, lane] = targets[axis, target]
            group[_EXCLUDED, lane] = excluded[target]
        target, size = start, 0
        while target < stop:
            # After a jump, the first target's own neighbours may give bounds that are tight enough.
            if 0 < target <= start + 1:
                _bound(axes, group, found[target - 1], int(excluded[target - 1]))
                size = _collect(axes, spans, boxes, group, pending, candidates, distances)
                if size:
                    break
            _search_alone(axes, spans, boxes, targets[:, target], excluded[target], found[target])
            target += 1
        if not size:
            continue
        _select(distances, size, count, group)
        for lane in range(stop - start):
            reach, ties, taken = group[_REACH, lane], int(group[_TIES, lane]), np.uint64(0)
            for i in range(size):
                kept[taken] = candidates[i]
                taken += np.uint64(distances[i, lane] <= reach)
            if taken > count:
                taken = np.uint64(0)
                for i in range(size):
                    kept[taken] = candidates[i]
                    is_tied = distances[i, lane] == reach
                    ties -= is_tied
                    taken += np.uint64((distances[i, lane] < reach) | (is_tied & (ties >= 0)))
            for slot in range(count):
                found[start + lane, slot] = kept[slot]


@kernel(inline="always")
def _squared_distances(axes: np.ndarray, point: int, group: np.ndarray) -> Lanes:
    dx = axes[0, point] - load(group, _X)
    dy = axes[1, point] - load(group, _Y)
    dz = axes[2, point] - load(group, _Z)
    return dx * dx + dy * dy + dz * dz


@kernel
def _bound(axes: np.ndarray, group: np.ndarray, known: np.ndarray, spare: int) -> None:
    """Reach all `known` points, and a `spare` one that replaces any that a lane must exclude."""
    reach = full_like(load(group, _X), 0.0)
    for slot in range(len(known) + (spare >= 0)):
        distance = _squared_distances(axes, known[slot] if slot < len(known) else spare, group)
        reach = where(reach < distance, distance, reach)
    store(group, _REACH, reach)


@kernel
def _collect(
    axes: np.ndarray,
    spans: np.ndarray,
    boxes: np.ndarray,
    group: np.ndarray,
    pending: np.ndarray,
    candidates: np.ndarray,
    distances: np.ndarray,
) -> int:
    """List the points within any lane's reach, by rising index. Returns 0 if they do not fit."""
    reach, excluded = load(group, _REACH), load(group, _EXCLUDED)
    pending[0], depth, size = 1, 1, 0
    while depth:
        depth -= 1
        node, gap = pending[depth], full_like(reach, 0.0)
        for axis in range(3):
            at = load(group, axis)
            before, after = boxes[node, 0, axis] - at, at - boxes[node, 1, axis]
            outside = where(before < after, after, before)
            outside = where(outside > 0.0, outside, 0.0)
            gap = gap + outside * outside
        if all_of(reach < gap):
            continue
        if 2 * node < len(spans):
            pending[depth], pending[depth + 1] = 2 * node + 1, 2 * node
            depth += 2
            continue
        if size + spans[node, 1] - spans[node, 0] >= len(candidates):
            return 0
        for point in range(spans[node, 0], spans[node, 1]):
            offset = excluded - point
            distance = _squared_distances(axes, np.uint64(point), group)
            distance = where(offset * offset > 0.0, distance, np.inf)
            candidates[np.uint64(size)] = point
            store(distances, size, distance)
            size += not all_of(reach < distance)
    return size


@kernel
def _select(distances: np.ndarray, size: int, count: int, group: np.ndarray) -> None:
    """Narrow each lane's reach to its `count`th distance, and say how many ties with it belong."""
    high = load(group, _REACH)
    low, closer = full_like(high, 0.0), full_like(high, 0.0)  # `closer` distances lie below `low`
    within = full_like(high, size)  # and at most `within` do not exceed `high`
    while not all_of(where(low < high, 1.0, 0.0) < 0.5):
        # Squared distances are spread about evenly, so interpolation lands near the answer.
        share = (count - closer) / (within - closer + 0.5)
        guess = low + (high - low) * share
        guess = where(guess < high, guess, low)
        inside, below, above = full_like(high, 0.0), low, high
        for i in range(size):
            distance = load(distances, i)
            inside = inside + where(guess < distance, 0.0, 1.0)
            inner = where(guess < distance, 0.0, distance)
            outer = where(guess < distance, distance, np.inf)
            below = where(below < inner, inner, below)
            above = where(outer < above, outer, above)
        # The limits move onto actual distances, so that they meet even where there are ties.
        low = where(inside < count, above, where(count < inside, low, below))
        high = where(inside < count, high, below)
        closer = where(inside < count, inside, closer)
        within = where(inside < count, within, inside)
    store(group, _REACH, high)
    store(group, _TIES, count - closer)


@kernel
def _search_alone(
    axes: np.ndarray,
    spans: np.ndarray,
    boxes: np.ndarray,
    target: np.ndarray,
    excluded: int,
    found: np.ndarray,
) -> None:
    """Visit the nearer child first, keeping the best points so far in order of distance."""
    x, y, z, last = target[0], target[1], target[2], len(found) - 1
    chosen, distances = np.empty(len(found), np.int64), np.empty(len(found))
    for slot in range(len(found)):
        chosen[slot], distances[slot] = axes.shape[1], np.inf
    pending = np.empty(64, np.int64)
    pending[0], depth, size = 1, 1, 0
    while depth:
        depth -= 1
        node = pending[depth]
        if squared_gap(boxes, node, x, y, z) > distances[last]:
            continue
        if 2 * node < len(spans):
            is_right_nearer = squared_gap(boxes, 2 * node + 1, x, y, z) < squared_gap(
                boxes, 2 * node, x, y, z
            )
            pending[depth] = 2 * node + 1 - is_right_nearer
            pending[depth + 1] = 2 * node + is_right_nearer
            depth += 2
            continue
        for point in range(spans[node, 0], spans[node, 1]):
            distance = squared_distance(axes, point, x, y, z)
            if point == excluded or not _precedes(distance, point, distances[last], chosen[last]):
                continue
            slot, size = min(size, last), size + 1
            while slot and _precedes(distance, point, distances[slot - 1], chosen[slot - 1]):
                chosen[slot], distances[slot] = chosen[slot - 1], distances[slot - 1]
                slot -= 1
            chosen[slot], distances[slot] = point, distance
    for slot in range(len(found)):
        rank = 0
        for other in range(len(found)):
            rank += chosen[other] < chosen[slot]
        found[rank] = chosen[slot]


@kernel(inline="always")
def _precedes(distance: float, point: int, other_distance: float, other: int) -> bool:
    return (distance < other_distance) | ((distance == other_distance) & (point < other))
