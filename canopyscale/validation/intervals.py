"""Conformal prediction intervals whose width adapts to the pixel.

The size of held-out errors is modelled as the exponential of a few terms: the prediction, the
distance to the nearest training sample, and the features that explain most of what those leave.
The interval is that size times a quantile of errors over sizes. Each fold's sizes come from a
model fitted to the other folds, so the quantile is not flattered by the fit (Lei et al. 2018).
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

MOST_ROWS = 6000
_ROWS_PER_FEATURE = 100
_MOST_FEATURES = 3
_PENALTY = 10.0
_LEADING_TERMS = 4  # the prediction, its two hinges and the distance


def least_rows(level: float) -> int:
    """Errors needed so that the quantile is not simply the largest of them."""
    return math.ceil(round(2 / (1 - level), 6))


@dataclass(frozen=True)
class Intervals:
    """Half-widths of `exp(intercept + weights . terms)`, with each term held within its `limits`.

    `knots` are where the effect of the prediction may bend; `columns` are the features used.
    """

    level: float
    knots: np.ndarray
    columns: np.ndarray
    limits: np.ndarray
    weights: np.ndarray
    intercept: float

    @classmethod
    def calibrate(
        cls,
        level: float,
        errors: np.ndarray,
        folds: np.ndarray,
        predicted: np.ndarray,
        distances: np.ndarray,
        features: np.ndarray,
    ) -> Self | None:
        """From held-out errors and what was known when they were made; None with too few."""
        if len(errors) < least_rows(level):
            return None
        if len(np.unique(folds)) < 2:
            folds = np.arange(len(errors))
        folds = np.unique(folds, return_inverse=True)[1] % 5
        knots = np.quantile(predicted, [1 / 3, 2 / 3])
        terms = _terms(predicted, distances, features, knots)
        centre, spread = terms.mean(axis=0), terms.std(axis=0)
        limits = np.clip([terms.min(0), terms.max(0)], centre - 3 * spread, centre + 3 * spread)
        spread[spread <= 1e-6 * np.abs(centre)] = np.inf
        scaled = (terms.clip(*limits) - centre) / spread
        # The offset keeps places without any error, such as bare ground, from drawing sizes to 0.
        sizes = np.abs(errors) + 0.05 * np.abs(errors).mean() + 1e-30

        ratios = np.empty(len(errors))
        for fold in np.unique(folds):
            held = folds == fold
            chosen, weights, intercept = _fit_sizes(scaled[~held], sizes[~held])
            ratios[held] = np.abs(errors[held]) / np.exp(
                intercept + scaled[held][:, chosen] @ weights
            )
        factor = np.sort(ratios)[math.ceil(round((len(errors) + 1) * level, 6)) - 1]

        chosen, weights, intercept = _fit_sizes(scaled, sizes)
        weights = weights / spread[chosen]
        intercept += math.log(max(factor, 1e-30)) - float(weights @ centre[chosen])
        columns = np.array(chosen[_LEADING_TERMS:], int) - _LEADING_TERMS
        return cls(level, knots, columns, limits[:, chosen], weights, intercept)

    def half_width(
        self, predicted: np.ndarray, distances: np.ndarray, features: np.ndarray
    ) -> np.ndarray:
        terms = _terms(predicted, distances, features[:, self.columns], self.knots)
        exponent = np.full(len(predicted), self.intercept)
        for term, low, high, weight in zip(terms.T, *self.limits, self.weights, strict=True):
            exponent += weight * term.clip(low, high)
        return np.exp(exponent)


def _terms(
    predicted: np.ndarray, distances: np.ndarray, features: np.ndarray, knots: np.ndarray
) -> np.ndarray:
    hinges = np.minimum(predicted, knots[0]), np.maximum(predicted, knots[1])
    return np.vstack([predicted, *hinges, np.log1p(distances), features.T]).T


def _fit_sizes(terms: np.ndarray, sizes: np.ndarray) -> tuple[list[int], np.ndarray, float]:
    """The terms chosen, their weights and the intercept."""
    chosen = list(range(_LEADING_TERMS))
    spare = min(_MOST_FEATURES, len(sizes) // _ROWS_PER_FEATURE, terms.shape[1] - _LEADING_TERMS)
    while True:
        coefficients, surprise = _gamma_regression(terms[:, chosen], sizes)
        if len(chosen) == _LEADING_TERMS + spare:
            return chosen, coefficients[1:], float(coefficients[0])
        agreement = np.abs(surprise @ terms)
        agreement[chosen] = -1
        chosen.append(int(agreement.argmax()))


def _gamma_regression(terms: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Ridge-penalised with a log link, by Fisher scoring. Also returns the relative residuals."""
    design = np.column_stack([np.ones(len(sizes)), terms])
    penalty = np.append(0.0, np.full(terms.shape[1], _PENALTY))
    inverse = np.linalg.inv(design.T @ design + np.diag(penalty))
    coefficients = np.append(np.log(sizes.mean()), np.zeros(terms.shape[1]))
    for _ in range(8):
        surprise = (
            np.minimum(sizes * np.exp(-design @ coefficients), 8.0) - 1
        )  # outliers are capped
        coefficients += inverse @ (surprise @ design - penalty * coefficients)
    return coefficients, surprise
