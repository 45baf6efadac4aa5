"""The mean and standard deviation of a layer in square windows, ignoring nodata.

Counts, sums and sums of squares are added down each window's rows and then along its columns.
Running sums would save a few additions, but would make a cell's last bits depend on where its
block begins; here every cell's terms are always added in the same order.
"""

import numpy as np
from numba import uintp

from canopyscale.core.jit import kernel


def window_statistics(padded: np.ndarray, sizes: tuple[int, ...]) -> np.ndarray:
    """Float32 (2 x sizes, h, w): the mean and the deviation for each size in turn.

    `padded` reaches half the largest size past the (h, w) cells on every side.
    """
    halo = max(sizes) // 2
    out = np.empty((2 * len(sizes), *(length - 2 * halo for length in padded.shape)), np.float32)
    padded = np.require(padded, np.float32, ["C", "W"])
    for index, size in enumerate(sizes):
        _mean_and_deviation(padded, size, halo - size // 2, out[2 * index], out[2 * index + 1])
    return out


@kernel
def _mean_and_deviation(
    padded: np.ndarray, size: int, margin: int, mean: np.ndarray, deviation: np.ndarray
) -> None:
    height, width = mean.shape
    down, across = np.empty((3, padded.shape[1])), np.empty((3, width))
    for row in range(height):
        down[:] = 0
        for source in range(row + margin, row + margin + size):
            for column in range(padded.shape[1]):
                value = np.float64(padded[source, column])
                is_valid = value == value
                value = value if is_valid else np.float64(0)
                down[0, column] += 1.0 if is_valid else 0.0
                down[1, column] += value
                down[2, column] += value * value
        across[:] = 0
        for moment in range(3):
            for shift in range(margin, margin + size):
                for column in range(width):
                    across[moment, column] += down[moment, uintp(column + shift)]
        for column in range(width):
            centre = across[1, column] / across[0, column]
            variance = across[2, column] / across[0, column] - centre * centre
            mean[row, column] = centre
            deviation[row, column] = np.sqrt(np.float32(0.0 if variance < 0 else variance))
