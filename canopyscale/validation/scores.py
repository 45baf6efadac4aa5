"""Measures of accuracy. Error is predicted minus observed."""

import numpy as np
from numpy.typing import ArrayLike


def score(observed: ArrayLike, predicted: ArrayLike) -> dict[str, float]:
    """The count `n`, `rmse`, `mae`, mean error `me` and `r2` of a set of predictions.

    `r2` is one minus the ratio of squared errors to squared deviations from the observed mean, so
    it can be negative. It is NaN when the observations do not vary.

    >>> score([1, 2, 3], [2, 3, 4])
    {'n': 3, 'rmse': 1.0, 'mae': 1.0, 'me': 1.0, 'r2': -0.5}
    """
    observed = np.asarray(observed, np.float64)
    error = np.asarray(predicted, np.float64) - observed
    if not error.size:
        return {"n": 0, **dict.fromkeys(("rmse", "mae", "me", "r2"), np.nan)}
    squares = float(np.sum(error**2))
    spread = float(np.sum((observed - observed.mean()) ** 2))
    return {
        "n": error.size,
        "rmse": (squares / error.size) ** 0.5,
        "mae": float(np.abs(error).mean()),
        "me": float(error.mean()),
        "r2": 1 - squares / spread if np.ptp(observed) > 0 else np.nan,
    }
