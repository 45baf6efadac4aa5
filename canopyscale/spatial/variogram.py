"""Empirical variograms, models fitted to them, and the choice among those models."""

from dataclasses import asdict, dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from canopyscale.core.errors import CanopyscaleError, suggest
from canopyscale.spatial.kriging import Kriger
from canopyscale.spatial.kriging_local import krige_locally
from canopyscale.spatial.kriging_model import Model
from canopyscale.spatial.nearest import nearest
from canopyscale.spatial.point_tree import PointTree
from canopyscale.spatial.points import as_count, as_edges, as_samples
from canopyscale.spatial.variogram_model import MODELS, NUGGET, Variogram, correlation, model_name
from canopyscale.spatial.variogram_pairs import sum_pairs

__all__ = [
    "Variogram",
    "VariogramChoice",
    "choose_variogram",
    "empirical_variogram",
    "fit_model",
    "fit_variogram",
]

# The power of distance that divides a bin's pair count: gstat's default, and geoR's.
_WEIGHTS = {"pairs/distance^2": 2, "pairs": 0}
_EQUAL_BINS = 15
_HALVINGS = 16
_LEAST_PAIRS = 30
_LEAST_BINS = 3  # as many as a model has parameters
_NEIGHBORS = 16
# Standard errors by which left-out estimates must agree with the values. Noise passes about once
# in a hundred times.
_LEAST_EVIDENCE = 2.5


class Fit(NamedTuple):
    """A fitted model, its weighted sum of squares, and how it did in cross-validation.

    `rae` and `sre` are the mean and the standard deviation of the reduced errors, ideally 0 and 1.
    `evidence` is the agreement of estimates with values, in standard errors under pure noise.
    """

    variogram: Variogram
    sse: float
    rae: float
    sre: float
    rmse: float
    evidence: float


@dataclass(frozen=True)
class VariogramChoice:
    """The selected variogram, and what it was chosen from."""

    selected: Variogram
    empirical: pd.DataFrame
    fits: tuple[Fit, ...]

    def table(self) -> pd.DataFrame:
        """A row for each fit: its parameters and scores, and whether it is the `selected` one."""
        rows = [
            asdict(fit.variogram) | fit._asdict() | {"selected": fit.variogram is self.selected}
            for fit in self.fits
        ]
        return pd.DataFrame(rows, columns=[*asdict(self.selected), *Fit._fields[1:], "selected"])


def fit_variogram(
    xy: ArrayLike,
    values: ArrayLike,
    model: str | None = None,
    edges: ArrayLike | None = None,
    weights: str = "pairs/distance^2",
) -> Variogram:
    """The variogram that describes the samples best.

    Spherical, exponential and Gaussian models are fitted by weighted least squares. Each then
    kriges samples that are left out in turn, and the one whose reduced errors have a mean (RAE)
    nearest 0 and a standard deviation (SRE) nearest 1 wins. If it predicts those samples no better
    than chance would, the result is a pure nugget. `choose_variogram` returns the details.

    Parameters
    ----------
    xy, values
        As for `krige`.
    model
        Fit this model alone, and return it whatever it predicts.
    edges
        As for `empirical_variogram`.
    weights
        Each bin's weight: "pairs/distance^2", as in gstat, or "pairs", as in geoR.
    """
    return choose_variogram(xy, values, model, edges, weights).selected


