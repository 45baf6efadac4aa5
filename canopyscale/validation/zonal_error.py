"""The error of a zone's mean, which does not average out as if pixels were independent.

Held-out errors, divided by their intervals' half-widths, give a covariance by distance. It is
fitted by a sum of exponentials of many ranges, because a weak correlation that reaches far matters
more to a large zone than a strong one that does not. To that comes the error that all pixels
share: the model is only as well centred as its samples' mean is known.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.optimize import nnls
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist
from scipy.special import stdtrit

_SAMPLES_PER_FOLD = 1200
_CELLS_PER_ZONE = 600
_NEIGHBORS = 8
_RANGES = 10
_BINS = 20
_LEAST_FREEDOM = 4


@dataclass(frozen=True)
class ErrorModel:
    """The covariance of scaled errors: `sills` that decay over `ranges`,
    and `shared` at any distance.
    """

    level: float
    sills: np.ndarray
    ranges: np.ndarray
    shared: float

    @classmethod
    def fit(
        cls,
        level: float,
        errors: np.ndarray,
        positions: np.ndarray,
        folds: np.ndarray,
        cell_size: float,
        seed: int,
    ) -> Self:
        """From held-out errors that were divided by their half-widths."""
        rng = np.random.default_rng(seed)
        variance = float(np.mean(errors**2))
        gaps = KDTree(positions).query(positions, k=2)[0][:, 1]
        spacing = max(float(np.median(gaps)), cell_size)
        extent = max(float(np.linalg.norm(np.ptp(positions, axis=0))), 8 * spacing)
        ranges = np.geomspace(spacing / 2, extent / 4, _RANGES)
        distances, products = _pairs(errors, positions, folds, rng)
        sills = _fit_sills(distances, products, np.geomspace(spacing, extent, _BINS), ranges)
        sills *= min(1.0, variance / max(sills.sum(), 1e-300))
        # Samples say nothing of distances below their spacing, so what looks like noise there is
        # taken to be correlated up to it. For adjacent cells, this leaves it as noise.
        unresolved = variance - sills.sum()
        sills, ranges = (
            np.append(sills, unresolved),
            np.append(ranges, (spacing - cell_size) / 3 + 1e-9),
        )
        model = cls(level, sills, ranges, shared=0.0)
        return replace(model, shared=model._variance(positions, np.ones(len(errors)), len(errors)))

    def margin(self, positions: np.ndarray, scales: np.ndarray, cell_count: float) -> float:
        """Half the width of the interval around a zone's mean.

        Parameters
        ----------
        positions, scales
            Of the zone's cells, or of an even or random sample of them. A cell's scale is its
            upper limit minus its prediction.
        cell_count
            How many cells the zone has.
        """
        scales = np.asarray(scales, np.float64)
        own = self._variance(positions, scales, cell_count)
        shared = self.shared * scales.mean() ** 2
        # The ratio counts how many zones like this one the samples are worth. With few, the
        # variance is itself uncertain, which Student's t allows for.
        freedom = max(own / (shared + 1e-9 * own + 1e-300), _LEAST_FREEDOM)
        return float(stdtrit(freedom, (1 + self.level) / 2) * np.sqrt(own + shared))

    def _variance(self, positions: np.ndarray, scales: np.ndarray, count: float) -> float:
        """Of the mean of `count` cells: their own variances, and the mean covariance of pairs."""
        own = np.mean(scales**2) * self.sills.sum()
        between, some = own, np.random.default_rng(0).permutation(len(scales))[:_CELLS_PER_ZONE]
        if len(some) > 1:
            first, second = np.triu_indices(len(some), 1)
            distances, covariance = pdist(positions[some]), np.zeros(len(first))
            for sill, reach in zip(self.sills, self.ranges, strict=True):
                if sill > 0:
                    covariance += sill * np.exp(np.maximum(distances / -reach, -50))
            between = np.mean(scales[some][first] * scales[some][second] * covariance)
        count = max(count, 1.0)
        return float(own / count + between * (1 - 1 / count))


def _pairs(
    errors: np.ndarray, positions: np.ndarray, folds: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Distances and products of errors within folds, as only those come from one model."""
    distances, products = [], []
    numbers = np.unique(folds)
    for fold in numbers:
        values, places = errors[folds == fold], positions[folds == fold]
        some = rng.permutation(len(values))[: int(_SAMPLES_PER_FOLD * (5 / len(numbers)) ** 0.5)]
        first, second = np.triu_indices(len(some), 1)
        distances.append(pdist(places[some]))
        products.append(values[some][first] * values[some][second])
        if len(some) < len(values):  # a subset has few close pairs
            near, neighbors = KDTree(places).query(places, k=range(2, _NEIGHBORS + 2))
            distances.append(near.ravel())
            products.append((values[:, None] * values[neighbors]).ravel())
    return np.concatenate(distances), np.concatenate(products)


def _fit_sills(
    distances: np.ndarray, products: np.ndarray, edges: np.ndarray, ranges: np.ndarray
) -> np.ndarray:
    bins = np.searchsorted(edges * 1.001, distances)
    pairs = np.bincount(bins)
    filled = pairs > 0
    if not filled.any():
        return np.zeros(len(ranges))
    distance, covariance = (
        np.bincount(bins, v)[filled] / pairs[filled] for v in (distances, products)
    )
    weights = np.sqrt(pairs[filled] / np.maximum(distance, edges[0]))
    return nnls(np.exp(-distance[:, None] / ranges) * weights[:, None], covariance * weights)[0]
