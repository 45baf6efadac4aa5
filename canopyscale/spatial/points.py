"""Checking scattered points, and bringing them into the one form that the kernels take."""

import numpy as np
from numpy.typing import ArrayLike

from canopyscale.core.errors import CanopyscaleError

# Far beyond any map, and small enough to square. Raster nodata such as -3.4e38 lies outside.
_FARTHEST = 1e30


def as_floats(data: ArrayLike, name: str) -> np.ndarray:
    """A float64 array, with NaN where the input is masked."""
    try:
        if isinstance(data, np.ma.MaskedArray):
            return np.ma.filled(data.astype(float), np.nan)
        return np.asarray(data, dtype=float)
    except (TypeError, ValueError) as error:
        raise CanopyscaleError(f"`{name}` must hold numbers only: {error}") from error


def as_positions(xy: ArrayLike, name: str = "xy", dimensions: int | None = None) -> np.ndarray:
    """An (n, 2) or (n, 3) array, with as many `dimensions` as the samples have, when given."""
    positions = np.atleast_2d(as_floats(xy, name))
    allowed = (dimensions,) if dimensions else (2, 3)
    if positions.ndim != 2 or positions.shape[1] not in allowed:
        shapes = " or ".join(f"(n, {columns})" for columns in allowed)
        raise CanopyscaleError(
            f"`{name}` has shape {positions.shape}. Pass one row of coordinates for each point: "
            f"{shapes}."
        )
    return positions


def is_located(axes: np.ndarray) -> np.ndarray:
    """Which columns of a (dimensions, n) array are real places."""
    return (np.abs(axes) < _FARTHEST).all(axis=0)


def as_samples(xy: ArrayLike, values: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Positions and values of the rows whose value is not NaN, and a mask of those rows."""
    positions, numbers = as_positions(xy), as_floats(values, "values")
    if numbers.shape not in ((len(positions),), (len(positions), 1)):
        raise CanopyscaleError(
            f"`xy` has {len(positions)} rows but `values` has shape {numbers.shape}. Pass one "
            "value for each point."
        )
    numbers = numbers.ravel()
    present = ~np.isnan(numbers)
    if not present.any():
        raise CanopyscaleError("`values` holds no number. Pass at least one sample with a value.")
    broken = present & ~(is_located(positions.T) & (np.abs(numbers) < _FARTHEST))
    if broken.any():
        row = broken.argmax()
        raise CanopyscaleError(
            f"Row {row} has position {positions[row].tolist()} and value {numbers[row]}. Both "
            "must be real measurements; correct or drop the row."
        )
    return positions[present], numbers[present], present


def merge_duplicates(positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct places, sorted so that row order cannot matter, and each row's place."""
    order = np.lexsort(positions.T)
    ordered = positions[order]
    is_new = np.concatenate([[True], (ordered[1:] != ordered[:-1]).any(axis=1)])
    place_of_row = np.empty(len(order), np.intp)
    place_of_row[order] = np.cumsum(is_new) - 1
    return ordered[is_new], place_of_row


def as_axes(positions: np.ndarray) -> np.ndarray:
    """A new (3, n) array of x, y and z, where z is 0 on a plane."""
    axes = np.zeros((3, len(positions)))
    axes[: positions.shape[1]] = positions.T
    return axes


def as_edges(edges: ArrayLike) -> np.ndarray:
    """The limits of distance bands."""
    limits = np.array(as_floats(edges, "edges"))
    if limits.ndim != 1 or len(limits) < 2 or not (limits[0] >= 0 and (np.diff(limits) > 0).all()):
        raise CanopyscaleError(
            f"`edges` is {limits.tolist()}. Pass two or more rising distances, such as "
            "[0, 100, 200]."
        )
    return limits


def as_count(value: object, name: str, least: int, most: int) -> int:
    """A whole number within limits."""
    if not (isinstance(value, int | np.integer) and least <= value <= most):
        raise CanopyscaleError(
            f"`{name}` is {value!r}. Use a whole number from {least} to {most:,}."
        )
    return int(value)
