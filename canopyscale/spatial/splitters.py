"""scikit-learn splitters that keep neighbouring samples out of each other's folds.

Positions are (n, 2) projected or (n, 3) Earth-centred metres. They go to the constructor, so the
splitters work in `cross_val_score` and `GridSearchCV` with any features. Groups, given folds and
random folds need nothing beyond scikit-learn's `GroupKFold`, `PredefinedSplit` and `KFold`.
"""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree
from scipy.special import stdtr
from sklearn.model_selection import BaseCrossValidator

from canopyscale.core.errors import CanopyscaleError
from canopyscale.spatial.thinning import on_plane

_BLOCKS_PER_FOLD = 10


class PositionKFold(BaseCrossValidator):
    """The base of splitters that give each position one fold."""

    positions: ArrayLike
    n_splits: int

    @abstractmethod
    def folds(self) -> np.ndarray:
        """Each sample's fold, from 0 to `n_splits` - 1."""

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.n_splits

    def _iter_test_masks(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[np.ndarray]:
        folds = self.folds()
        if len(folds) != len(X):
            raise CanopyscaleError(
                f"The splitter has {len(folds)} positions, but there are {len(X)} samples. "
                "Give one position for each sample."
            )
        return (folds == fold for fold in range(self.n_splits))


class BlockKFold(PositionKFold):
    """Square blocks, dealt at random into folds of similar size.

    Parameters
    ----------
    block_size
        A block's side in metres. By default, about ten occupied blocks go to each fold.
    """

    def __init__(
        self,
        positions: ArrayLike,
        n_splits: int = 5,
        block_size: float | None = None,
        random_state: int = 0,
    ) -> None:
        self.positions = positions
        self.n_splits = n_splits
        self.block_size = block_size
        self.random_state = random_state

    def folds(self) -> np.ndarray:
        xy = on_plane(np.asarray(self.positions, float))
        size = self.block_size or _block_size(xy, _BLOCKS_PER_FOLD * self.n_splits)
        blocks = _blocks(xy, size)
        if blocks.max() + 1 < self.n_splits:
            raise CanopyscaleError(
                f"The samples lie in {blocks.max() + 1} block(s) of {size:g} m, too few for "
                f"{self.n_splits} folds. Lower block_size or folds."
            )
        counts = np.bincount(blocks)
        order = np.random.default_rng(self.random_state).permutation(len(counts))
        return deal(counts, order, self.n_splits)[blocks]


def deal(counts: np.ndarray, order: np.ndarray, folds: int) -> np.ndarray:
    """The fold of each cluster, when they go in `order` to whichever fold has fewest samples."""
    sizes, fold_of = [0] * folds, np.empty(len(counts), int)
    for cluster in order:
        fold_of[cluster] = fold = sizes.index(min(sizes))
        sizes[fold] += counts[cluster]
    return fold_of


def block_numbers(positions: np.ndarray, count: int) -> np.ndarray:
    """Each position's block, when the blocks are sized so that about `count` are occupied."""
    xy = on_plane(positions)
    return _blocks(xy, _block_size(xy, count))


def _blocks(xy: np.ndarray, size: float) -> np.ndarray:
    column, row = np.floor((xy - xy.min(axis=0)) / size).T
    return np.unique(column + row * (column.max() + 1), return_inverse=True)[1]


def _block_size(xy: np.ndarray, wanted: int) -> float:
    wanted = min(wanted, max(len(xy) // 2, wanted // _BLOCKS_PER_FOLD))
    size = float(np.ptp(xy, axis=0).max()) or 1.0
    for _ in range(100):
        if _blocks(xy, size).max() + 1 >= wanted:
            break
        size *= 0.85
    return size


class BufferedSplit(BaseCrossValidator):
    """Another splitter's folds, less the training samples within `buffer` metres of a test one."""

    def __init__(self, splitter: Any, positions: ArrayLike, buffer: float) -> None:
        self.splitter = splitter
        self.positions = positions
        self.buffer = buffer

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.splitter.get_n_splits(X, y, groups)

    def split(
        self, X: Any, y: Any = None, groups: Any = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        positions = np.asarray(self.positions, float)
        for train, test in self.splitter.split(X, y, groups):
            kept = train[nearest_distance(positions[test], positions[train]) >= self.buffer]
            if not len(kept):
                raise CanopyscaleError(
                    f"buffer = {self.buffer:g} m leaves a fold with no training samples. Lower "
                    "it, or use larger blocks."
                )
            yield kept, test


class SystematicSplit(BaseCrossValidator):
    """One split that holds out the third, sixth and ninth of every ten samples."""

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return 1

    def _iter_test_masks(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[np.ndarray]:
        yield np.isin(np.arange(len(X)) % 10, (2, 5, 8))


@dataclass(frozen=True)
class MeanTest:
    """Student's two-sided t test, with pooled variance, of whether two sets share a mean."""

    mean_a: float
    mean_b: float
    std_error: float
    t: float
    df: int
    p_value: float


def compare_means(a: ArrayLike, b: ArrayLike) -> MeanTest:
    """Test whether a split's two sets are alike; `t` has the sign of mean `a` minus mean `b`."""
    a, b = np.asarray(a, float), np.asarray(b, float)
    df = len(a) + len(b) - 2
    with np.errstate(divide="ignore", invalid="ignore"):
        pooled = (a.var() * len(a) + b.var() * len(b)) / df
        std_error = np.sqrt(pooled * (1 / len(a) + 1 / len(b)))
        t = (a.mean() - b.mean()) / std_error
    return MeanTest(a.mean(), b.mean(), std_error, t, df, 2 * stdtr(df, -abs(t)))


def nearest_distance(samples: np.ndarray, places: np.ndarray) -> np.ndarray:
    """The distance from each of `places` to the nearest of `samples`."""
    return KDTree(samples, balanced_tree=False).query(places)[0]
