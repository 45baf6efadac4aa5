"""The kinds of model that a study can compare. Adding one means adding a row to `KINDS`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any

_DECADES = [10.0**power for power in range(-3, 4)]


@dataclass(frozen=True)
class Kind:
    """A scikit-learn regressor, and how studies use it.

    Attributes
    ----------
    estimator
        The class's import path. A class with `to_arrays` and `from_arrays` is stored as arrays,
        any other with skops. One with `oob_prediction_` needs no refits to get its residuals.
    suits
        The sample sizes at which it is compared by default.
    defaults
        Its settings for a table of so many rows and features. A list is searched.
    max_rows
        Training rows are thinned evenly to this many.
    is_rigid
        Whether it cannot memorise rows that far outnumber the features, so that its residuals on
        those very rows are honest.
    """

    estimator: str
    suits: range
    defaults: Callable[[int, int], Mapping[str, Any]] = lambda rows, features: {}
    max_rows: int | None = None
    is_rigid: bool = False

    def estimator_class(self) -> Any:
        module, _, name = self.estimator.rpartition(".")
        return getattr(import_module(module), name)


# From simple to complex, which is how ties are settled.
KINDS = {
    "linear": Kind("canopyscale.models.stepwise.StepwiseRegressor", range(10**9), is_rigid=True),
    "forest": Kind(
        "canopyscale.models.forest.ForestRegressor",
        range(10**9),
        # On large tables, trees beyond 150 gain a fraction of a percent at thrice the cost.
        lambda rows, features: {"n_estimators": 500 if features <= 50 and rows <= 20_000 else 150},
    ),
    "boosting": Kind(
        "canopyscale.models.boosting.BoostingRegressor",
        range(100, 10**9),
        lambda rows, features: {"max_depth": 4 if rows <= 10_000 else 6},
    ),
    "svm": Kind(
        "canopyscale.models.scaled.SupportVectorRegressor",
        range(20, 500),
        lambda rows, features: {"C": _DECADES, "gamma": _DECADES},
        max_rows=5000,
    ),
    "neural": Kind("canopyscale.models.scaled.NeuralRegressor", range(0)),
}
