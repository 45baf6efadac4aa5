"""Kriging from all samples: one factorisation serves every target. See `kriging_model`.

BLAS rounds a column differently according to its place in a matrix, which would leave seams
between tiles, so the targets are solved in lanes.
"""

from typing import NamedTuple

import numpy as np

from canopyscale.core.jit import kernel
from canopyscale.core.lanes import full_like, fused, where
from canopyscale.spatial.kriging_model import DIAGONALS, LEAST_PIVOT, Model, kriging_variance
from canopyscale.spatial.lane_rows import LANES, WIDE, aligned_zeros, load_wide, store
from canopyscale.spatial.variogram_model import covariance, to_covariances


class GlobalSystem(NamedTuple):
    """The samples, and everything that can be solved without a target."""

    axes: np.ndarray
    values: np.ndarray
    model: Model
    diagonal: float
    factor: np.ndarray  # L
    ones: np.ndarray  # u
    weights: np.ndarray  # L'⁻¹r, which gives an estimate straight from c
    mean: float
    mean_variance: float

    @classmethod
    def solve(cls, axes: np.ndarray, values: np.ndarray, model: Model) -> "GlobalSystem":
        from scipy.linalg.lapack import dpotrf, dtrtrs
        from scipy.spatial.distance import cdist

        matrix = np.empty((len(values), len(values)))
        for diagonal in DIAGONALS:
            cdist(axes.T, axes.T, "sqeuclidean", out=matrix)
            to_covariances(matrix.ravel(), model.code, model.scale, model.partial_sill)
            np.fill_diagonal(matrix, diagonal)
            upper, failure = dpotrf(matrix.T, overwrite_a=True)
            if failure or upper.diagonal().min() ** 2 <= LEAST_PIVOT:
                continue
            sides = np.column_stack([np.ones(len(values)), values - model.mean])
            ones, residuals = dtrtrs(upper, sides, trans=True)[0].T
            mean_variance = model.is_ordinary / (ones @ ones)
            shift = ones @ residuals * mean_variance
            residuals -= shift * ones
            if np.mean(residuals**2) <= model.misfit_limit:
                break
        weights, mean = dtrtrs(upper, residuals)[0], model.mean + shift
        return cls(axes, values, model, diagonal, upper.T, ones, weights, mean, mean_variance)

    def krige(self, targets: np.ndarray, wants_variance: bool) -> np.ndarray:
        """Estimates and variances at (3, m) targets. The costly variances are 0 unless wanted."""
        count = targets.shape[1]
        padded = np.pad(targets, [(0, 0), (0, -count % WIDE)], "edge")
        results = np.zeros((2, padded.shape[1]))
        _krige(self, padded, wants_variance, aligned_zeros(len(self.values), WIDE), results)
        return results[:, :count]

    def leave_out(self) -> np.ndarray:
        """Every sample's estimate and variance from the others, by the diagonal of the inverse."""
        from scipy.linalg.lapack import dtrtri

        inverse, _ = dtrtri(self.factor.T)
        precision = np.einsum("ij,ij->i", inverse, inverse)
        precision -= self.mean_variance * (inverse @ self.ones) ** 2
        return np.array([self.values - self.weights / precision, 1 / precision])


@kernel
def _krige(
    system: GlobalSystem,
    targets: np.ndarray,
    wants_variance: bool,
    solved: np.ndarray,
    results: np.ndarray,
) -> None:
    axes, values, model, diagonal, factor, ones, weights, mean, mean_variance = system
    rows, step = targets.shape[1] // LANES, WIDE // LANES
    for row in range(0, rows, step):
        x, y, z = (
            load_wide(targets, row),
            load_wide(targets, rows + row),
            load_wide(targets, 2 * rows + row),
        )
        estimate, closest, observed = full_like(x, mean), full_like(x, np.inf), full_like(x, 0.0)
        explained, weight = full_like(x, 0.0), full_like(x, 0.0)
        for i in range(len(values)):
            dx, dy, dz = axes[0, i] - x, axes[1, i] - y, axes[2, i] - z
            squares = dx * dx + dy * dy + dz * dz
            observed = where(squares < closest, values[i], observed)
            closest = where(squares < closest, squares, closest)
            side = covariance(squares, model.code, model.scale, model.partial_sill)
            estimate = fused(side, weights[i], estimate)
            if wants_variance:
                for earlier in range(i):
                    side = fused(-factor[i, earlier], load_wide(solved, step * earlier), side)
                side = side * (1 / factor[i, i])
                store(solved, step * i, side)
                explained, weight = fused(side, side, explained), fused(side, ones[i], weight)
        store(results, row, where(closest > 0.0, estimate, observed))
        if wants_variance:
            variance = kriging_variance(diagonal, explained, weight, mean_variance, closest)
            store(results, rows + row, variance)
