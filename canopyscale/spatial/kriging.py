"""Ordinary and simple kriging, from all samples or from the nearest ones."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.tasks import parallel_map
from canopyscale.spatial.kriging_kernels import (
    Model,
    System,
    apply_system,
    krige_locally,
    new_panel,
    solve_system,
)
from canopyscale.spatial.point_tree import PointTree
from canopyscale.spatial.points import as_axes, as_positions, as_samples, merge_duplicates
from canopyscale.spatial.variogram_model import GAUSSIAN, Variogram

MAX_GLOBAL_SAMPLES = 10_000
MAX_NEIGHBORS = 1_000

_TARGETS_PER_TASK = 2**18
_NEIGHBORS_PER_BATCH = 2**21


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
        self.mean = mean
        self.use(variogram)

    def use(self, variogram: Variogram) -> None:
        """Change the variogram, keeping the samples."""
        self._model = _scaled_model(variogram, self.values, self.mean)
        self.variogram = variogram
        self._global_system = None
        if self.neighbors == len(self.values):
            system = System.empty(self.neighbors)._replace(axes=self.tree.axes, values=self.values)
            solve_system(system, self._model, new_panel(self.neighbors))
            self._global_system = system

    def predict(self, targets: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """The estimate and the kriging variance at each target."""
        estimate, variance = self._krige(targets, outputs=2)
        return estimate, variance * self.variogram.sill

    def estimate(self, targets: ArrayLike) -> np.ndarray:
        """The same estimates as `predict` gives, sooner."""
        return self._krige(targets, outputs=1)[0]

    def leave_out(self, places: np.ndarray) -> np.ndarray:
        """Rows of estimates and variances at these indices of `values`, each from the others."""
        if len(self.values) < 2:
            raise CanopyscaleError("Cross-validation needs samples at two places or more.")
        if self._global_system:
            results = _leave_out_globally(self._global_system)[:, places]
        else:
            batches = self._batches(places)
            results = np.hstack([self._locally(self.tree.axes.take(b, 1), 2, b) for b in batches])
        results[1] *= self.variogram.sill
        return results

    def _krige(self, targets: ArrayLike, outputs: int) -> np.ndarray:
        places = as_positions(targets, "targets", self.dimensions)
        results = np.full((outputs, len(places)), np.nan)
        located = np.flatnonzero(np.isfinite(places).all(axis=1))
        for rows in self._batches(located):
            if self._global_system:
                results[:, rows] = self._globally(as_axes(places[rows]), outputs)
            else:
                nearby = PointTree.of(places[rows])  # tree order keeps successive targets close
                results[:, rows[nearby.rows]] = self._locally(nearby.axes, outputs)
        return results

    def _batches(self, rows: np.ndarray) -> list[np.ndarray]:
        size = _NEIGHBORS_PER_BATCH // max(self.neighbors, 32)
        return [rows[start : start + size] for start in range(0, len(rows), size)]

    def _globally(self, targets: np.ndarray, outputs: int) -> np.ndarray:
        results = np.empty((outputs, targets.shape[1]))
        panel, everyone = new_panel(self.neighbors), np.arange(targets.shape[1])
        apply_system(self._global_system, self._model, panel, targets, everyone, results)
        return results

    def _locally(
        self, targets: np.ndarray, outputs: int, excluded: np.ndarray | None = None
    ) -> np.ndarray:
        neighbors = self.tree.nearest(targets, self.neighbors, excluded)
        # Equal sets have equal hashes. A collision only costs a second factorisation.
        multipliers = np.random.default_rng(0).integers(2**31, size=self.neighbors, dtype=np.int32)
        order = np.argsort(np.einsum("ij,j->i", neighbors, multipliers))
        results = np.empty((outputs, len(order)))
        workspace = System.empty(self.neighbors), self._model, new_panel(self.neighbors)
        krige_locally(self.tree.axes, self.values, *workspace, targets, neighbors, order, results)
        return results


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


def _scaled_model(variogram: Variogram, values: np.ndarray, mean: float | None) -> Model:
    if not isinstance(variogram, Variogram):
        raise CanopyscaleError(f"`variogram` is {variogram!r}. Use Variogram or fit_variogram.")
    if mean is not None and not np.isfinite(mean):
        raise CanopyscaleError(f"`mean` is {mean}. Use a number, or None for ordinary kriging.")
    misfit_limit = np.inf
    if variogram.code == GAUSSIAN and variogram.nugget < 0.01 * variogram.sill:
        # This model bends as far as it must to pass through every sample. Where the samples are
        # rougher than it allows (the misfit should be about the sill), it gets a nugget.
        misfit_limit = 2 * max(variogram.sill, float(values.var()))
    return Model(
        variogram.code,
        variogram.range or 1.0,
        variogram.partial_sill / (variogram.sill or 1.0),
        np.nan if mean is None else float(mean),
        misfit_limit,
    )


def _leave_out_globally(system: System) -> np.ndarray:
    """All leave-one-out results from the diagonal of the one system's inverse."""
    from scipy.linalg.lapack import dtrtri

    factor = system.factor.copy()
    np.fill_diagonal(factor, 1 / factor.diagonal())
    inverse, _ = dtrtri(factor.T, overwrite_c=True)
    precision = np.einsum("ij,ij->i", inverse, inverse)
    precision -= system.scalars[1] * (inverse @ system.ones) ** 2
    return np.array([system.values - system.weights / precision, 1 / precision])
