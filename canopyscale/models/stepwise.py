"""Linear regression with backward elimination by AIC and a limit on collinearity.

The rows are visited once, to reduce the standardised features and the target to the triangular
factor of their QR decomposition. That small matrix gives the cost of removing every feature at
once, and removing one only makes it triangular again, so no candidate model is ever refitted.
"""

from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.linalg import solve_triangular
from scipy.special import stdtr
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from canopyscale.core.errors import CanopyscaleError

# Features are often stored as float32, so a sum of others differs from it by about 1e-7.
_REDUNDANT = 1e-5
# Below this share of the target's variation a fit is exact, and what is left is rounding.
_EXACT_FIT = 1e-24


class StepwiseRegressor(RegressorMixin, BaseEstimator):
    """Least squares on the features that survive backward elimination.

    Features go one at a time while that lowers AIC, as in R's ``step``. If a survivor's variance
    inflation factor (VIF) is then above `max_vif`, the least useful of those goes and
    elimination resumes.
    Constant features, and those that earlier ones determine, never enter. With too few rows to
    fit every feature, elimination starts from a forward selection by the extended BIC
    (Chen and Chen 2008).

    Parameters
    ----------
    max_vif
        The highest VIF allowed in the final model, or None to select by AIC alone.

    Attributes
    ----------
    selected_ : list of str
        Names of the features kept, in the input's order; x0, x1, ... for an array.
    support_ : ndarray of bool
        Which of the input's columns were kept.
    coef_, vif_ : ndarray
        One value for each name in `selected_`; coefficients are in the input's units.
    intercept_, r2_, adjusted_r2_, residual_error_ : float
        The last is the residual standard error, on `residual_df_` degrees of freedom.
    dropped_ : list of str
        Eliminated features, in order.
    aic_path_ : ndarray
        AIC of the starting model and after each elimination.

    Examples
    --------
    >>> plots = pd.DataFrame({"nir": [1, 2, 3, 4, 5, 6], "red": [1, 0, 0, 0, 0, 1]})
    >>> StepwiseRegressor().fit(plots, [2.1, 3.9, 6.1, 7.9, 10.1, 11.9]).selected_
    ['nir']
    """

    def __init__(self, max_vif: float | None = 10) -> None:
        self.max_vif = max_vif

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Select among the columns of `X` (rows, features) and fit them to `y` (rows,)."""
        if self.max_vif is not None and not self.max_vif >= 1:
            raise CanopyscaleError(f"max_vif is {self.max_vif}, but no VIF is below 1. Try 10.")
        features, target = validate_data(self, X, y, dtype=np.float64, y_numeric=True)
        rows, count = features.shape
        names = getattr(self, "feature_names_in_", [f"x{column}" for column in range(count)])
        factor, means, norms = _standardised_factor(np.column_stack([features, target]))

        fit = _Fit(factor, list(range(count)), rows).restricted_to(_starting_columns(factor, rows))
        self.dropped_, path = [], [fit.aic]
        while (worst := fit.next_to_drop(self.max_vif)) is not None:
            self.dropped_.append(str(names[worst]))
            fit = fit.restricted_to([column for column in fit.columns if column != worst])
            path.append(fit.aic)

        self.aic_path_ = np.array(path) + 2 * rows * np.log(norms[-1])
        self.selected_ = [str(names[column]) for column in fit.columns]
        self.support_ = np.isin(np.arange(count), fit.columns)
        self._describe(fit, means, norms)
        return self

    def predict(self, X: ArrayLike) -> NDArray[np.float64]:
        """Predict from the same columns as were given to `fit`."""
        check_is_fitted(self)
        features = validate_data(self, X, reset=False)
        return features[:, self.support_] @ self.coef_ + self.intercept_

    def coefficient_table(self) -> pd.DataFrame:
        """Columns term, estimate, std_error, t, p_value and vif; the intercept comes first.

        The two-sided p values take no account of the selection, so they are optimistic.
        """
        check_is_fitted(self)
        estimates = np.append(self.intercept_, self.coef_)
        with np.errstate(divide="ignore", invalid="ignore"):
            t = estimates / self.standard_errors_
        return pd.DataFrame(
            {
                "term": ["(Intercept)", *self.selected_],
                "estimate": estimates,
                "std_error": self.standard_errors_,
                "t": t,
                "p_value": 2 * stdtr(self.residual_df_, -np.abs(t)),
                "vif": np.append(np.nan, self.vif_),
            }
        )

    def _describe(self, fit: "_Fit", means: NDArray, norms: NDArray) -> None:
        """Express the standardised fit in the input's units."""
        feature_means, feature_norms = means[fit.columns], norms[fit.columns]
        self.coef_ = fit.slopes * norms[-1] / feature_norms
        self.intercept_ = float(means[-1] - feature_means @ self.coef_)
        self.vif_ = fit.vif
        self.residual_df_ = fit.rows - len(fit.columns) - 1
        variance = fit.unexplained / self.residual_df_ if self.residual_df_ else np.nan
        self.r2_ = 1 - fit.unexplained
        self.adjusted_r2_ = 1 - variance * (fit.rows - 1)
        self.residual_error_ = float(norms[-1] * np.sqrt(variance))
        origin_leverage = 1 / fit.rows + np.sum((feature_means / feature_norms @ fit.inverse) ** 2)
        self.standard_errors_ = self.residual_error_ * np.sqrt(
            np.append(origin_leverage, fit.vif / feature_norms**2)
        )


