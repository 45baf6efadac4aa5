"""Turning validation settings into folds, and finding the inner folds of each."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupKFold, KFold, PredefinedSplit

from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.seeds import derive_seed
from canopyscale.spatial.splitters import BlockKFold, BufferedSplit, SystematicSplit
from canopyscale.spatial.splitters_knndm import KNNDMFold
from canopyscale.validation.dataset import Dataset
from canopyscale.validation.settings import MOST_FOLDS, ValidationSettings

_INNER_GROUPS = 5


@dataclass(frozen=True, eq=False)
class Fold:
    """Masks over all samples: those to train on, and those to predict."""

    train: np.ndarray
    test: np.ndarray


@dataclass(frozen=True, eq=False)
class Split:
    """Folds that hold each sample out once at most."""

    name: str
    folds: tuple[Fold, ...]

    @classmethod
    def of(cls, name: str, splitter: Any, rows: int, groups: Any = None) -> Self:
        """The folds of any scikit-learn splitter."""
        everyone = np.arange(rows)
        folds = tuple(
            Fold(np.isin(everyone, train), np.isin(everyone, test))
            for train, test in splitter.split(everyone[:, None], groups=groups)
        )
        if np.max(sum(fold.test.astype(int) for fold in folds)) > 1:
            raise CanopyscaleError(
                f"The split {name} holds some samples out more than once, so their predictions "
                "cannot be pooled. Use a splitter whose test sets do not overlap."
            )
        return cls(name, folds)

    def inner_folds(self, index: int, positions: np.ndarray | None, seed: int) -> list[Fold]:
        """Folds of one fold's training rows, at distances like those of its test rows.

        With four folds or more, these are the other folds. The model that leaves out two of them
        then serves both, which halves the fits. No response of fold `index` takes part.
        """
        outer = self.folds[index]
        if len(self.folds) >= 4:
            merged = [self.folds[start::_INNER_GROUPS] for start in range(_INNER_GROUPS)]
            own = _training_of(merged.pop(index % _INNER_GROUPS))
            folds = [
                Fold(own & _training_of(group), own & np.any([f.test for f in group], axis=0))
                for group in merged
                if group
            ]
        else:
            rows, count = outer.train.sum(), _INNER_GROUPS - 1
            labels = np.full(len(outer.train), -1)
            labels[outer.train] = np.random.default_rng(seed).permutation(rows) % count
            if positions is not None and rows >= 2 * count:
                matched = KNNDMFold(positions[outer.train], positions[outer.test], count, seed)
                labels[outer.train] = matched.folds()
            folds = [Fold(outer.train & (labels != i), labels == i) for i in range(count)]
        return [fold for fold in folds if fold.train.any() and fold.test.any()]


def _training_of(folds: tuple[Fold, ...]) -> np.ndarray:
    return np.all([fold.train for fold in folds], axis=0)


def make_splits(
    dataset: Dataset, settings: ValidationSettings, domain: np.ndarray | None, seed: int
) -> list[Split]:
    """The split that the settings ask for, then the random one if that is another.

    `domain` holds positions spread over the map, if there is one.
    """
    count = min(settings.folds if isinstance(settings.folds, int) else 5, len(dataset))
    name = (
        _automatic(dataset, settings, domain, count) if settings.split == "auto" else settings.split
    )
    if name == "random" and not settings.buffer:
        return [random_split(len(dataset), count, seed)]
    splitter, groups = _splitter(name, dataset, settings, domain, count, derive_seed(seed, "folds"))
    if settings.buffer:
        splitter = BufferedSplit(splitter, dataset.require_positions("buffer"), settings.buffer)
    chosen = Split.of("buffered" if name == "random" else name, splitter, len(dataset), groups)
    return [chosen, random_split(len(dataset), count, seed)]


def random_split(rows: int, count: int, seed: int) -> Split:
    splitter = KFold(min(count, rows), shuffle=True, random_state=derive_seed(seed, "folds"))
    return Split.of("random", splitter, rows)


def _automatic(
    dataset: Dataset, settings: ValidationSettings, domain: np.ndarray | None, count: int
) -> str:
    if isinstance(settings.folds, str):
        return "given"
    if settings.block_size:
        return "blocks"
    groups = _codes(dataset, "group")
    if (
        groups.min() >= 0
        and groups.max() + 1 >= count
        and np.bincount(groups).max() <= len(groups) / 2
    ):
        return "groups"
    if dataset.positions is None or len(np.unique(dataset.positions, axis=0)) < 2 * count:
        return "random"
    return "blocks" if domain is None else "knndm"


def _splitter(
    name: str,
    dataset: Dataset,
    settings: ValidationSettings,
    domain: np.ndarray | None,
    count: int,
    seed: int,
) -> tuple[Any, np.ndarray | None]:
    """The scikit-learn splitter of that name, and the groups to call it with."""
    match name:
        case "random":
            return KFold(count, shuffle=True, random_state=seed), None
        case "systematic":
            return SystematicSplit(), None
        case "given":
            return PredefinedSplit(_given_folds(dataset)), None
        case "groups":
            groups = _codes(dataset, "group")
            if groups.min() < 0 or groups.max() < 1:
                raise CanopyscaleError(
                    f'split = "groups" needs a group for every sample, and two groups or more. '
                    f"There are {groups.max() + 1}, and {np.sum(groups < 0)} samples without one. "
                    "Set `group`, or choose another split."
                )
            return GroupKFold(min(count, groups.max() + 1)), groups
    positions = dataset.require_positions(f'split = "{name}"')
    if name == "knndm":
        return KNNDMFold(
            positions, _box_of(positions, seed) if domain is None else domain, count, seed
        ), None
    return BlockKFold(positions, count, settings.block_size, seed), None


def _codes(dataset: Dataset, column: str) -> np.ndarray:
    """A column's values numbered from 0, and -1 where there is none."""
    if column not in dataset.places:
        return np.full(len(dataset), -1)
    return pd.factorize(dataset.places[column], sort=True)[0]


def _given_folds(dataset: Dataset) -> np.ndarray:
    if "fold" not in dataset.places:
        raise CanopyscaleError(
            'split = "given" needs each sample\'s fold. Set `folds` to a raster or a column.'
        )
    folds = np.where(dataset.places["fold"].isin([-1]), -1, _codes(dataset, "fold"))
    count = len(np.unique(folds[folds >= 0]))
    if not count or np.ptp(folds) == 0 or count > MOST_FOLDS:
        raise CanopyscaleError(
            f"The given folds put the samples in {count} fold(s). Use 2 to {MOST_FOLDS}, or one "
            "that leaves some samples without a fold, to train on."
        )
    return folds


def _box_of(positions: np.ndarray, seed: int) -> np.ndarray:
    """Without a map, the samples' bounding box stands in for it."""
    centre = positions.mean(axis=0)
    axes = np.eye(2)
    if positions.shape[1] == 3:
        axes = np.linalg.svd(positions - centre, full_matrices=False).Vh[:2]
    xy = (positions - centre) @ axes.T
    return centre + np.random.default_rng(seed).uniform(xy.min(0), xy.max(0), (2000, 2)) @ axes
