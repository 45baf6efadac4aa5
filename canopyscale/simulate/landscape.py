"""A simulated landscape like western Acre: tall forest, clearings, regrowth and a dry season."""

import datetime
from dataclasses import dataclass

import numpy as np

from canopyscale.core.seeds import derive_seed

# Blue, green, red, NIR, SWIR 1 and SWIR 2 reflectance, and their change in the dry season.
_PASTURE = np.array([0.040, 0.075, 0.070, 0.300, 0.240, 0.120])
_PASTURE_DRYING = np.array([0.008, 0.010, 0.030, -0.040, 0.050, 0.040])
_FOREST = np.array([0.020, 0.045, 0.024, 0.340, 0.150, 0.058])
_FOREST_DRYING = np.array([0.001, 0.002, 0.002, 0.020, 0.008, 0.003])
# Relative change per metre of height, as crowns cast more shadow, and with the mix of species.
_SHADOWING = np.array([-0.004, -0.008, -0.009, -0.011, -0.010, -0.012])
_SPECIES = np.array([0.010, 0.025, 0.020, 0.015, -0.012, -0.015])


@dataclass(frozen=True)
class Landscape:
    """Smooth random fields, defined at any x and y in metres, so every sensor sees one truth."""

    seed: int = 0

    def terrain(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return 220 + 9 * self._field("terrain", 1500, x, y)

    def canopy(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Canopy height in metres.

        One part of it leaves no trace in reflectance. Only nearby samples reveal that part, which
        is why a random split flatters a model.
        """
        visible = self._visible_height(x, y)
        return visible * (1 + 0.06 * self._field("soil", 2500, x, y))

    def reflectance(self, x: np.ndarray, y: np.ndarray, date: datetime.date) -> np.ndarray:
        """Surface reflectance seen from nadir: float32 (6, *x.shape)."""
        height = self._visible_height(x, y)[..., None]
        species = self._field("species", 1800, x, y)[..., None]
        day = np.datetime64(date, "D").item().timetuple().tm_yday
        dryness = np.cos(2 * np.pi * (day - 215) / 365)
        forest = (_FOREST + dryness * _FOREST_DRYING) * (
            1 + _SHADOWING * (height - 30) + _SPECIES * species
        )
        openness = np.exp(-height / 6)
        mixed = openness * (_PASTURE + dryness * _PASTURE_DRYING) + (1 - openness) * forest
        noise = np.random.default_rng(derive_seed(self.seed, "noise", str(date)))
        speckled = mixed * (1 + 0.04 * noise.standard_normal(mixed.shape))
        return np.moveaxis(speckled, -1, 0).astype(np.float32)

    def _visible_height(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        forest = 31 + 3 * self._field("stands", 700, x, y)
        pressure = self._field("clearing", 2600, x, y)
        cleared = np.clip((pressure - 0.95) * 12, 0, 1)
        regrowth = 2 + 14 * np.clip(1.5 - pressure, 0, 1)
        return cleared * regrowth + (1 - cleared) * forest

    def _field(self, name: str, wavelength: float, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """A field of unit variance: the sum of waves with random directions and lengths."""
        waves = 14
        random = np.random.default_rng(derive_seed(self.seed, name))
        frequencies = random.normal(0, 4.5 / wavelength, (waves, 2))
        total = np.zeros(np.shape(x), np.float32)
        for (east, north), phase in zip(frequencies, random.uniform(0, 7, waves), strict=True):
            total += np.cos((east * x + north * y + phase).astype(np.float32))
        return total * np.sqrt(2 / waves)
