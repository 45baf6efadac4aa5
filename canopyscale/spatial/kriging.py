"""Ordinary and simple kriging, from all samples or from the nearest ones."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.tasks import parallel_map
from canopyscale.spatial.kriging_global import GlobalSystem
from canopyscale.spatial.kriging_local import krige_locally
from canopyscale.spatial.kriging_model import Model
from canopyscale.spatial.nearest import nearest
from canopyscale.spatial.point_tree import PointTree
from canopyscale.spatial.points import (
    as_axes,
    as_positions,
    as_samples,
    is_located,
    merge_duplicates,
)
from canopyscale.spatial.variogram_model import Variogram

MAX_GLOBAL_SAMPLES = 10_000
MAX_NEIGHBORS = 500

_TARGETS_PER_TASK = 2**18
_NEIGHBORS_PER_BATCH = 2**20
# With fewer samples, using all of them is just another local system.
_LEAST_GLOBAL_SAMPLES = 65


def krige(
    xy: ArrayLike,
    values: ArrayLike,
    targets: ArrayLike,
    variogram: Variogram,
    neighbors: int | None = 32,
    mean: float | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Estimate values at new places, with the kriging variance.

    Parameters
    ----------
    xy
        Sample positions in metres: (n, 2), or (n, 3) when Earth-centred.
    values
        One for each sample. NaN rows are left out, and samples at one place are averaged.
    targets
        Where to estimate, in the coordinates of `xy`. A target without coordinates gets NaN.
    variogram
        For example from `fit_variogram`.
    neighbors
        How many of the nearest samples each target uses, or None for all.
    mean
        The known mean, for simple kriging. Without it, kriging is ordinary.

    Returns
    -------
    estimate, variance
        One of each for every target. The variance includes the nugget. A target on a sample gets
        that sample's value and variance 0.

    Examples
    --------
    >>> variogram = Variogram("exponential", nugget=0, partial_sill=1, range=100)
    >>> estimate, variance = krige([[0, 0], [100, 0]], [10, 20], [[50, 0]], variogram)
    >>> estimate.round(6).tolist()
    [15.0]
    """
    kriger = Kriger(xy, values, variogram, neighbors, mean)
    places = as_positions(targets, "targets", kriger.dimensions)
    if len(places) <= _TARGETS_PER_TASK:
        return kriger.predict(places)
    blocks = np.array_split(places, -(-len(places) // _TARGETS_PER_TASK))
    estimates, variances = zip(*parallel_map(_predict_block, blocks, kriger), strict=True)
    return np.concatenate(estimates), np.concatenate(variances)


def cross_validate(
    xy: ArrayLike,
    values: ArrayLike,
    variogram: Variogram,
    neighbors: int | None = 32,
    mean: float | None = None,
) -> pd.DataFrame:
    """Krige each sample from those at other places, keeping the variogram fixed.

    Returns
    -------
    DataFrame
        A row for each input row: `observed`, `estimate`, `variance` and `reduced_error`, which
        is (observed - estimate) / sqrt(variance), as in gstat and geoR.
    """
    positions, observed, present = as_samples(xy, values)
    kriger = Kriger(positions, observed, variogram, neighbors, mean)
    estimate, variance = kriger.leave_out(np.arange(len(kriger.values)))[:, kriger.place_of_row]
    table = pd.DataFrame(
        {"observed": observed, "estimate": estimate, "variance": variance},
        index=np.flatnonzero(present),
    )
    table["reduced_error"] = (table.observed - table.estimate) / table.variance**0.5
    return table.reindex(range(len(present)))


class Kriger:
    """Samples made ready for kriging many sets of targets. See `krige` for the parameters.

    It can be pickled and shared between threads, and works serially, as a task needs. A target's
    result does not depend on the other targets.
    """

    def __init__(
        self,
        xy: ArrayLike,
        values: ArrayLike,
        variogram: Variogram,
        neighbors: int | None = 32,
        mean: float | None = None,
    ) -> None:
        positions, numbers, _ = as_samples(xy, values)
        places, place_of_row = merge_duplicates(positions)
        self.dimensions = positions.shape[1]
        self.neighbors = _neighbor_count(neighbors, len(places))
        self.tree = PointTree.of(places)
        self.place_of_row = np.argsort(self.tree.rows)[place_of_row]
        self.values = np.bincount(self.place_of_row, numbers) / np.bincount(self.place_of_row)
        self.variogram, self.mean = variogram, mean
        self._model = Model.of(variogram, self.values, mean)
        self._system = None
        if self.neighbors == len(self.values) >= _LEAST_GLOBAL_SAMPLES:
            self._system = GlobalSystem.solve(self.tree.axes, self.values, self._model)

    def predict(self, targets: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """The estimate and the kriging variance at each target."""
        estimate, variance = self._krige(targets, wants_variance=True)
        return estimate, variance * self.variogram.sill

    def estimate(self, targets: ArrayLike) -> np.ndarray:
        """The same estimates as `predict` gives; much sooner when all samples are used."""
        return self._krige(targets, wants_variance=False)[0]

    def leave_out(self, places: np.ndarray) -> np.ndarray:
        """Rows of estimates and variances at these indices of `values`, each from the others."""
        if len(self.values) < 2:
            raise CanopyscaleError("Cross-validation needs samples at two places or more.")
        if self._system:
            results = self._system.leave_out()[:, places]
        else:
            batches = self._batches(places)
            results = np.hstack([self._locally(self.tree.axes.take(b, 1), b) for b in batches])
        results[1] *= self.variogram.sill
        return results

    def _krige(self, targets: ArrayLike, wants_variance: bool) -> np.ndarray:
        axes = as_axes(as_positions(targets, "targets", self.dimensions))
        results = np.full((2, axes.shape[1]), np.nan)
        for rows in self._batches(np.flatnonzero(is_located(axes))):
            if self._system:
                results[:, rows] = self._system.krige(axes.take(rows, 1), wants_variance)
            else:
                nearby = PointTree.of(axes.take(rows, 1).T)  # keeps successive targets close
                rows = rows[nearby.rows]
                results[0, rows], results[1, rows] = self._locally(nearby.axes)
        return results

    def _batches(self, rows: np.ndarray) -> list[np.ndarray]:
        size = _NEIGHBORS_PER_BATCH // int(np.clip(self.neighbors, 32, MAX_NEIGHBORS))
        return [rows[start : start + size] for start in range(0, len(rows), size)]

    def _locally(self, targets: np.ndarray, excluded: np.ndarray | None = None) -> np.ndarray:
        count = min(self.neighbors, len(self.values) - (excluded is not None))
        neighbors = nearest(self.tree, targets, count, excluded)
        return krige_locally(self.tree.axes, self.values, self._model, targets, neighbors)


def _predict_block(targets: np.ndarray, kriger: Kriger) -> tuple[np.ndarray, np.ndarray]:
    return kriger.predict(targets)


def _neighbor_count(neighbors: int | None, places: int) -> int:
    if neighbors is not None and not (isinstance(neighbors, int | np.integer) and neighbors > 0):
        raise CanopyscaleError(f"`neighbors` is {neighbors!r}. Use a count above 0, or None.")
    count = min(int(neighbors or places), places)
    if count > (MAX_GLOBAL_SAMPLES if count == places else MAX_NEIGHBORS):
        raise CanopyscaleError(
            f"neighbors={neighbors} would krige each target from {count:,} samples. The limit is "
            f"the nearest {MAX_NEIGHBORS:,}, or all of {MAX_GLOBAL_SAMPLES:,}. Use neighbors=32: "
            "further samples get almost no weight."
        )
    return count
