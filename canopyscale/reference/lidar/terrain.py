"""The terrain under a patch: zero, or a surface through the provider's ground or our own."""

import numpy as np

from canopyscale.reference.lidar.footprint import within
from canopyscale.reference.lidar.ground import find_ground, without_pits
from canopyscale.reference.lidar.patch import Patch
from canopyscale.reference.lidar.surface import fit_surface, has_point

GROUND_CHOICES = ("auto", "provided", "classify")

# Returns further than this, in metres, from any provided ground were left unclassified.
_PROVIDED_REACH = 30


class NoProvidedGround(Exception):
    """Much of a patch has no ground class, though the user asked for it to be used."""


def terrain_of(patch: Patch, ground: str) -> np.ndarray:
    """A plane for each cell, as `fit_surface` returns. NaN where the ground is unknown."""
    points = np.full_like(patch.provided, np.nan) if ground == "classify" else patch.provided
    is_provided = has_point(points)
    unclassified = (patch.counts > 0) & ~within(is_provided, _PROVIDED_REACH)
    if unclassified.any():
        lowest = patch.lowest(patch.level_surface())
        if _rests_on_zero(lowest):
            return patch.level_surface()
        if ground == "provided":
            if patch.counts[unclassified].sum() > max(100, 0.25 * patch.counts.sum()):
                raise NoProvidedGround
        elif has_point(lowest).any():
            # Up to the very edge of the classified part, such as the next file.
            is_ours = within(unclassified, _PROVIDED_REACH) & ~is_provided
            points = np.where(is_ours[..., None], find_ground(patch, lowest), points)
    is_ground = has_point(points)
    if not is_ground.any():
        return np.full_like(points, np.nan)
    if _is_near_zero(points[..., 2]):
        return patch.level_surface()
    return fit_surface(points, without_pits(points, is_ground))


def _rests_on_zero(lowest: np.ndarray) -> bool:
    """Normalising leaves many returns at exactly zero, which no real terrain or sea does."""
    distances = np.abs(lowest[has_point(lowest), 2])
    exact = np.count_nonzero(distances < 0.005)
    return exact >= max(3, 0.005 * len(distances), 0.4 * np.count_nonzero(distances < 0.25))


def _is_near_zero(ground: np.ndarray) -> bool:
    """Whether the ground is that of a normalised cloud, and not of a coast with its sea."""
    distances = np.abs(ground)
    is_level, is_off = distances < 0.15, distances > 1
    if is_level.sum() < 0.5 * np.count_nonzero(distances >= 0):
        return False
    return is_off.sum() < 0.02 * is_level.sum() and not (is_off & ~within(is_level, 10)).any()
