"""The area of applicability (Meyer and Pebesma 2021), reduced so that it costs little per pixel.

A pixel's dissimilarity is its distance to the nearest sample, in standardised features weighted by
their effect on the model. The threshold is the upper fence of the samples' own dissimilarities to
other folds. Only the `MOST_FEATURES` strongest features and `MOST_SAMPLES` samples take part.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from canopyscale.spatial.thinning import spaced_rows
from canopyscale.validation.importance import predict_shuffled

MOST_FEATURES = 10
MOST_SAMPLES = 400
_PROBES = 2000
_PIXELS_AT_ONCE = 256


@dataclass(frozen=True)
class Applicability:
    """Holds where `(features[columns] - centre) * weights` is within `threshold` of a sample."""

    columns: np.ndarray
    centre: np.ndarray
    weights: np.ndarray
    samples: np.ndarray
    threshold: float

    @classmethod
    def of(cls, estimator: Any, features: np.ndarray, folds: np.ndarray, seed: int) -> Self:
        """For a fitted estimator, its training features and their validation folds."""
        order = np.random.default_rng(seed).permutation(len(features))
        kept, probes = order[:MOST_SAMPLES], spaced_rows(np.ones(len(features), bool), _PROBES)
        change = predict_shuffled(estimator, features[kept], features, seed)
        effect = np.sqrt(np.mean((change - estimator.predict(features[kept])) ** 2, axis=1))
        if effect.max() <= 1e-9 * np.abs(change).max():  # the model is a constant
            effect[:] = 1
        columns = np.argsort(-effect, kind="stable")[:MOST_FEATURES]
        values = features[:, columns].astype(np.float64)
        centre, spread = values.mean(axis=0), values.std(axis=0)
        weights = effect[columns] / effect.max() / np.where(np.ptp(values, 0) > 0, spread, 1.0)
        points = (values - centre) * weights
        distances = np.concatenate(
            [
                _nearest(points[kept[folds[kept] != fold]], points[probes & (folds == fold)])
                for fold in np.unique(folds)
                if (folds[kept] != fold).any()
            ]
        )
        low, high = np.quantile(distances, [0.25, 0.75])
        threshold = min(high + 1.5 * (high - low), distances.max())
        return cls(columns, centre, weights, points[kept], max(float(threshold), 1e-6))

    def includes(self, features: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Whether each row that the mask `rows` selects is like some sample."""
        points = (features[:, self.columns][rows] - self.centre) * self.weights
        return _nearest(self.samples, points) <= self.threshold


def _nearest(samples: np.ndarray, points: np.ndarray) -> np.ndarray:
    """In ten dimensions, a matrix product with every sample beats a search tree."""
    factors = np.column_stack([-2 * samples, np.sum(samples**2, axis=1)])
    extended = np.vstack([points.T, np.ones(len(points))])
    squares = np.sum(points**2, axis=1)
    for start in range(0, len(points), _PIXELS_AT_ONCE):
        pixels = slice(start, start + _PIXELS_AT_ONCE)
        squares[pixels] += (factors @ extended[:, pixels]).min(axis=0)
    return np.sqrt(np.maximum(squares, 0))
