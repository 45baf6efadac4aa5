"""Folds whose distances to their training data match the map's (Linnenbrink et al. 2024)."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from canopyscale.spatial.splitters import PositionKFold, deal, nearest_distance
from canopyscale.spatial.thinning import on_plane, spaced_rows

_CLUSTERINGS = 24
_MOST_CLUSTERS = 4000
_PROBES = 2000
_QUANTILES = np.linspace(0.0025, 0.9975, 200)


class KNNDMFold(PositionKFold):
    """k-fold nearest neighbour distance matching.

    Folds are random unless the samples lie closer to each other than the map lies to them. Then
    the samples are clustered at many scales, each clustering is merged into folds, and the one
    with the least Wasserstein distance between the two distributions of distances wins.

    Parameters
    ----------
    domain
        Evenly spread positions at which the model will predict.
    """

    def __init__(
        self, positions: ArrayLike, domain: ArrayLike, n_splits: int = 5, random_state: int = 0
    ) -> None:
        self.positions = positions
        self.domain = domain
        self.n_splits = n_splits
        self.random_state = random_state

    def folds(self) -> np.ndarray:
        positions, domain = np.asarray(self.positions, float), np.asarray(self.domain, float)
        rng = np.random.default_rng(self.random_state)
        probes = spaced_rows(np.ones(len(positions), bool), _PROBES)
        tree = KDTree(positions)
        wanted = tree.query(domain[spaced_rows(np.ones(len(domain), bool), _PROBES)])[0]
        options = [rng.permutation(len(positions)) % self.n_splits]
        if _is_shorter(tree.query(positions[probes], k=2)[0][:, 1], wanted):
            xy = on_plane(positions)
            most = max(self.n_splits, min(len(xy) // 2, _MOST_CLUSTERS))
            for count in np.geomspace(self.n_splits, most, _CLUSTERINGS).round().astype(int):
                folds = _merge(*_cluster(xy, count, rng), self.n_splits)
                sizes = np.bincount(folds, minlength=self.n_splits)
                if sizes.min() > 0 and sizes.max() <= len(xy) * max(0.5, 1.5 / self.n_splits):
                    options.append(folds)
        return min(options, key=lambda folds: _mismatch(positions, folds, probes, wanted))


def _is_shorter(distances: np.ndarray, others: np.ndarray) -> bool:
    """A one-sided Kolmogorov-Smirnov test at the 5% level."""
    steps = np.sort(distances)
    lead = np.arange(1, len(steps) + 1) / len(steps)
    lead -= np.searchsorted(np.sort(others), steps, side="right") / len(others)
    return lead.max() ** 2 > -np.log(0.05) / 2 * (1 / len(steps) + 1 / len(others))


def _cluster(xy: np.ndarray, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Each point's cluster, and the clusters' centres, after a few steps of k-means."""
    some = xy[rng.permutation(len(xy))[: max(_PROBES, 3 * count)]]
    centres = some[:count]
    for _ in range(4):
        labels = np.unique(KDTree(centres).query(some)[1], return_inverse=True)[1]
        sums = np.column_stack([np.bincount(labels, axis) for axis in some.T])
        centres = sums / np.bincount(labels)[:, None]
    return KDTree(centres).query(xy)[1], centres


def _merge(labels: np.ndarray, centres: np.ndarray, folds: int) -> np.ndarray:
    """Deal the clusters out along their longest axis, so that neighbours land in other folds."""
    centred = centres - centres.mean(axis=0)
    along = centred @ np.linalg.eigh(centred.T @ centred).eigenvectors[:, -1]
    return deal(np.bincount(labels, minlength=len(centres)), np.argsort(along), folds)[labels]


def _mismatch(
    positions: np.ndarray, folds: np.ndarray, probes: np.ndarray, wanted: np.ndarray
) -> float:
    distances = np.concatenate(
        [
            nearest_distance(positions[folds != fold], positions[probes & (folds == fold)])
            for fold in np.unique(folds)
        ]
    )
    return np.abs(np.quantile(distances, _QUANTILES) - np.quantile(wanted, _QUANTILES)).mean()
