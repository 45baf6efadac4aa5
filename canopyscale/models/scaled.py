"""The support vector machine and the neural network, which scale features and target themselves.

scikit-learn fits them. Only their weights are kept, so prediction is a few matrix products, which
for the SVM is many times faster than libsvm's loop over pixels.
"""

import warnings
from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, validate_data

_PIXELS_AT_ONCE = 512


class _ScaledRegressor(RegressorMixin, BaseEstimator, ABC):
    """Standardises what goes into a learner, and restores the units of what comes out."""

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit to `X` (rows, features) and `y` (rows,)."""
        table = np.column_stack(validate_data(self, X, y, dtype=np.float64, y_numeric=True))
        self.means_ = table.mean(axis=0)
        self.spreads_ = np.where(np.ptp(table, axis=0) > 0, table.std(axis=0), 1.0)
        table = (table - self.means_) / self.spreads_
        with warnings.catch_warnings():
            # A limit on iterations is one of the settings, and validation shows what it costs.
            warnings.simplefilter("ignore", ConvergenceWarning)
            self._keep(self.learner(len(table)).fit(table[:, :-1], table[:, -1]))
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Predict from the same columns as were given to `fit`."""
        check_is_fitted(self)
        features = validate_data(self, X, reset=False)
        scaled = np.empty(len(features))
        for start in range(0, len(features), _PIXELS_AT_ONCE):
            rows = slice(start, start + _PIXELS_AT_ONCE)
            scaled[rows] = self._apply((features[rows] - self.means_[:-1]) / self.spreads_[:-1])
        return scaled * self.spreads_[-1] + self.means_[-1]

    @abstractmethod
    def learner(self, rows: int) -> Any:
        """The unfitted scikit-learn estimator, for so many rows."""

    @abstractmethod
    def _keep(self, learner: Any) -> None:
        """Take the weights from the fitted learner."""

    @abstractmethod
    def _apply(self, features: np.ndarray) -> np.ndarray:
        """Predict from standardised features, in standardised units."""


class SupportVectorRegressor(_ScaledRegressor):
    """Epsilon regression with the kernel exp(-gamma |a - b|²) on standardised values."""

    def __init__(self, C: float = 1.0, gamma: float = 0.1, epsilon: float = 0.1) -> None:
        self.C = C
        self.gamma = gamma
        self.epsilon = epsilon

    def learner(self, rows: int) -> Any:
        from sklearn.svm import SVR

        # Settings that need more steps than this are fitting noise, and would stall a search.
        steps = 2000 + 20 * rows
        return SVR(C=self.C, gamma=float(self.gamma), epsilon=self.epsilon, max_iter=steps)

    def _keep(self, learner: Any) -> None:
        self.vectors_, self.weights_ = learner.support_vectors_, learner.dual_coef_[0].copy()
        self.intercept_ = float(learner.intercept_[0])

    def _apply(self, features: np.ndarray) -> np.ndarray:
        exponent = features @ (2 * self.gamma * self.vectors_.T)
        exponent -= self.gamma * np.sum(self.vectors_**2, axis=1)
        exponent -= self.gamma * np.sum(features**2, axis=1)[:, None]
        return np.exp(exponent, out=exponent) @ self.weights_ + self.intercept_


class NeuralRegressor(_ScaledRegressor):
    """A multilayer perceptron with sigmoid hidden units and a linear output.

    The parameters are those of scikit-learn's `MLPRegressor`; `learning_rate_init` and `momentum`
    apply to `solver="sgd"`.
    """

    def __init__(
        self,
        hidden_layer_sizes: int | tuple[int, ...] = 8,
        alpha: float = 2.0,
        solver: str = "lbfgs",
        learning_rate_init: float = 0.3,
        momentum: float = 0.2,
        max_iter: int = 150,
        random_state: int | None = None,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.alpha = alpha
        self.solver = solver
        self.learning_rate_init = learning_rate_init
        self.momentum = momentum
        self.max_iter = max_iter
        self.random_state = random_state

    def learner(self, rows: int) -> Any:
        from sklearn.neural_network import MLPRegressor

        return MLPRegressor(
            activation="logistic", n_iter_no_change=self.max_iter, **self.get_params()
        )

    def _keep(self, learner: Any) -> None:
        self.weights_, self.biases_ = learner.coefs_, learner.intercepts_

    def _apply(self, features: np.ndarray) -> np.ndarray:
        for weights, biases in zip(self.weights_[:-1], self.biases_[:-1], strict=True):
            features = expit(features @ weights + biases)
        return features @ self.weights_[-1][:, 0] + self.biases_[-1]
