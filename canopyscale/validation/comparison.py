"""Nested cross-validation of every candidate.

Each outer fold is predicted by models that were tuned, fitted and kriged on its training rows.
Predictions on inner folds of those same rows choose the fold's "auto" candidate and calibrate its
intervals, so no held-out response has a say in its own prediction. Inside a random fold,
out-of-bag predictions stand in for inner folds, at no further cost.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from canopyscale.core.seeds import derive_seed
from canopyscale.models.recipe import Recipe
from canopyscale.models.residual_kriging import METHODS
from canopyscale.spatial.thinning import spaced_rows
from canopyscale.validation.candidate import Candidate
from canopyscale.validation.dataset import Dataset
from canopyscale.validation.held_out import HeldOut
from canopyscale.validation.importance import MEASURED_ROWS, importance_method
from canopyscale.validation.jobs import Agenda, Job, Model, run_tasks, search_fold
from canopyscale.validation.scores import score
from canopyscale.validation.splits import Fold, Split

AUTO = "auto"


@dataclass(frozen=True)
class Contest:
    """What is compared: `models`, of whose candidates `eligible` can be chosen, and `baselines`."""

    models: tuple[Model, ...]
    eligible: tuple[Candidate, ...]
    baselines: tuple[Model, ...]

    @classmethod
    def of(
        cls, recipes: Sequence[tuple[str, Recipe]], kriging: str, dataset: Dataset, baselines: bool
    ) -> "Contest":
        """From (imagery, recipe) pairs, the simplest first. "none" is always scored too."""
        allowed: tuple[str, ...] = (kriging,)
        if kriging == AUTO:
            allowed = ("none",) if dataset.positions is None else METHODS
        elif kriging != "none":
            dataset.require_positions(f'kriging = "{kriging}"')
        methods = tuple(dict.fromkeys(("none", *allowed)))
        models = tuple(Model(imagery, recipe, methods) for imagery, recipe in recipes)
        eligible = tuple(
            Candidate(imagery, recipe.name, method)
            for method in allowed
            for imagery, recipe in recipes
        )
        plain = ("none", "ordinary") if len(methods) > 1 else ("none",)
        mean = Model(recipes[0][0], Recipe.of_mean(), plain)
        return cls(models, eligible, (mean,) if baselines else ())

    @property
    def auto(self) -> Candidate | None:
        """The name of the row that chooses inside each fold, if there is a choice to make."""
        if len(self.eligible) == 1:
            return None
        imagery, _, kriging = (
            values[0] if len(set(values)) == 1 else AUTO
            for values in zip(*self.eligible, strict=True)
        )
        return Candidate(imagery, AUTO, kriging)


@dataclass(frozen=True)
class Comparison:
    """The outcome.

    Attributes
    ----------
    held_out
        By split, the chosen one first.
    calibration
        The chosen split's predictions, with inner ones for rows that it never holds out.
    choices
        The "auto" candidate of each fold of the chosen split.
    outer_jobs, final_jobs
        Each model's fits on the chosen split's folds, and on all rows.
    """

    contest: Contest
    splits: Sequence[Split]
    held_out: dict[str, HeldOut]
    calibration: HeldOut
    selected: Candidate
    choices: list[Candidate]
    outer_jobs: dict[Model, list[Job]]
    final_jobs: dict[Model, Job]

    def scores(self, dataset: Dataset, target: str) -> pd.DataFrame:
        """The rows of scores.csv. The chosen split's row comes before the random one."""
        rows, chosen = [], next(iter(self.held_out))
        for candidate in self.held_out[chosen].predicted:
            for split, held_out in self.held_out.items():
                observed = dataset.observed[held_out.rows]
                predicted = held_out.predicted[candidate][held_out.rows]
                half_width = held_out.half_width[candidate][held_out.rows]
                rows.append(
                    {
                        "imagery": candidate.imagery,
                        "target": target,
                        "model": candidate.model,
                        "kriging": candidate.kriging,
                        "split": split,
                        **score(observed, predicted),
                        "coverage": coverage(predicted - observed, half_width),
                        "selected": candidate == self.selected,
                    }
                )
        return pd.DataFrame(rows)


def coverage(errors: np.ndarray, half_width: np.ndarray) -> float:
    """The share of errors inside their intervals, of those that have one."""
    known = np.isfinite(half_width)
    return float(np.mean(np.abs(errors[known]) <= half_width[known])) if known.any() else np.nan


@dataclass
class _OuterFold:
    """A fold's jobs by model. `inner` is None where out-of-bag predictions stand in for it."""

    fold: Fold
    inner: list[Fold] | None
    jobs: dict[Model, Job] = field(default_factory=dict)
    inner_jobs: dict[Model, list[Job]] = field(default_factory=dict)


