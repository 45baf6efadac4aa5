"""Semivariance by distance, from all pairs of points or from a bounded sample of them.

A plain random sample of pairs would hold almost no close ones, and those matter most. So pairs are
drawn by how far apart they lie in tree order: equally many at 1, at 2 to 3, at 4 to 7 places and so
on. That covers every scale of distance, and takes no notice of the values.
"""

import numpy as np

from canopyscale.core.jit import kernel
from canopyscale.spatial.point_tree import squared_distance


def sum_pairs(axes: np.ndarray, values: np.ndarray, edges: np.ndarray, limit: int) -> np.ndarray:
    """For each bin: its pairs, their summed distance, and half their summed squared difference."""
    count = len(values)
    all_pairs = count * (count - 1) // 2
    per_scale = all_pairs if all_pairs <= limit else -(-limit // (count - 1).bit_length())
    sums = np.zeros((len(edges) + 1, 3))
    _sum_scales(axes, values, edges, per_scale, sums)
    return sums[1:-1]


@kernel
def _sum_scales(
    axes: np.ndarray, values: np.ndarray, edges: np.ndarray, per_scale: int, sums: np.ndarray
) -> None:
    count, low = len(values), 1
    while low < count:
        offsets = min(low, count - low)
        if offsets * (count - low) - offsets * (offsets - 1) // 2 <= per_scale:
            for offset in range(low, low + offsets):
                for first in range(count - offset):
                    _add_pair(axes, values, first, first + offset, edges, sums)
        else:
            for draw in range(per_scale):  # a lattice over first points and offsets
                first = int(draw * ((count - low) / per_scale))
                turns = draw * 0.6180339887498949
                second = first + low + int((turns - int(turns)) * offsets)
                if second < count:
                    _add_pair(axes, values, first, second, edges, sums)
        low *= 2


@kernel(inline="always")
def _add_pair(
    axes: np.ndarray, values: np.ndarray, i: int, j: int, edges: np.ndarray, sums: np.ndarray
) -> None:
    distance = np.sqrt(squared_distance(axes, j, axes[0, i], axes[1, i], axes[2, i]))
    if distance <= edges[len(edges) - 1]:
        band = 0
        for edge in range(len(edges)):
            band += edges[edge] < distance
        sums[band, 0] += 1.0
        sums[band, 1] += distance
        sums[band, 2] += 0.5 * (values[i] - values[j]) ** 2
