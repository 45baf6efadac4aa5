"""The terrain under a patch: zero, or a surface through the provider's ground or our own."""

import numpy as np
from scipy import ndimage

from canopyscale.reference.lidar.footprint import within
from canopyscale.reference.lidar.ground import find_ground, without_pits
from canopyscale.reference.lidar.patch import Patch
from canopyscale.reference.lidar.surface import CELL, fit_surface, has_point

GROUND_CHOICES = ("auto", "provided", "classify")

# Returns with ground in only a handful of the cells this near, in metres, were left unclassified.
_PROVIDED_REACH = 30
_LEAST_PROVIDED = 12


class NoProvidedGround(Exception):
    """Much of a patch has no ground class, though the user asked for it to be used."""


def terrain_of(patch: Patch, ground: str) -> np.ndarray:
    """A plane for each cell, as `fit_surface` returns. NaN where the ground is unknown."""
    points = np.full_like(patch.provided, np.nan) if ground == "classify" else patch.provided
    is_provided, occupied = has_point(points), patch.counts > 0
    if _is_normalised(points, occupied):
        return patch.level_surface()
    reach = 2 * int(_PROVIDED_REACH / CELL) + 1
    nearby = ndimage.uniform_filter(is_provided, reach, np.float32, "constant") * reach**2
    unclassified = occupied & (nearby < (_LEAST_PROVIDED if ground == "auto" else 1) - 0.5)
    if unclassified.any():
        lowest = patch.lowest(patch.level_surface())
        if _is_normalised(lowest, occupied):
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
    return fit_surface(points, without_pits(points, is_ground))


def _is_normalised(lowest: np.ndarray, occupied: np.ndarray) -> bool:
    """Whether the cloud rests on zero throughout, as a coast with its sea does only in part."""
    z = lowest[..., 2]
    is_level, is_exact = np.abs(z) < 0.1, np.abs(z) < 0.005
    if is_level.sum() <= max(2, 10 * np.count_nonzero(z < -0.5)):
        return False

    def share_near(cells: np.ndarray, metres: float) -> float:
        return within(cells, metres)[occupied].mean()

    # Normalising by triangulation leaves the ground at exactly zero, which is proof enough.
    if is_exact.sum() > 0.5 * is_level.sum() and share_near(is_exact, 30) > 0.9:
        return True
    return share_near(is_level, 10) > 0.9 and share_near(is_level, 30) == 1
