"""The flown footprint: where there are returns, with the gaps between them closed."""

import numpy as np
from scipy import ndimage

from canopyscale.reference.lidar.surface import CELL

_LARGEST_LAKE = 250_000  # square metres; a larger hole is taken for land that was not flown
_NARROWEST_GAP, _WIDEST_GAP = 20, 72  # metres
_SPACINGS_PER_GAP = 6


def flown(occupied: np.ndarray) -> np.ndarray:
    """Which 2 m cells lie inside the footprint, given those that hold a return."""
    if occupied.all():
        return occupied
    # Sparse returns leave wide gaps by chance alone, so the gap to close follows their spacing.
    rough = _close(occupied, _WIDEST_GAP)
    spacing = CELL * np.sqrt(rough.sum() / occupied.sum())
    closed = _close(occupied, np.clip(_SPACINGS_PER_GAP * spacing, _NARROWEST_GAP, _WIDEST_GAP))
    return closed | lakes(~closed, CELL**2)


def lakes(gaps: np.ndarray, cell_area: float) -> np.ndarray:
    """The gaps that returns enclose on all sides. Water often sends no pulse back."""
    labels, _ = ndimage.label(gaps)
    is_lake = np.bincount(labels.ravel()) * cell_area <= _LARGEST_LAKE
    is_lake[np.concatenate([[0], labels[0], labels[-1], labels[:, 0], labels[:, -1]])] = False
    return is_lake[labels]


def within(cells: np.ndarray, metres: float) -> np.ndarray:
    """The cells that have one of `cells` within a distance along both axes."""
    return ndimage.maximum_filter(cells, 2 * int(metres / CELL) + 1, mode="constant")


def _close(occupied: np.ndarray, gap: float) -> np.ndarray:
    margin = int(gap / 2 / CELL)
    closed = ~within(~within(np.pad(occupied, margin), gap / 2), gap / 2)
    return closed[margin:-margin, margin:-margin]
