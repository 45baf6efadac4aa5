"""A k-d tree for the kernels, in plain arrays.

The tree is balanced and implicit: node i has children 2i and 2i + 1, and the points are stored in
tree order. Each node keeps its tight bounding box, which prunes well even for targets far from
every point. Leaves start at multiples of eight, so that each eight points in a row lie together.
"""

from typing import NamedTuple

import numpy as np

from canopyscale.core.jit import kernel
from canopyscale.spatial.points import as_axes

_LEAF_SIZE = 8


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
            middle = min(start + ((stop - start - 1) // (2 * _LEAF_SIZE) + 1) * _LEAF_SIZE, stop)
            if middle < stop:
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