def choose_variogram(
    xy: ArrayLike,
    values: ArrayLike,
    model: str | None = None,
    edges: ArrayLike | None = None,
    weights: str = "pairs/distance^2",
) -> VariogramChoice:
    """As `fit_variogram`, keeping the empirical variogram and every fit."""
    merged = Kriger(xy, values, Variogram("nugget"), _NEIGHBORS)
    tree, numbers, count = merged.tree, merged.values, len(merged.values)
    empirical = _empirical(tree, numbers, edges, int(np.clip(100 * count, 500_000, 20_000_000)))
    is_constant = np.ptp(numbers) == 0
    nugget = Variogram("nugget", 0.0 if is_constant else numbers.var(ddof=1))
    names = MODELS[:NUGGET] if model is None else (model_name(model),)
    if is_constant or (model is None and len(empirical) < _LEAST_BINS):
        return VariogramChoice(nugget, empirical, ())

    # Tree order spreads the samples that are left out evenly over the area.
    left_out = np.linspace(0, count - 1, min(count, max(1000, count // 20), 20_000)).astype(int)
    places = tree.axes.take(left_out, axis=1)
    neighbors = nearest(tree, places, min(_NEIGHBORS, count - 1), left_out)
    fits = []
    for name in names:
        variogram, sse = fit_model(empirical, name, weights)
        scaled = Model.of(variogram, numbers, mean=None)
        estimate, variance = krige_locally(tree.axes, numbers, scaled, places, neighbors)
        scores = _scores(numbers, numbers[left_out], estimate, variance * variogram.sill)
        fits.append(Fit(variogram, sse, *scores))
    best = min(fits, key=lambda fit: abs(fit.rae) + abs(fit.sre - 1))
    is_structured = best.evidence > _LEAST_EVIDENCE and not best.variogram.is_pure_nugget
    selected = best.variogram if model or is_structured else nugget
    return VariogramChoice(selected, empirical, tuple(fits))


def empirical_variogram(
    xy: ArrayLike, values: ArrayLike, edges: ArrayLike | None = None, max_pairs: int = 50_000_000
) -> pd.DataFrame:
    """Half the mean squared difference between values, by distance.

    Parameters
    ----------
    xy, values
        As for `krige`.
    edges
        Limits of the bins; a pair belongs to lower < distance <= upper. By default, 15 equal bins
        reach a third of the way across the samples, and the first is halved again and again while
        it has pairs to spare, so that a short range shows in a large area.
    max_pairs
        Beyond this many pairs (10,000 points by default), a sample of this size is used, and
        `pairs` is an estimate.

    Returns
    -------
    DataFrame
        `lower`, `upper`, `pairs`, their mean `distance` and `semivariance`, for bins with pairs.
    """
    positions, numbers, _ = as_samples(xy, values)
    tree = PointTree.of(positions)
    return _empirical(tree, numbers[tree.rows], edges, as_count(max_pairs, "max_pairs", 1, 10**12))


def fit_model(
    empirical: pd.DataFrame, model: str, weights: str = "pairs/distance^2"
) -> tuple[Variogram, float]:
    """Fit one model to an empirical variogram. Returns it and its weighted sum of squares.

    At a given range the best sills follow directly, so only the range is searched, on ever finer
    grids. No starting values are needed.
    """
    if weights not in _WEIGHTS:
        raise CanopyscaleError(f"Unknown weights {weights!r}. {suggest(str(weights), _WEIGHTS)}")
    if empirical.empty:
        raise CanopyscaleError("No pair of samples falls in any bin. Add samples or widen `edges`.")
    code = MODELS.index(model_name(model))
    distance, semivariance = empirical["distance"].to_numpy(), empirical["semivariance"].to_numpy()
    weight = empirical["pairs"].to_numpy() / distance ** _WEIGHTS[weights]
    low, high = np.log(distance.min() / 2), np.log(distance.max() * 10)
    for steps in (128, 96, 96, 32):
        log_ranges = np.linspace(low, high, steps)
        shapes = 1 - correlation(code, distance / np.exp(log_ranges)[:, None])
        nuggets, partial_sills, sums = _best_sills(shapes, semivariance, weight)
        best = int(sums.argmin())
        low, high = log_ranges[max(best - 1, 0)], log_ranges[min(best + 1, steps - 1)]
    fitted = Variogram(model, nuggets[best], partial_sills[best], np.exp(log_ranges[best]))
    return fitted, float(sums[best])


def _best_sills(
    shapes: np.ndarray, semivariance: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each row of shapes: the least squares nugget and partial sill, both >= 0, and the sum."""
    share = weight / weight.sum()
    level, mean_shape = semivariance @ share, shapes @ share
    centred = shapes - mean_shape[:, None]
    spread = centred**2 @ share
    slope = np.where(spread > 1e-12, centred @ (share * semivariance) / (spread + 1e-300), 0.0)
    partial_sill = np.maximum(slope, 0.0)
    nugget = level - partial_sill * mean_shape
    through_origin = shapes @ (share * semivariance) / (shapes**2 @ share)
    partial_sill, nugget = np.where(nugget < 0, through_origin, partial_sill), np.maximum(nugget, 0)
    misfit = nugget[:, None] + partial_sill[:, None] * shapes - semivariance
    return nugget, partial_sill, misfit**2 @ weight


def _scores(
    values: np.ndarray, observed: np.ndarray, estimate: np.ndarray, variance: np.ndarray
) -> list[float]:
    """RAE, SRE, RMSE and evidence, for those of all `values` that were left out."""
    mean, spread = values.mean(), values.var()
    reduced = (observed - estimate) / np.sqrt(np.maximum(variance, 1e-12 * spread))
    # Leaving a value out lowers the others' mean, hence the second term. Two left-out neighbours
    # predict each other, which counts their product twice.
    count, tested = len(values), len(observed)
    agreement = (observed - mean) @ (estimate - mean) + tested * spread / (count - 1)
    chance = (1 + tested / count) * spread * (np.sum((estimate - mean) ** 2) + 1e-12 * spread)
    rmse = np.sqrt(np.mean((estimate - observed) ** 2))
    scores = reduced.mean(), reduced.std(ddof=1), rmse, agreement / np.sqrt(chance)
    return [float(score) for score in scores]


def _empirical(
    tree: PointTree, values: np.ndarray, edges: ArrayLike | None, max_pairs: int
) -> pd.DataFrame:
    if edges is None:
        limits, sums = _default_bins(tree, values, max_pairs)
    else:
        limits = as_edges(edges)
        sums = sum_pairs(tree.axes, values, limits, max_pairs)
    filled = sums[:, 0] > 0
    used, pairs, distances, squares = sums[filled].T
    return pd.DataFrame(
        {
            "lower": limits[:-1][filled],
            "upper": limits[1:][filled],
            "pairs": pairs.round().astype(np.int64),
            "distance": distances / used,
            "semivariance": squares / used,
        }
    )


def _default_bins(
    tree: PointTree, values: np.ndarray, max_pairs: int
) -> tuple[np.ndarray, np.ndarray]:
    """Edges and sums of fine bins, joined until each has enough pairs to be worth fitting."""
    width = np.linalg.norm(tree.boxes[1, 1] - tree.boxes[1, 0]) / 3 / _EQUAL_BINS
    steps = np.concatenate([[0], 2.0 ** np.arange(-_HALVINGS, 0), np.arange(1, _EQUAL_BINS + 1)])
    sums = sum_pairs(tree.axes, values, width * steps, max_pairs)
    running = np.concatenate([np.zeros((1, 4)), sums.cumsum(axis=0)])
    # The closest bin weighs most in a fit, so it must not rest on a few of many samples.
    enough = max(1, min(max(_LEAST_PAIRS, min(len(values) / 4, 1000)), running[-1, 0] / 8))
    kept = [0]
    for edge in range(1, len(steps)):
        if running[edge, 0] - running[kept[-1], 0] >= enough:
            kept.append(edge)
    return width * steps[kept], np.diff(running[kept], axis=0)
