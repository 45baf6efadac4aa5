"""How a model is tuned and fitted, from training rows alone."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import sklearn
from sklearn.dummy import DummyRegressor

from canopyscale.core.errors import CanopyscaleError
from canopyscale.models.kinds import KINDS
from canopyscale.spatial.thinning import spaced_rows, thin_evenly

_RESIDUAL_FOLDS = 4
_SEARCH_ROWS = 2000
_ROWS_PER_FEATURE_IF_RIGID = 5


@dataclass(frozen=True)
class Rows:
    """Samples: features as an array or a DataFrame, responses, and positions if there are any."""

    features: Any
    observed: np.ndarray
    positions: np.ndarray | None

    def __len__(self) -> int:
        return len(self.observed)

    def __getitem__(self, mask: np.ndarray) -> "Rows":
        positions = None if self.positions is None else self.positions[mask]
        return Rows(self.features[mask], self.observed[mask], positions)

    def thinned(self, count: int, seed: int) -> "Rows":
        """At most `count` rows, evenly spread."""
        return (
            self if len(self) <= count else self[even_mask(self.positions, len(self), count, seed)]
        )


def even_mask(positions: np.ndarray | None, rows: int, count: int, seed: int) -> np.ndarray:
    """Which of so many rows to keep, spread evenly in space or, without positions, by row."""
    if positions is None:
        return spaced_rows(np.ones(rows, bool), count)
    return np.isin(np.arange(rows), thin_evenly(positions, count, seed))


@dataclass(frozen=True)
class Recipe:
    """An unfitted regressor with the lists of settings to search. See `Kind` for the rest.

    `settings` are those that a search chose. `is_bounded` says whether predictions are kept to
    possible values, which is not done to a user's own estimator.
    """

    name: str
    estimator: Any
    grid: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    max_rows: int | None = None
    is_rigid: bool = False
    is_bounded: bool = True

    @classmethod
    def of_kind(cls, name: str, given: Mapping[str, Any], rows: int, features: int) -> Self:
        """A kind's recipe for a table of this size, with the user's settings over its defaults."""
        kind = KINDS[name]
        settings = {**kind.defaults(rows, features), **given}
        grid = {key: value for key, value in settings.items() if isinstance(value, list | tuple)}
        fixed = {key: value for key, value in settings.items() if key not in grid}
        estimator = kind.estimator_class()(**fixed)
        return cls(name, estimator, grid, max_rows=kind.max_rows, is_rigid=kind.is_rigid)

    @classmethod
    def of_mean(cls) -> Self:
        """The baseline that ignores the features."""
        return cls("mean", DummyRegressor(), is_rigid=True)

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        return replace(self, grid={}, settings=settings)

    def search(self, rows: Rows, seed: int) -> dict[str, Any]:
        """The settings in `grid` with the least squared error over random folds of `rows`."""
        if len(rows) < 4 or all(len(values) == 1 for values in self.grid.values()):
            return {key: values[len(values) // 2] for key, values in self.grid.items()}
        from dask_ml.model_selection import GridSearchCV
        from sklearn.model_selection import KFold

        rows = rows.thinned(_SEARCH_ROWS, seed)
        search = GridSearchCV(
            self._unfitted(seed),
            dict(self.grid),
            scoring=_negative_squared_error,
            cv=KFold(3, shuffle=True, random_state=seed),
            iid=False,
            refit=False,
            error_score=np.nan,
            scheduler="synchronous",  # each search is one task, and the cluster runs many
        )
        with warnings.catch_warnings(), sklearn.config_context(assume_finite=True):
            warnings.simplefilter("ignore")  # a setting that fails loses the search
            results = search.fit(rows.features, rows.observed).cv_results_
        return results["params"][np.nan_to_num(results["mean_test_score"], nan=-np.inf).argmax()]

    def fit(self, rows: Rows, seed: int) -> Any:
        """The fitted regressor. One row, or no feature, can only give the mean."""
        if len(rows) < 2 or not rows.features.shape[1]:
            return DummyRegressor().fit(rows.features, rows.observed)
        rows = rows.thinned(self.max_rows or len(rows), seed)
        try:
            return self._unfitted(seed).fit(rows.features, rows.observed)
        except ValueError as error:
            raise CanopyscaleError(
                f"The model {self.name!r} cannot be fitted to {len(rows)} rows of "
                f"{rows.features.shape[1]} features: {error}"
            ) from error

    def unseen_predictions(self, fitted: Any, rows: Rows, seed: int) -> np.ndarray:
        """For each training row, a prediction that its own response has not flattered.

        They come from out of the bag or from random folds. Spatial folds would leave residuals
        that the fitted model does not have, and kriging those does harm.
        """
        predicted = getattr(fitted, "oob_prediction_", ())
        if len(predicted) == len(rows) and np.isfinite(predicted).all():
            return np.asarray(predicted)
        is_long = len(rows) >= _ROWS_PER_FEATURE_IF_RIGID * rows.features.shape[1]
        if (self.is_rigid and is_long) or len(rows) < 2:
            return fitted.predict(rows.features)
        folds = np.random.default_rng(seed).permutation(len(rows)) % _RESIDUAL_FOLDS
        predicted = np.empty(len(rows))
        for fold in np.unique(folds):
            model = self.fit(rows[folds != fold], seed)
            predicted[folds == fold] = np.ravel(model.predict(rows.features[folds == fold]))
        return predicted

    def _unfitted(self, seed: int) -> Any:
        estimator = sklearn.clone(self.estimator).set_params(**self.settings)
        unseeded = [
            key
            for key, value in estimator.get_params().items()
            if key.endswith("random_state") and value is None
        ]
        return estimator.set_params(**dict.fromkeys(unseeded, seed))


def _negative_squared_error(estimator: Any, features: Any, observed: np.ndarray) -> float:
    """A scikit-learn scorer without the input checks, which cost more than a small fit."""
    return -float(np.mean((estimator.predict(features) - observed) ** 2))
