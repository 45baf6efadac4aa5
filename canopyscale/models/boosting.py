"""Gradient boosting that also gives out-of-bag predictions."""

from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval
from sklearn.utils.validation import check_is_fitted, validate_data

from canopyscale.core.errors import CanopyscaleError
from canopyscale.models.boosting_kernels import BINS, MAX_ROWS, grow_trees, sum_trees

_MEMBERS = 4


class BoostingRegressor(RegressorMixin, BaseEstimator):
    """The mean of four boosted sequences of symmetric trees, each blind to a quarter of the rows.

    The rows left out decide how many trees to keep, and give the out-of-bag predictions whose
    residuals can be kriged.

    Parameters
    ----------
    n_estimators
        The most trees in each sequence.
    learning_rate
        The share of each tree's correction that is applied.
    max_depth
        Levels in a tree.
    max_features
        The share of the features that each level chooses from; never fewer than three.
    l2_regularization
        Added to the count of rows in a leaf, which shrinks small leaves most.

    Attributes
    ----------
    oob_prediction_ : ndarray
        For each training row, the prediction of the sequence that did not see it.
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "n_estimators": [Interval(Integral, 1, 20_000, closed="both")],
        "learning_rate": [Interval(Real, 0, 1, closed="right")],
        "max_depth": [Interval(Integral, 1, 10, closed="both")],
        "max_features": [Interval(Real, 0, 1, closed="right")],
        "l2_regularization": [Interval(Real, 0, None, closed="neither")],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        n_estimators: int = 300,
        learning_rate: float = 0.1,
        max_depth: int = 4,
        max_features: float = 0.15,
        l2_regularization: float = 5.0,
        random_state: int | None = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.max_depth = max_depth
        self.max_features = max_features
        self.l2_regularization = l2_regularization
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit to `X` (rows, features) and `y` (rows,)."""
        self._validate_params()
        table, target = validate_data(
            self, X, y, dtype=np.float32, y_numeric=True, ensure_min_samples=2
        )
        if len(target) > MAX_ROWS:
            raise CanopyscaleError(
                f"Boosting takes up to {MAX_ROWS:,} rows, not {len(target):,}. Thin the samples."
            )
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))
        columns, target = np.ascontiguousarray(table.T), target.astype(np.float64)
        ordered = np.sort(columns, axis=1)
        left_out = np.array_split(rng.permutation(len(target)), min(_MEMBERS, len(target)))
        members = [self._grow(columns, ordered, target, rows, rng) for rows in left_out]

        kept = 1 + int(np.argmin(sum(losses for *_, losses in members)))
        trees = [[array[:kept] for array in member[1:4]] for member in members]
        self.oob_prediction_ = np.empty(len(target))
        for rows, (mean, *_), arrays in zip(left_out, members, trees, strict=True):
            self.oob_prediction_[rows] = sum_trees(columns.take(rows, axis=1), *arrays) + mean
        self.features_, self.thresholds_, values = map(np.concatenate, zip(*trees, strict=True))
        self.values_ = values / np.float32(len(members))
        self.intercept_ = np.mean([mean for mean, *_ in members])
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Predict from the same columns as were given to `fit`."""
        check_is_fitted(self)
        columns = np.ascontiguousarray(validate_data(self, X, dtype=np.float32, reset=False).T)
        return sum_trees(columns, self.features_, self.thresholds_, self.values_) + self.intercept_

    def to_arrays(self) -> dict[str, np.ndarray]:
        """All that prediction needs, as plain arrays."""
        names = ("features_", "thresholds_", "values_", "intercept_", "n_features_in_")
        return {name.rstrip("_"): np.asarray(getattr(self, name)) for name in names}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Self:
        """The model that `to_arrays` described."""
        model = cls()
        model.features_ = np.ascontiguousarray(arrays["features"], np.int32)
        model.thresholds_ = np.ascontiguousarray(arrays["thresholds"], np.float32)
        model.values_ = np.ascontiguousarray(arrays["values"], np.float32)
        model.intercept_ = np.float64(arrays["intercept"])
        model.n_features_in_ = int(arrays["n_features_in"])
        trees, levels = model.features_.shape
        # The kernel checks no bounds.
        if (
            model.thresholds_.shape != (trees, levels)
            or model.values_.shape != (trees, 2**levels)
            or not np.all((model.features_ >= 0) & (model.features_ < model.n_features_in_))
        ):
            raise CanopyscaleError("The stored boosting model is damaged. Fit it again.")
        return model

    def _grow(
        self,
        columns: np.ndarray,
        ordered: np.ndarray,
        target: np.ndarray,
        left_out: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple[Any, ...]:
        """One sequence: its mean, features, thresholds, leaf values and held-out losses."""
        count, size = columns.shape
        fitted = np.delete(np.arange(size), left_out)
        order = np.concatenate([fitted, left_out])
        # Each sequence has its own bin edges, so that their mean is smoother than any of them.
        shares = (np.arange(BINS - 1) + rng.uniform(0.1, 0.9)) / (BINS - 1)
        edges = ordered[:, (shares * size).astype(int)]
        bins = np.stack(
            [np.searchsorted(*pair).astype(np.uint8) for pair in zip(edges, columns, strict=True)]
        ).take(order, axis=1)
        mean, spread = target[fitted].mean(), target.std() or 1.0
        draws = min(count, max(3, round(self.max_features * count)))
        shuffled = rng.random((self.n_estimators, self.max_depth, count), np.float32).argsort()
        features, cuts, values, losses = grow_trees(
            bins,
            (target[order] - mean) / spread,
            len(fitted),
            np.ascontiguousarray(shuffled[:, :, :draws]),
            float(self.learning_rate),
            float(self.l2_regularization),
        )
        return mean, features, edges[features, cuts], values * np.float32(spread), losses
