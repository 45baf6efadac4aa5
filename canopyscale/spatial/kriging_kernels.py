"""Kriging in its dual form, so that one factorisation serves every target with the same neighbours.

With the neighbours' correlation matrix C = L L', values z and mean m, the weights w = C⁻¹(z - m)
belong to the neighbours alone. A target whose correlations with them are c gets the estimate
m + c·w and the variance 1 - |L⁻¹c|², in units of the sill. Ordinary kriging takes for m the
generalised least squares mean, and adds its uncertainty, (1 - u·L⁻¹c)² / |u|² with u = L⁻¹1.

Neighbours always come in the order of their indices, so a target's result is the same to the last
bit whichever targets accompany it.
"""

from typing import NamedTuple

import numpy as np

from canopyscale.core.jit import kernel
from canopyscale.spatial.kriging_algebra import LANES, extend_factor, solve_panel, solve_transposed
from canopyscale.spatial.point_tree import squared_distance
from canopyscale.spatial.variogram_model import to_covariances

# Shares of the sill that are added to the nugget, in turn, until a system is sound.
_EXTRA_NUGGETS = (0.0, 1e-8, 1e-6, 1e-4, 1e-3, 1e-2, 1e-1)


class Model(NamedTuple):
    """A variogram scaled to a sill of 1, and the kind of kriging."""

    code: int
    range: float
    partial_sill: float
    mean: float  # NaN for ordinary kriging
    misfit_limit: float  # the largest acceptable (z - m)' C⁻¹ (z - m) per neighbour


class System(NamedTuple):
    """One set of neighbours, and what is solved for them."""

    axes: np.ndarray
    values: np.ndarray
    factor: np.ndarray  # L
    ones: np.ndarray  # u
    weights: np.ndarray  # w
    scalars: np.ndarray  # m; the variance of m; the diagonal of C

    @classmethod
    def empty(cls, size: int) -> "System":
        shapes = (3, size), size, (size, size), size, size, 3
        return cls(*map(np.zeros, shapes))


def new_panel(size: int) -> np.ndarray:
    """Room for 16 columns, starting on a cache line so that no load straddles two."""
    room = np.zeros(size * LANES + 8)
    start = -room.ctypes.data % 64 // 8
    return room[start : start + size * LANES].reshape(size, LANES)


@kernel
def solve_system(system: System, model: Model, panel: np.ndarray) -> None:
    """Fill in a system from its axes and values."""
    axes, values, factor, ones, weights, scalars = system
    size, is_ordinary = len(values), np.isnan(model.mean)
    origin = values[0] if is_ordinary else model.mean
    for extra_nugget in _EXTRA_NUGGETS:
        if not _factorise(axes, model, 1.0 + extra_nugget, factor, panel):
            continue
        for i in range(size):
            for lane in range(LANES):
                panel[i, lane] = 1.0
            panel[i, 1] = values[i] - origin
        solve_panel(factor, panel, size)
        precision = total = misfit = 0.0
        for i in range(size):
            precision += panel[i, 0] * panel[i, 0]
            total += panel[i, 0] * panel[i, 1]
        shift = total / precision if is_ordinary else 0.0
        for i in range(size):
            ones[i], weights[i] = panel[i, 0], panel[i, 1] - shift * panel[i, 0]
            misfit += weights[i] * weights[i]
        scalars[0], scalars[1], scalars[2] = (
            origin + shift,
            is_ordinary / precision,
            1 + extra_nugget,
        )
        if misfit <= model.misfit_limit * size:
            break
    solve_transposed(factor, weights)


@kernel
def _factorise(
    axes: np.ndarray, model: Model, diagonal: float, factor: np.ndarray, panel: np.ndarray
) -> bool:
    size, flat = len(factor), panel.reshape(panel.size)
    for start in range(0, size, LANES):
        stop = min(start + LANES, size)
        for row in range(stop):
            x, y, z = axes[0, row], axes[1, row], axes[2, row]
            for lane in range(stop - start):
                panel[row, lane] = squared_distance(axes, start + lane, x, y, z)
        to_covariances(flat[: stop * LANES], model.code, model.range, model.partial_sill)
        for row in range(start, stop):
            panel[row, row - start] = diagonal
        if not extend_factor(factor, panel, start, stop):
            return False
    return True


@kernel
def apply_system(
    system: System,
    model: Model,
    panel: np.ndarray,
    targets: np.ndarray,
    chosen: np.ndarray,
    results: np.ndarray,
) -> None:
    """Krige the `chosen` targets. `results` has a row of estimates, and perhaps variances."""
    axes, values, factor, ones, weights, scalars = system
    size, wants_variance = len(values), len(results) > 1
    covariances = np.empty(size)
    for start in range(0, len(chosen), LANES):
        lanes = min(LANES, len(chosen) - start)
        on_sample = 0  # one bit for each lane
        for lane in range(lanes):
            target = chosen[start + lane]
            x, y, z = targets[0, target], targets[1, target], targets[2, target]
            coincident = -1
            for i in range(size):
                covariances[i] = squared_distance(axes, i, x, y, z)
                coincident = max(coincident, i if covariances[i] == 0 else -1)
            to_covariances(covariances, model.code, model.range, model.partial_sill)
            total = 0.0
            for i in range(size):
                total += covariances[i] * weights[i]
                panel[i, lane] = covariances[i]
            results[0, target] = scalars[0] + total if coincident < 0 else values[coincident]
            on_sample |= (coincident >= 0) << lane
        if not wants_variance:
            continue
        for i in range(size):  # stale lanes would grow or shrink into slow, denormal numbers
            for lane in range(lanes, LANES):
                panel[i, lane] = 0.0
        solve_panel(factor, panel, size)
        for lane in range(lanes):
            explained = weight = 0.0
            for i in range(size):
                explained += panel[i, lane] * panel[i, lane]
                weight += panel[i, lane] * ones[i]
            variance = scalars[2] - explained + scalars[1] * (1.0 - weight) * (1.0 - weight)
            results[1, chosen[start + lane]] = 0.0 if on_sample >> lane & 1 else max(variance, 0.0)


@kernel
def krige_locally(
    axes: np.ndarray,
    values: np.ndarray,
    system: System,
    model: Model,
    panel: np.ndarray,
    targets: np.ndarray,
    neighbors: np.ndarray,
    order: np.ndarray,
    results: np.ndarray,
) -> None:
    """Krige each target from its row of `neighbors`. `order` brings equal rows together."""
    start = 0
    while start < len(order):
        first, stop = order[start], start + 1
        while stop < len(order) and _same_row(neighbors, first, order[stop]):
            stop += 1
        for slot in range(neighbors.shape[1]):
            point = neighbors[first, slot]
            system.values[slot] = values[point]
            for axis in range(3):
                system.axes[axis, slot] = axes[axis, point]
        solve_system(system, model, panel)
        apply_system(system, model, panel, targets, order[start:stop], results)
        start = stop


@kernel(inline="always")
def _same_row(table: np.ndarray, first: int, second: int) -> bool:
    differences = 0
    for column in range(table.shape[1]):
        differences |= table[first, column] ^ table[second, column]
    return differences == 0
