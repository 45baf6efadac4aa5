"""What local and global kriging share.

Both work in units of the sill. With the neighbours' correlation matrix L L', their values z and
a target's correlations c with them, let u = L⁻¹1, r = L⁻¹(z - m) and y = L⁻¹c. The estimate is
m + y·r and its variance 1 - y·y. Ordinary kriging takes for m the generalised least squares mean,
and adds that mean's uncertainty, (1 - y·u)² / u·u. Only y depends on the target.
"""

from typing import NamedTuple

import numpy as np

from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.jit import kernel
from canopyscale.core.lanes import Lanes, where
from canopyscale.spatial.variogram_model import GAUSSIAN, Variogram

# The diagonals to try in turn, until a system is sound: each adds a share of the sill as nugget.
DIAGONALS = tuple(1 + share for share in (0.0, 1e-8, 1e-6, 1e-4, 1e-3, 1e-2, 1e-1))
# A smaller pivot of a correlation matrix is mostly rounding error.
LEAST_PIVOT = 1e-10


class Model(NamedTuple):
    """A variogram scaled to a sill of 1, and the kind of kriging."""

    code: int
    scale: float  # 1 / range²
    partial_sill: float
    mean: float  # known, or for ordinary kriging a first guess
    is_ordinary: bool
    misfit_limit: float  # the largest acceptable r·r per neighbour

    @classmethod
    def of(cls, variogram: Variogram, values: np.ndarray, mean: float | None) -> "Model":
        if not isinstance(variogram, Variogram):
            raise CanopyscaleError(f"`variogram` is {variogram!r}. Use Variogram or fit_variogram.")
        if mean is not None and not np.isfinite(mean):
            raise CanopyscaleError(f"`mean` is {mean}. Use a number, or None for ordinary kriging.")
        centre, misfit_limit = float(values.mean() if mean is None else mean), np.inf
        if variogram.code == GAUSSIAN and variogram.nugget < 0.01 * variogram.sill:
            # This model bends as far as it must to pass through every sample. Where the samples
            # are rougher than it allows (the misfit should be about the sill), it gets a nugget.
            misfit_limit = 2 * max(variogram.sill, float(np.mean((values - centre) ** 2)))
        share = variogram.partial_sill / (variogram.sill or 1.0)
        scale = (variogram.range or 1.0) ** -2
        return cls(variogram.code, scale, share, centre, mean is None, misfit_limit)


@kernel(inline="always")
def kriging_variance(
    diagonal: Lanes, explained: Lanes, weight: Lanes, mean_variance: Lanes, closest: Lanes
) -> Lanes:
    """From y·y, y·u and the squared distance to the closest sample, on which it is 0."""
    variance = diagonal - explained + mean_variance * (1.0 - weight) * (1.0 - weight)
    return where(closest > 0.0, where(variance > 0.0, variance, 0.0), 0.0)
