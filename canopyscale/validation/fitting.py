"""One model fitted to one set of rows. Validation scores these, and the map is made by one."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from canopyscale.models.recipe import Recipe, Rows
from canopyscale.models.residual_kriging import ResidualKriging
from canopyscale.spatial.variogram import VariogramChoice, choose_variogram


@dataclass(frozen=True)
class Fit:
    """A fitted regressor, its least possible value, and each kriging of its residuals.

    `unseen` holds the training rows' out-of-bag or random-fold predictions, where they were needed.
    """

    estimator: Any
    floor: float
    krigings: dict[str, ResidualKriging]
    unseen: np.ndarray | None = None
    variograms: VariogramChoice | None = None

    @classmethod
    def of(
        cls, recipe: Recipe, rows: Rows, methods: tuple[str, ...], seed: int, unseen: bool = False
    ) -> Self:
        """Fit the recipe, and krige its residuals by each of `methods` other than "none"."""
        estimator = recipe.fit(rows, seed)
        floor = least_possible(rows.observed) if recipe.is_bounded else -np.inf
        kriged = [method for method in methods if method != "none"]
        predicted = recipe.unseen_predictions(estimator, rows, seed) if kriged or unseen else None
        if not kriged or rows.positions is None:
            return cls(estimator, floor, {}, predicted)
        residuals = rows.observed - predicted
        variograms = choose_variogram(rows.positions, residuals)
        krigings = {
            method: ResidualKriging(method, rows.positions, residuals, variograms.selected)
            for method in kriged
        }
        return cls(estimator, floor, krigings, predicted, variograms)

    def predict(self, features: Any, positions: Any, trust: Any = None) -> dict[str, np.ndarray]:
        """Predictions under "none" and under each kriging method.

        `trust`, from 0 to 1 for each row, weakens the kriging.
        """
        trend = np.ravel(self.estimator.predict(features)).astype(np.float64)
        trust = np.ones(len(trend)) if trust is None else trust
        near = trust > 0
        predicted = {"none": trend}
        for method, kriging in self.krigings.items():
            predicted[method] = trend.copy()
            predicted[method][near] += trust[near] * kriging.at(positions[near])
        return self._bounded(predicted)

    def predict_unseen(self) -> dict[str, np.ndarray]:
        """Like `predict` for the training rows, each as if it had been left out."""
        assert self.unseen is not None
        kriged = {name: self.unseen + each.at_samples() for name, each in self.krigings.items()}
        return self._bounded({"none": self.unseen, **kriged})

    def _bounded(self, predicted: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {method: np.maximum(values, self.floor) for method, values in predicted.items()}


def least_possible(observed: np.ndarray) -> float:
    """Zero for a quantity such as height, whose few values below it are measurement noise."""
    lowest = float(observed.min())
    return min(lowest, 0.0) if lowest >= -0.02 * observed.max() else -np.inf
