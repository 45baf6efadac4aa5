"""Held-out predictions, and what is decided from them: the choice of model and its intervals."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from canopyscale.spatial.splitters import nearest_distance
from canopyscale.spatial.thinning import spaced_rows
from canopyscale.validation.candidate import Candidate
from canopyscale.validation.dataset import Dataset
from canopyscale.validation.intervals import MOST_ROWS, Intervals
from canopyscale.validation.splits import Fold

# A candidate this close to the best RMSE has tied with it.
TIE = 0.005


@dataclass
class HeldOut:
    """Arrays with an entry for every sample; `fold` is -1 and the rest NaN if it was not held out.

    `distance` is to the nearest sample that trained its model, and 0 without coordinates.
    """

    fold: np.ndarray
    distance: np.ndarray
    predicted: dict[Candidate, np.ndarray] = field(default_factory=dict)
    half_width: dict[Candidate, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(cls, folds: Sequence[Fold], dataset: Dataset) -> Self:
        """With the folds' numbers and distances, and no predictions yet."""
        held_out = cls(np.full(len(dataset), -1), np.zeros(len(dataset)))
        for number, fold in enumerate(folds):
            held_out.fold[fold.test] = number
            if (positions := dataset.positions) is not None:
                distances = nearest_distance(positions[fold.train], positions[fold.test])
                held_out.distance[fold.test] = distances
        return held_out

    @property
    def rows(self) -> np.ndarray:
        return self.fold >= 0

    def put(
        self,
        candidate: Candidate,
        rows: np.ndarray,
        predicted: np.ndarray,
        half_width: np.ndarray | float = np.nan,
    ) -> None:
        for store, values in (self.predicted, predicted), (self.half_width, half_width):
            store.setdefault(candidate, np.full(len(rows), np.nan))[rows] = values

    def best(self, candidates: Sequence[Candidate], dataset: Dataset) -> Candidate:
        """The first of `candidates`, which run from simple to complex, to tie with the best."""
        if not self.rows.any():
            return candidates[0]
        errors = np.array([(self.predicted[each] - dataset.observed) for each in candidates])
        rmse = np.nan_to_num(np.sqrt(np.mean(errors[:, self.rows] ** 2, axis=1)), nan=np.inf)
        rounding = 1e-6 * np.abs(dataset.observed[self.rows]).max()
        return candidates[int(np.argmax(rmse <= rmse.min() * (1 + TIE) + rounding))]

    def intervals(self, candidate: Candidate, dataset: Dataset, level: float) -> Intervals | None:
        rows = spaced_rows(self.rows, MOST_ROWS)
        predicted = self.predicted[candidate][rows]
        return Intervals.calibrate(
            level,
            predicted - dataset.observed[rows],
            self.fold[rows],
            predicted,
            self.distance[rows],
            dataset.numbers(candidate.imagery, rows),
        )
