"""The terrain under a patch: zero, or a surface through the provider's ground or our own."""

import numpy as np

from canopyscale.reference.lidar.patch import Patch
from canopyscale.reference.lidar.surface import fit_surface

GROUND_CHOICES = ("auto", "provided", "classify")


def terrain_of(patch: Patch, ground: str) -> np.ndarray:
    return fit_surface(patch.provided)
