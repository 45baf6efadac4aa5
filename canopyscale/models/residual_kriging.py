"""Kriging what a model left unexplained, to add it to the model's predictions."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from canopyscale.spatial.kriging import Kriger
from canopyscale.spatial.variogram import Variogram

METHODS = ("none", "simple", "ordinary")  # from simple to complex


@dataclass(frozen=True)
class ResidualKriging:
    """Observed minus predicted values at the training samples, and their variogram.

    "simple" kriging takes their mean to be zero, so it fades with distance. "ordinary" kriging
    carries the mean of the nearest residuals to any distance. A pure nugget turns both off.
    """

    method: str
    positions: np.ndarray
    residuals: np.ndarray
    variogram: Variogram

    def at(self, places: np.ndarray) -> np.ndarray:
        """What to add to the predictions at `places`."""
        if self.variogram.is_pure_nugget:
            return np.zeros(len(places))
        # A model has already learnt part of a sample's own residual. Exactly on the sample,
        # kriging would add all of it again; a hair away, it adds only what neighbours share.
        return self._kriger.estimate(places + 1e-5 * self.variogram.range)

    def at_samples(self) -> np.ndarray:
        """What each training sample would get from the samples at other places."""
        if self.variogram.is_pure_nugget:
            return np.zeros(len(self.residuals))
        kriger = self._kriger
        return kriger.leave_out(np.arange(len(kriger.values)))[0, kriger.place_of_row]

    @cached_property
    def _kriger(self) -> Kriger:
        mean = 0.0 if self.method == "simple" else None
        return Kriger(self.positions, self.residuals, self.variogram, mean=mean)
