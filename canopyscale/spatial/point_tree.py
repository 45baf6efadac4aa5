"""A k-d tree whose searches start from the previous target's answer.

The tree is balanced and implicit: node i has children 2i and 2i + 1, and the points are stored in
tree order. Each node keeps its tight bounding box, which prunes well even for targets far from
every point. Nearby targets have almost the same neighbours, so the previous set gives a bound that
leaves little to search. Ties go to the lower index, so the answer never depends on that start.
"""

from typing import NamedTuple

import numpy as np

from canopyscale.core.jit import kernel
from canopyscale.spatial.points import as_axes

_LEAF_SIZE = 16


class PointTree(NamedTuple):
    """Points in tree order, and the nodes over them."""

    axes: np.ndarray  # (3, n)
    rows: np.ndarray  # the row that each point had in the input
    spans: np.ndarray  # (nodes, 2): first point and one past the last
    boxes: np.ndarray  # (nodes, 2, 3): lowest and highest corner

    @classmethod
    def of(cls, positions: np.ndarray) -> "PointTree":
        nodes = 2 << ((len(positions) - 1) // _LEAF_SIZE).bit_length()
        spans, boxes = np.zeros((nodes, 2), np.int64), np.zeros((nodes, 2, 3))
        spans[1, 1] = len(positions)
        tree = cls(as_axes(positions), np.arange(len(positions)), spans, boxes)
        _build(*tree)
        return tree

    def nearest(
        self, targets: np.ndarray, count: int, excluded: np.ndarray | None = None
    ) -> np.ndarray:
        """The `count` points nearest to each of (3, m) targets, as rows of rising indices.

        `excluded` names one point for each target that it may not use. The search is quickest
        when successive targets lie close together.
        """
        found = np.empty((targets.shape[1], count), np.int32)
        if excluded is None:
            excluded = np.full(len(found), -1)
        is_chosen = np.zeros(len(self.rows), np.bool_)
        _search(self.axes, self.spans, self.boxes, targets, excluded, is_chosen, found)
        return found


@kernel
def _build(axes: np.ndarray, rows: np.ndarray, spans: np.ndarray, boxes: np.ndarray) -> None:
    for node in range(1, len(spans)):
        start, stop = spans[node, 0], spans[node, 1]
        widest, width = 0, -1.0
        for axis in range(3):
            low, high = np.inf, -np.inf
            for value in axes[axis, start:stop]:
                low, high = min(low, value), max(high, value)
            boxes[node, 0, axis], boxes[node, 1, axis] = low, high
            if high - low > width:
                widest, width = axis, high - low
        if 2 * node < len(spans):
            middle = (start + stop) // 2
            _partition(axes, rows, widest, start, middle, stop)
            spans[2 * node, 0], spans[2 * node, 1] = start, middle
            spans[2 * node + 1, 0], spans[2 * node + 1, 1] = middle, stop


@kernel
def _partition(
    axes: np.ndarray, rows: np.ndarray, axis: int, start: int, middle: int, stop: int
) -> None:
    """Quickselect: no point before `middle` lies further along `axis` than one from there on."""
    key, last, draw = axes[axis], stop - 1, 1
    while start < last:
        draw = draw * 48271 % 2147483647  # fixed pivots are slow on points in regular patterns
        pivot, left, right = key[start + draw % (last - start + 1)], start, last
        while left <= right:
            while key[left] < pivot:
                left += 1
            while key[right] > pivot:
                right -= 1
            if left <= right:
                for each in range(3):
                    axes[each, left], axes[each, right] = axes[each, right], axes[each, left]
                rows[left], rows[right] = rows[right], rows[left]
                left, right = left + 1, right - 1
        if right < middle:
            start = left
        if middle < left:
            last = right


@kernel(inline="always")
def squared_distance(axes: np.ndarray, point: int, x: float, y: float, z: float) -> float:
    at = np.uint64(point)  # unsigned, which spares numba's test for negative indices
    dx, dy, dz = axes[0, at] - x, axes[1, at] - y, axes[2, at] - z
    return dx * dx + dy * dy + dz * dz


@kernel(inline="always")
def squared_gap(boxes: np.ndarray, node: int, x: float, y: float, z: float) -> float:
    """The least squared distance from a place to a node's box."""
    at = np.uint64(node)
    dx = max(boxes[at, 0, 0] - x, x - boxes[at, 1, 0], 0.0)
    dy = max(boxes[at, 0, 1] - y, y - boxes[at, 1, 1], 0.0)
    dz = max(boxes[at, 0, 2] - z, z - boxes[at, 1, 2], 0.0)
    return dx * dx + dy * dy + dz * dz


@kernel
def _search(
    axes: np.ndarray,
    spans: np.ndarray,
    boxes: np.ndarray,
    targets: np.ndarray,
    excluded: np.ndarray,
    is_chosen: np.ndarray,
    found: np.ndarray,
) -> None:
    count = found.shape[1]
    chosen, distances = np.empty(count, np.int64), np.empty(count)  # nearest first
    pending, gaps = np.empty(64, np.int64), np.empty(64)
    for slot in range(count):
        chosen[slot], is_chosen[slot] = slot, True
    for target in range(len(found)):
        x, y, z = targets[0, target], targets[1, target], targets[2, target]
        for slot in range(count):
            point = chosen[slot]
            distance = squared_distance(axes, point, x, y, z)
            _insert(
                chosen, distances, slot, point, np.inf if point == excluded[target] else distance
            )
        changed = target == 0
        pending[0], gaps[0], depth = 1, 0.0, 1
        while depth:
            depth -= 1
            node, reach = pending[depth], distances[count - 1]
            if gaps[depth] > reach:
                continue
            if 2 * node < len(spans):
                left = squared_gap(boxes, 2 * node, x, y, z)
                right = squared_gap(boxes, 2 * node + 1, x, y, z)
                pending[depth], gaps[depth] = 2 * node + (left <= right), max(left, right)
                depth += max(left, right) <= reach
                pending[depth], gaps[depth] = 2 * node + (left > right), min(left, right)
                depth += 1
                continue
            for point in range(spans[node, 0], spans[node, 1]):
                distance = squared_distance(axes, point, x, y, z)
                if (distance <= reach) & (not is_chosen[point]) & (point != excluded[target]):
                    worst = chosen[count - 1]
                    if distance < reach or point < worst:
                        is_chosen[worst], is_chosen[point], changed = False, True, True
                        _insert(chosen, distances, count - 1, point, distance)
                        reach = distances[count - 1]
        for slot in range(count):
            if changed:
                rank = 0
                for other in range(count):
                    rank += chosen[other] < chosen[slot]
                found[target, rank] = chosen[slot]
            else:
                found[target, slot] = found[target - 1, slot]


@kernel(inline="always")
def _insert(
    chosen: np.ndarray, distances: np.ndarray, slot: int, point: int, distance: float
) -> None:
    """Put a point in `slot`, or further forward if it is nearer than those before it."""
    while slot and (
        distances[slot - 1] > distance
        or (distances[slot - 1] == distance and chosen[slot - 1] > point)
    ):
        chosen[slot], distances[slot] = chosen[slot - 1], distances[slot - 1]
        slot -= 1
    chosen[slot], distances[slot] = point, distance
