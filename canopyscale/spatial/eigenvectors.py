"""Moran eigenvector maps: smooth spatial patterns that a model can use as predictors.

The maps are the leading eigenvectors of the doubly centred weights exp(-distance / range). The
weights are never formed. They are approximated through a few hundred landmarks (the Nyström
method), so every map is a weighted sum of decays from those landmarks and has a value anywhere.
With no more samples than landmarks, the result is exact.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import cdist

from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.jit import kernel
from canopyscale.spatial.point_tree import PointTree, squared_distance
from canopyscale.spatial.points import as_axes, as_count, as_positions, merge_duplicates
from canopyscale.spatial.variogram_model import EXPONENTIAL, correlation, to_covariances

MAX_EIGENVECTORS = 500

_LEAST_LANDMARKS = 200
_LANDMARKS_PER_MAP = 4
_ROWS_PER_BATCH = 4096
_NULL_EIGENVALUE = 1e-10  # relative to the largest


class MoranEigenvectors:
    """The `count` broadest patterns of spatial autocorrelation among a set of samples.

    On the samples, the maps have mean 0 and variance 1 and are uncorrelated. Samples at n places
    support n - 1 maps; any further ones are 0 everywhere.

    Attributes
    ----------
    range_
        The longest link needed to join all landmarks, in metres.

    Examples
    --------
    >>> xy = np.random.default_rng(0).uniform(0, 1000, (500, 2))
    >>> MoranEigenvectors(3).fit(xy).transform([[10, 20], [500, 500]]).shape
    (2, 3)
    """

    def __init__(self, count: int) -> None:
        self.count = as_count(count, "count", 1, MAX_EIGENVECTORS)

    def fit(self, xy: ArrayLike) -> "MoranEigenvectors":
        """Derive the maps from (n, 2) or (n, 3) positions."""
        positions = as_positions(xy)
        if not (len(positions) and np.isfinite(positions).all()):
            raise CanopyscaleError("Moran eigenvectors need samples, all with finite coordinates.")
        self.landmarks_ = _spread(positions, max(_LEAST_LANDMARKS, _LANDMARKS_PER_MAP * self.count))
        distances = cdist(self.landmarks_, self.landmarks_)
        # Sparse-graph routines read a tiny distance as a missing link, hence the offset.
        self.range_ = float(max(minimum_spanning_tree(distances + 1).max() - 1, 1e-9))
        strengths, patterns = _leading(correlation(EXPONENTIAL, distances / self.range_))
        whitening = patterns / np.sqrt(strengths)

        mean, covariance = self._moments(positions)
        variances, directions = _leading(whitening.T @ covariance @ whitening)
        weights = (whitening @ directions / np.sqrt(variances))[:, : self.count]
        weights *= np.sign(weights[np.abs(weights).argmax(axis=0), range(weights.shape[1])])
        self.weights_ = np.zeros((self.count, len(self.landmarks_)))
        self.weights_[: weights.shape[1]] = weights.T
        self.offsets_ = self.weights_ @ mean
        return self

    def transform(self, xy: ArrayLike) -> np.ndarray:
        """The maps' values, (n, count). A row does not depend on the other rows."""
        positions = as_positions(xy, "xy", self.landmarks_.shape[1])
        maps = np.empty((len(positions), self.count))
        _sum_decays(as_axes(self.landmarks_), self.range_, self.weights_, as_axes(positions), maps)
        maps[~np.isfinite(positions).all(axis=1)] = np.nan
        maps -= self.offsets_
        return maps

    def to_arrays(self) -> dict[str, np.ndarray]:
        """The fitted state, for `numpy.savez`."""
        return {
            "landmarks": self.landmarks_,
            "range": np.array(self.range_),
            "weights": self.weights_,
            "offsets": self.offsets_,
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "MoranEigenvectors":
        """The inverse of `to_arrays`."""
        maps = cls(len(arrays["offsets"]))
        maps.landmarks_, maps.range_ = as_positions(arrays["landmarks"]), float(arrays["range"])
        maps.weights_, maps.offsets_ = np.array(arrays["weights"], float), arrays["offsets"]
        if maps.weights_.shape != (maps.count, len(maps.landmarks_)):
            raise CanopyscaleError("The stored Moran eigenvectors are damaged. Fit them again.")
        return maps

    def _moments(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the covariance matrix of the samples' decays from the landmarks."""

        def decays(points: np.ndarray) -> np.ndarray:
            return correlation(EXPONENTIAL, cdist(points, self.landmarks_) / self.range_)

        guess = decays(self.landmarks_).mean(axis=0)  # near the mean, which preserves digits
        total, products = np.zeros(len(guess)), np.zeros((len(guess), len(guess)))
        for start in range(0, len(positions), _ROWS_PER_BATCH):
            batch = decays(positions[start : start + _ROWS_PER_BATCH]) - guess
            total += batch.sum(axis=0)
            products += batch.T @ batch
        shift = total / len(positions)
        return guess + shift, products / len(positions) - np.outer(shift, shift)


def _spread(positions: np.ndarray, count: int) -> np.ndarray:
    """At most `count` distinct positions that follow the density of the samples."""
    places, _ = merge_duplicates(positions)
    count = min(count, len(places))
    return places[
        PointTree.of(places).rows[(2 * np.arange(count) + 1) * len(places) // (2 * count)]
    ]


def _leading(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A symmetric matrix's positive eigenvalues, largest first, and their eigenvectors."""
    values, vectors = np.linalg.eigh(matrix)
    kept = np.flatnonzero(values > _NULL_EIGENVALUE * values[-1])[::-1]
    return values[kept], vectors[:, kept]


@kernel(fastmath={"reassoc", "contract"})
def _sum_decays(
    landmarks: np.ndarray, range_: float, weights: np.ndarray, targets: np.ndarray, maps: np.ndarray
) -> None:
    decays = np.empty(landmarks.shape[1])
    for row in range(len(maps)):
        x, y, z = targets[0, row], targets[1, row], targets[2, row]
        for landmark in range(len(decays)):
            decays[landmark] = squared_distance(landmarks, landmark, x, y, z)
        to_covariances(decays, EXPONENTIAL, 1 / range_**2, 1.0)
        for column in range(len(weights)):
            total = 0.0
            for landmark in range(len(decays)):
                total += weights[column, landmark] * decays[landmark]
            maps[row, column] = total