def compare(
    dataset: Dataset,
    contest: Contest,
    splits: Sequence[Split],
    level: float | None,
    seed: int,
    importance: str | None = None,
) -> Comparison:
    """Score every candidate on every split, and select one by the first.

    With an `importance` setting, the fits also gather what a report shows.
    """
    is_nested = bool(level or contest.auto)
    plans = {split.name: _plan(split, dataset, is_nested, seed) for split in splits}
    chosen = plans[splits[0].name]
    everyone = _OuterFold(Fold(np.ones(len(dataset), bool), np.zeros(len(dataset), bool)), [])
    outers = [outer for plan in plans.values() for outer in plan]
    agenda = _schedule([*outers, everyone] if importance else outers, dataset, contest, seed)
    if importance:
        _ask_for_report(chosen, everyone, dataset, contest, importance)
    agenda.run(dataset, seed)

    held_out = {split.name: HeldOut.of(split.folds, dataset) for split in splits}
    calibration, choices = HeldOut.of(splits[0].folds, dataset), []
    for name, plan in plans.items():
        for outer in plan:
            inner = _inner_predictions(outer, dataset, contest)
            choice = _record(outer, inner, held_out[name], dataset, contest, level)
            if plan is chosen:
                choices.append(choice)
                _extend(calibration, outer, inner, contest)
    selected = held_out[splits[0].name].best(contest.eligible, dataset)
    outer_jobs = {model: [outer.jobs[model] for outer in chosen] for model in chosen[0].jobs}
    return Comparison(
        contest, splits, held_out, calibration, selected, choices, outer_jobs, everyone.jobs
    )


def _plan(split: Split, dataset: Dataset, is_nested: bool, seed: int) -> list[_OuterFold]:
    if not is_nested or split.name == "random":
        return [_OuterFold(fold, None if is_nested else []) for fold in split.folds]
    return [
        _OuterFold(fold, split.inner_folds(index, dataset.positions, derive_seed(seed, "inner")))
        for index, fold in enumerate(split.folds)
    ]


def _schedule(outers: list[_OuterFold], dataset: Dataset, contest: Contest, seed: int) -> Agenda:
    """Search settings on each fold's training rows, then list the fits, inner ones included."""
    searches = [(model, outer) for model in contest.models if model.recipe.grid for outer in outers]
    tasks = [(model, outer.fold.train) for model, outer in searches]
    found = run_tasks(search_fold, tasks, dataset, seed)
    searched = {
        (model, id(outer)): best for (model, outer), best in zip(searches, found, strict=True)
    }
    agenda = Agenda()
    for outer in outers:
        for model in contest.baselines:
            outer.jobs[model] = agenda.add(model, {}, outer.fold.train, outer.fold.test)
        for model in contest.models:
            settings = searched.get((model, id(outer)), {})
            outer.jobs[model] = agenda.add(model, settings, outer.fold.train, outer.fold.test)
            outer.jobs[model].wants_unseen |= outer.inner is None
            outer.inner_jobs[model] = [
                agenda.add(model, settings, fold.train, fold.test) for fold in outer.inner or ()
            ]
    return agenda


def _ask_for_report(
    chosen: list[_OuterFold], everyone: _OuterFold, dataset: Dataset, contest: Contest, setting: str
) -> None:
    for model in contest.models:
        everyone.jobs[model].wants_description = True
        method = importance_method(setting, *dataset.features[model.imagery].shape)
        for outer in chosen:
            outer.jobs[model].wants_training_scores = True
            if method != "none":
                measured = spaced_rows(outer.fold.test, max(1, MEASURED_ROWS // len(chosen)))
                outer.jobs[model].importance = method, measured


def _candidates(model: Model) -> list[Candidate]:
    return [Candidate(model.imagery, model.recipe.name, method) for method in model.methods]


def _inner_predictions(outer: _OuterFold, dataset: Dataset, contest: Contest) -> HeldOut:
    """Each candidate's predictions of the fold's training rows, made without those rows."""
    inner, train = HeldOut.of(outer.inner or (), dataset), outer.fold.train
    if outer.inner is None and train.sum() > 1:
        inner.fold[train] = np.arange(train.sum()) % 4
        if dataset.positions is not None:
            positions = dataset.positions[train]
            inner.distance[train] = KDTree(positions).query(positions, k=2)[0][:, 1]
    for model in contest.models:
        for candidate in _candidates(model):
            if outer.inner is None:
                inner.put(candidate, train, outer.jobs[model].answers.unseen[candidate.kriging])
            for fold, job in zip(outer.inner or (), outer.inner_jobs[model], strict=True):
                inner.put(candidate, fold.test, job.predicted(candidate.kriging, fold.test))
    return inner


def _record(
    outer: _OuterFold,
    inner: HeldOut,
    held_out: HeldOut,
    dataset: Dataset,
    contest: Contest,
    level: float | None,
) -> Candidate:
    """Enter a fold's predictions and intervals in `held_out`. Returns its "auto" choice."""
    test = outer.fold.test
    for model, job in outer.jobs.items():
        for candidate in _candidates(model):
            predicted = job.predicted(candidate.kriging, test)
            half_width = np.full(len(predicted), np.nan)
            if level and (intervals := inner.intervals(candidate, dataset, level)):
                features = dataset.numbers(model.imagery, test)
                half_width = intervals.half_width(predicted, held_out.distance[test], features)
            held_out.put(candidate, test, predicted, half_width)
    choice = inner.best(contest.eligible, dataset)
    if contest.auto:
        chosen = held_out.predicted[choice][test], held_out.half_width[choice][test]
        held_out.put(contest.auto, test, *chosen)
    return choice


def _extend(calibration: HeldOut, outer: _OuterFold, inner: HeldOut, contest: Contest) -> None:
    """Add a fold's predictions, and its inner ones for rows that no fold holds out."""
    spare = inner.rows & ~calibration.rows
    calibration.fold[spare] = calibration.fold.max() + 1 + inner.fold[spare]
    calibration.distance[spare] = inner.distance[spare]
    for model in contest.models:
        for candidate in _candidates(model):
            test = outer.fold.test
            calibration.put(candidate, test, outer.jobs[model].predicted(candidate.kriging, test))
            if spare.any():
                calibration.put(candidate, spare, inner.predicted[candidate][spare])
