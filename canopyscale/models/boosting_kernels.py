"""Gradient boosting with symmetric trees, which ask one question per level.

A row's leaf is then the binary number that its answers spell. Growing a level takes one histogram
per feature, and prediction takes no branches, so it runs across many pixels at once.
"""

import numpy as np

from canopyscale.core.jit import kernel

BINS = 32
# A histogram cell holds a count in its low bits and a fixed-point sum above: one addition per row.
_COUNT_BITS = 22
_COUNT_MASK = (1 << _COUNT_BITS) - 1
_FIXED_POINT = 2.0**16
MAX_ROWS = _COUNT_MASK
_PIXELS_AT_ONCE = 512


@kernel
def grow_trees(
    bins: np.ndarray,
    residuals: np.ndarray,
    fitted: int,
    offered: np.ndarray,
    learning_rate: float,
    penalty: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Fit trees to the first `fitted` rows, and follow the error of the others.

    `bins` is uint8 (features, rows). `residuals` starts as the standardised target and is updated
    in place. `offered` (trees, levels, k) lists the features that each level may split on.
    Returns each level's feature and last left bin, the leaf values, and the other rows' sum of
    squared errors after each tree.
    """
    trees, levels, _ = offered.shape
    rows = residuals.size
    features = np.empty((trees, levels), np.int32)
    cuts = np.empty((trees, levels), np.int32)
    values = np.empty((trees, 1 << levels), np.float32)
    losses = np.empty(trees)
    leaf = np.empty(rows, np.uint32)
    packed = np.empty(fitted, np.int64)
    histogram = np.empty(BINS << levels, np.int64)
    for tree in range(trees):
        for row in range(rows):
            leaf[row] = 0
        for row in range(fitted):
            packed[row] = (np.int64(residuals[row] * _FIXED_POINT) << _COUNT_BITS) + 1
        for level in range(levels):
            best = -1.0
            for feature in offered[tree, level]:
                gain, cut = _best_cut(bins[feature], leaf, packed, level, penalty, histogram)
                if gain > best:
                    best, features[tree, level], cuts[tree, level] = gain, feature, cut
            column, cut = bins[features[tree, level]], cuts[tree, level]
            for row in range(rows):
                leaf[row] |= np.uint32(column[row] > cut) << level
        for index in range(1 << levels):
            histogram[index] = 0
        for row in range(fitted):
            histogram[leaf[row]] += packed[row]
        for index in range(1 << levels):
            total = (histogram[index] >> _COUNT_BITS) / _FIXED_POINT
            count = histogram[index] & _COUNT_MASK
            values[tree, index] = learning_rate * total / (count + penalty)
        for row in range(rows):
            residuals[row] -= values[tree, leaf[row]]
        loss = 0.0
        for row in range(fitted, rows):
            loss += residuals[row] ** 2
        losses[tree] = loss
    return features, cuts, values, losses


@kernel
def _best_cut(
    column: np.ndarray,
    leaf: np.ndarray,
    packed: np.ndarray,
    level: int,
    penalty: float,
    histogram: np.ndarray,
) -> tuple[float, int]:
    leaves = 1 << level
    for index in range(BINS * leaves):
        histogram[index] = 0
    for row in range(packed.size):
        histogram[np.uint64(leaf[row]) * np.uint64(BINS) + np.uint64(column[row])] += packed[row]
    gains = np.zeros(BINS, np.float32)
    sums, counts = np.empty(BINS, np.float32), np.empty(BINS, np.float32)
    for index in range(leaves):
        cells, running = histogram[index * BINS :], 0
        for cut in range(BINS):
            running += cells[cut]
            sums[cut], counts[cut] = running >> _COUNT_BITS, running & _COUNT_MASK
        total, count, shrink = sums[BINS - 1], counts[BINS - 1], np.float32(penalty)
        for cut in range(BINS):
            left, right = sums[cut], total - sums[cut]
            gains[cut] += left * left / (counts[cut] + shrink)
            gains[cut] += right * right / (count - counts[cut] + shrink)
    best = 0
    for cut in range(1, BINS - 1):
        if gains[cut] > gains[best]:
            best = cut
    return gains[best], best


@kernel
def sum_trees(
    columns: np.ndarray, features: np.ndarray, thresholds: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """The sum of all trees for each pixel of `columns`, which is float32 (features, pixels)."""
    pixels = columns.shape[1]
    totals = np.zeros(pixels, np.float32)
    leaf = np.empty(_PIXELS_AT_ONCE, np.uint32)
    for start in range(0, pixels, _PIXELS_AT_ONCE):
        width = min(_PIXELS_AT_ONCE, pixels - start)
        total = totals[start:]
        for tree in range(features.shape[0]):
            for pixel in range(width):
                leaf[pixel] = 0
            for level in range(features.shape[1]):
                column, threshold = columns[features[tree, level]][start:], thresholds[tree, level]
                bit = np.uint32(1 << level)
                for pixel in range(width):
                    leaf[pixel] |= bit if column[pixel] > threshold else np.uint32(0)
            leaves = values[tree]
            for pixel in range(width):
                total[pixel] += leaves[leaf[pixel]]
    return totals