class _Fit:
    """A model held as the triangular factor of its unit-length columns, the target's last."""

    def __init__(self, factor: NDArray, columns: list[int], rows: int) -> None:
        self.factor, self.columns, self.rows = factor, columns, rows

    def restricted_to(self, columns: list[int]) -> "_Fit":
        positions = [*np.searchsorted(self.columns, columns), -1]
        return _Fit(_triangular(self.factor[:, positions]), columns, self.rows)

    @cached_property
    def inverse(self) -> NDArray:
        return solve_triangular(self.factor[:-1, :-1], np.eye(len(self.columns)))

    @property
    def slopes(self) -> NDArray:
        return self.inverse @ self.factor[:-1, -1]

    @property
    def vif(self) -> NDArray:
        return np.sum(self.inverse**2, axis=1)

    @property
    def unexplained(self) -> float:
        return float(self.factor[-1, -1] ** 2)

    @property
    def aic(self) -> float:
        return _misfit(self.unexplained, self.rows) + 2 * (len(self.columns) + 1)

    def next_to_drop(self, max_vif: float | None) -> int | None:
        if not self.columns:
            return None
        vif = self.vif
        without = self.unexplained + self.slopes**2 / vif
        if _misfit(without.min(), self.rows) + 2 * len(self.columns) < self.aic:
            return self.columns[without.argmin()]
        if max_vif is not None and len(self.columns) > 1 and vif.max() > max_vif:
            # Two collinear features inflate each other alike, so the less useful one goes.
            return self.columns[np.where(vif > max_vif, without, np.inf).argmin()]
        return None


def _triangular(matrix: NDArray) -> NDArray:
    return np.asarray(np.linalg.qr(matrix, mode="r"))


def _misfit(unexplained: float, rows: int) -> float:
    """Minus twice the Gaussian log-likelihood, up to a constant."""
    return rows * float(np.log(max(unexplained, _EXACT_FIT) / rows))


def _standardised_factor(table: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Centre the columns in place, scale them to unit length and factorise; constants become 0."""
    constant = np.ptp(table, axis=0) <= 1e-13 * np.abs(table[0])
    means = table.mean(axis=0)
    table -= means
    table[:, constant] = 0
    factor = _triangular(table)
    norms = np.where(constant, 1, np.linalg.norm(factor, axis=0))
    return factor / norms, means, norms


def _starting_columns(factor: NDArray, rows: int) -> list[int]:
    """Every feature that earlier ones do not determine, if that leaves a residual."""
    remainder, independent = factor, []
    for column in range(factor.shape[1] - 1):
        if np.linalg.norm(remainder[:, column]) > _REDUNDANT:
            independent.append(column)
            remainder = _project_out(remainder, column)
    return independent if len(independent) < rows - 1 else _forward_selection(factor, rows)


def _forward_selection(factor: NDArray, rows: int) -> list[int]:
    # Among many candidates AIC would admit noise until the fit was perfect.
    penalty = np.log(rows) + 2 * np.log(factor.shape[1] - 1)
    chosen: list[int] = []
    remainder, scores = factor, [_misfit(np.sum(factor[:, -1] ** 2), rows)]
    while len(chosen) < (rows - 1) // 2:
        lengths = np.linalg.norm(remainder[:, :-1], axis=0)
        lengths[lengths <= _REDUNDANT] = np.inf
        chosen.append(int(np.argmax(np.abs(remainder[:, -1] @ remainder[:, :-1]) / lengths)))
        if np.isinf(lengths[chosen[-1]]):
            break
        remainder = _project_out(remainder, chosen[-1])
        scores.append(_misfit(np.sum(remainder[:, -1] ** 2), rows) + penalty * len(chosen))
    return sorted(chosen[: np.argmin(scores)])


def _project_out(matrix: NDArray, column: int) -> NDArray:
    direction = matrix[:, column] / np.linalg.norm(matrix[:, column])
    return matrix - np.outer(direction, direction @ matrix)
