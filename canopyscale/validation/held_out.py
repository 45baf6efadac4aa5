"""Held-out predictions, and what is decided from them: the choice of model and its intervals."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from canopyscale.spatial.splitters import block_numbers, nearest_distance
from canopyscale.spatial.thinning import spaced_rows
from canopyscale.validation.candidate import Candidate
from canopyscale.validation.dataset import Dataset
from canopyscale.validation.intervals import MOST_ROWS, Intervals
from canopyscale.validation.splits import Fold

# A candidate this close to the best RMSE has tied with it.
TIE = 0.005
_BLOCKS = 30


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
        """The first of `candidates`, which run from simple to complex, to tie with the best.

        Kriging stays in the running only if it clearly beats the same model's simpler options.
        Far from the samples it is a gamble, which a few lucky places can make look good.
        """
        rows = self.rows
        if len(candidates) == 1 or rows.sum() < 2:
            return candidates[0]
        observed, places = dataset.observed[rows], np.arange(rows.sum())
        if dataset.positions is not None:
            places = block_numbers(dataset.positions[rows], _BLOCKS)
        squares: dict[Candidate, np.ndarray] = {}
        for candidate in candidates:
            own = np.bincount(places, (self.predicted[candidate][rows] - observed) ** 2)
            simpler = (squares[other] for other in squares if other[:2] == candidate[:2])
            if all(_is_clear(other - own, np.bincount(places)) for other in simpler):
                squares[candidate] = own
        rmse = np.sqrt(np.sum(list(squares.values()), axis=1) / len(observed))
        rmse, rounding = np.nan_to_num(rmse, nan=np.inf), 1e-6 * np.abs(observed).max()
        return list(squares)[int(np.argmax(rmse <= rmse.min() * (1 + TIE) + rounding))]

    def intervals(self, candidate: Candidate, dataset: Dataset, level: float) -> Intervals | None:
        """The candidate's intervals, if it has enough predictions here to calibrate them."""
        if candidate not in self.predicted:
            return None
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


def _is_clear(gains: np.ndarray, counts: np.ndarray) -> bool:
    """Whether the blocks' gains add up to more than their standard error."""
    deviations = gains - counts * gains.sum() / counts.sum()
    return gains.sum() > np.sqrt(np.sum(deviations**2))
