"""Reflectance adjusted to a nadir view by the c-factor method (Roy et al. 2016).

One fixed BRDF model per band, `iso + vol * K_vol + geo * K_geo`, with the Ross-Thick and
Li-Sparse-Reciprocal kernels, says how bright the ground looks from a direction. The c-factor is
the model seen from straight above over the model seen from the sensor, under the same sun.
"""

import math

import numpy as np

from canopyscale.core.jit import kernel
from canopyscale.imagery.products import ANGLE_STEP

# The isotropic, volumetric and geometric weights.
_WEIGHTS = {
    "blue": (0.0774, 0.0372, 0.0079),
    "green": (0.1306, 0.0580, 0.0178),
    "red": (0.1690, 0.0574, 0.0227),
    "nir": (0.3093, 0.1535, 0.0330),
    "swir1": (0.3430, 0.1154, 0.0453),
    "swir2": (0.2658, 0.0639, 0.0387),
}
_RADIANS = math.radians(ANGLE_STEP)


def c_factors(angles: np.ndarray, bands: tuple[str, ...]) -> np.ndarray:
    """The factor (bands, h, w) that adjusts each band to nadir.

    `angles` is (4, h, w) in hundredths of a degree: the sun's zenith and azimuth, then the view's.
    """
    factors = np.empty((len(bands), *angles.shape[1:]), np.float32)
    weights = np.array([_WEIGHTS[band] for band in bands])
    flat = np.ascontiguousarray(angles, np.float32).reshape(4, -1)
    _fill_factors(flat, weights, factors.reshape(len(bands), -1))
    return factors


@kernel
def _fill_factors(angles: np.ndarray, weights: np.ndarray, factors: np.ndarray) -> None:
    sun = view = azimuth = math.nan
    nadir = seen = (0.0, 0.0)
    current = np.ones(len(weights), np.float32)
    for pixel in range(angles.shape[1]):
        # Stored angles change only every few pixels, so most trigonometry can be reused.
        between = angles[1, pixel] - angles[3, pixel]
        if angles[0, pixel] != sun or angles[2, pixel] != view or between != azimuth:
            if angles[0, pixel] != sun:
                nadir = _kernels(angles[0, pixel] * _RADIANS, 0.0, 0.0)
            sun, view, azimuth = angles[0, pixel], angles[2, pixel], between
            seen = _kernels(sun * _RADIANS, view * _RADIANS, azimuth * _RADIANS)
            for band in range(len(weights)):
                iso, vol, geo = weights[band, 0], weights[band, 1], weights[band, 2]
                from_above = iso + vol * nadir[0] + geo * nadir[1]
                current[band] = from_above / (iso + vol * seen[0] + geo * seen[1])
        for band in range(len(weights)):
            factors[band, pixel] = current[band]


@kernel
def _kernels(sun: float, view: float, azimuth: float) -> tuple[float, float]:
    """The volumetric and the geometric kernel, for crowns with h/b = 2 and b/r = 1."""
    cos_sun, cos_view, cos_azimuth = math.cos(sun), math.cos(view), math.cos(azimuth)
    tan_sun, tan_view = math.sin(sun) / cos_sun, math.sin(view) / cos_view
    tangents = tan_sun * tan_view
    cos_phase = min(1.0, cos_sun * cos_view * (1 + tangents * cos_azimuth))
    scattering = math.asin(cos_phase) * cos_phase + math.sqrt(1 - cos_phase**2)
    volumetric = scattering / (cos_sun + cos_view) - math.pi / 4

    secants = 1 / cos_sun + 1 / cos_view
    distance_squared = tan_sun**2 + tan_view**2 - 2 * tangents * cos_azimuth
    spread = max(0.0, distance_squared + tangents**2 * (1 - cos_azimuth**2))
    cos_t = min(1.0, 2 * math.sqrt(spread) / secants)
    overlap = (math.acos(cos_t) - math.sqrt(1 - cos_t**2) * cos_t) * secants / math.pi
    return volumetric, overlap - secants + (1 + cos_phase) / (2 * cos_sun * cos_view)
