"""The forest as a scikit-learn estimator."""

import math
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data

from canopyscale.core.errors import CanopyscaleError
from canopyscale.models.forest.growing import Rules, grow_forest
from canopyscale.models.forest.packing import feature_bits
from canopyscale.models.forest.trees import Trees, stored_array

MAX_ROWS = 8_000_000
_MAX_RESPONSE = 1e100  # its squares must be finite
_FLOATS = [np.float64, np.float32]
_NAMED_SHARES = {"sqrt": math.sqrt, "log2": math.log2}


class ForestRegressor(RegressorMixin, BaseEstimator):
    """A random forest (Breiman 2001) with exact splits.

    The defaults are those of R's randomForest with `replace=FALSE`. A large fit uses the current
    Dask client, or else Dask's threads, and gives the same forest either way.

    Parameters
    ----------
    n_estimators
        Number of trees.
    max_features
        Features drawn at each node: a count, a share (rounded down), "sqrt", "log2", or None for
        all. If none of them can be cut, more are drawn until one can.
    max_samples
        Rows drawn for each tree: a count, a share (rounded up), or None for as many as there are.
    bootstrap
        Whether rows are drawn with replacement. A row drawn twice counts twice in a node's size.
    min_samples_split
        The least rows in a node that is split. R's `nodesize=5` is 6.
    random_state
        An integer for a repeatable forest.
    min_samples_leaf
        The least rows in a leaf.
    permutation_importance
        Whether to compute `permutation_importances_`.

    Attributes
    ----------
    oob_prediction_ : (rows,) array
        Each training row's mean over the trees that did not draw it; NaN if all did.
    feature_importances_ : (features,) array
        Each feature's share of the squared error that the splits removed.
    impurity_decrease_ : (features,) array
        The same before it is made a share, per tree: R's IncNodePurity.
    permutation_importances_ : (features,) array
        The mean rise in a tree's out-of-bag mean squared error when the feature is shuffled.
    trees_ : Trees
        The packed trees; `trees_.leaf_counts` has their sizes.

    Examples
    --------
    >>> x = np.arange(100.0).reshape(-1, 1)
    >>> forest = ForestRegressor(random_state=0).fit(x, 30.0 * (x[:, 0] >= 50))
    >>> forest.predict([[10.0], [90.0]])
    array([ 0., 30.])
    """

    def __init__(
        self,
        n_estimators: int = 500,
        max_features: float | str | None = 1 / 3,
        max_samples: float | None = 0.632,
        bootstrap: bool = False,
        min_samples_split: int = 6,
        random_state: Any = None,
        min_samples_leaf: int = 1,
        permutation_importance: bool = False,
    ) -> None:
        self.n_estimators = n_estimators
        self.max_features = max_features
        self.max_samples = max_samples
        self.bootstrap = bootstrap
        self.min_samples_split = min_samples_split
        self.random_state = random_state
        self.min_samples_leaf = min_samples_leaf
        self.permutation_importance = permutation_importance

    def fit(self, X: Any, y: Any) -> "ForestRegressor":
        """Grow the trees on a (rows, features) table and its response, both free of NaN."""
        features, response = self._validated(X, y, y_numeric=True)
        response = response.astype(np.float64)
        if not np.abs(response).max() <= _MAX_RESPONSE:
            raise CanopyscaleError(
                f"The response reaches {np.abs(response).max():g}. Remove its nodata values."
            )
        rules = self._rules(*features.shape)
        trees = _whole_number("n_estimators", self.n_estimators, least=1)
        seeds = check_random_state(self.random_state).randint(2**64, size=trees, dtype=np.uint64)
        growth = grow_forest(features, response, rules, seeds)
        self.trees_ = growth.trees
        self.oob_prediction_ = growth.out_of_bag
        self.impurity_decrease_ = growth.error_decrease
        self.__dict__.pop("permutation_importances_", None)
        if rules.permute:
            self.permutation_importances_ = growth.permutation_increase
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The mean of the trees for each row. It runs in the calling thread."""
        check_is_fitted(self)
        return self.trees_.predict(self._validated(X, reset=False))

    @property
    def feature_importances_(self) -> np.ndarray:
        check_is_fitted(self)
        return self.impurity_decrease_ / (self.impurity_decrease_.sum() or 1.0)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """What prediction and `feature_importances_` need, as plain arrays for `numpy.savez`."""
        check_is_fitted(self)
        arrays = {**self.trees_.to_arrays(), "impurity_decrease": self.impurity_decrease_}
        if hasattr(self, "feature_names_in_"):
            arrays["feature_names"] = self.feature_names_in_.astype(str)
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "ForestRegressor":
        """The forest that `to_arrays` described. Damaged arrays raise `CanopyscaleError`."""
        trees = Trees.from_arrays(arrays)
        forest = cls(n_estimators=len(trees))
        forest.trees_, forest.n_features_in_ = trees, trees.encoding.features
        count = forest.n_features_in_
        forest.impurity_decrease_ = stored_array(arrays, "impurity_decrease", "<f8", count)
        if "feature_names" in arrays:
            names = stored_array(arrays, "feature_names", "<U", count)
            forest.feature_names_in_ = names.astype(object)
        return forest

    def _validated(self, *tables: Any, **options: Any) -> Any:
        try:
            with np.errstate(over="ignore", invalid="ignore"):  # its test for NaN sums the table
                return validate_data(self, *tables, dtype=_FLOATS, **options)
        except ValueError as error:
            # After these words scikit-learn recommends its own estimators.
            problem = str(error).partition(f"\n{type(self).__name__} does not accept")
            remedy = " Drop or fill the rows with missing values." if problem[1] else ""
            raise CanopyscaleError(problem[0] + remedy) from error

    def _rules(self, rows: int, features: int) -> Rules:
        bag_size = _count("max_samples", self.max_samples, rows, round_up=True)
        drawn = self.max_features
        if isinstance(drawn, str) and drawn in _NAMED_SHARES:
            drawn = max(1, int(_NAMED_SHARES[drawn](features)))
        most_rows = min(MAX_ROWS, 2 ** (31 - feature_bits(features)))
        if rows > most_rows:
            raise CanopyscaleError(
                f"A forest on {features:,} features takes at most {most_rows:,} rows, and there "
                f"are {rows:,}. Train on a sample of them."
            )
        min_leaf = min(rows, _whole_number("min_samples_leaf", self.min_samples_leaf, least=1))
        min_split = _whole_number("min_samples_split", self.min_samples_split, least=2)
        return Rules(
            bag_size=bag_size,
            bootstrap=bool(self.bootstrap),
            drawn_features=_count("max_features", drawn, features, round_up=False),
            min_split=max(min(min_split, rows + 1), 2 * min_leaf),
            min_leaf=min_leaf,
            permute=bool(self.permutation_importance),
        )


def _whole_number(name: str, value: Any, least: int) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise CanopyscaleError(f"{name} is {value!r}. Give a whole number of at least {least}.")
    return int(value)


def _count(name: str, value: Any, total: int, round_up: bool) -> int:
    """A count, a share or None, as a count from 1 to `total`."""
    if value is None:
        return total
    if isinstance(value, Integral):
        return min(total, _whole_number(name, value, least=1))
    if not isinstance(value, Real) or not 0 < float(value) <= 1:
        raise CanopyscaleError(
            f"{name} is {value!r}. Give a count, or a share above 0 and up to 1."
        )
    exact = round(float(value) * total, 9)  # 0.29 * 100 is 29, not 28.999...
    return max(1, math.ceil(exact) if round_up else math.floor(exact))
