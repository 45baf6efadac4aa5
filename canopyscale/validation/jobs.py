"""The tasks of a comparison: each fits one model once, and answers every question put to it."""

import warnings
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning

from canopyscale.core.fingerprint import fingerprint
from canopyscale.core.seeds import derive_seed
from canopyscale.core.units import resumable_map
from canopyscale.models.recipe import Recipe
from canopyscale.spatial.thinning import spaced_rows
from canopyscale.validation.dataset import Dataset
from canopyscale.validation.fitting import Fit
from canopyscale.validation.importance import errors_without_features
from canopyscale.validation.scores import score

_TRAINING_ROWS_SCORED = 2000


@dataclass(frozen=True, eq=False)
class Model:
    """A recipe on one imagery, with the kriging methods to score."""

    imagery: str
    recipe: Recipe
    methods: tuple[str, ...]


@dataclass
class Answers:
    """What a job found. Predictions are by kriging method, and only for the rows asked about."""

    predicted: dict[str, np.ndarray] = field(default_factory=dict)
    unseen: dict[str, np.ndarray] = field(default_factory=dict)
    training_scores: dict[str, dict[str, float]] = field(default_factory=dict)
    errors_without: np.ndarray | None = None
    description: dict[str, pd.DataFrame] = field(default_factory=dict)

    def to_record(self) -> dict[str, Any]:
        tables = {name: table.to_dict("list") for name, table in self.description.items()}
        return vars(self) | {"description": tables}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        """Gives the same, whether or not the record has been through JSON."""
        predicted, unseen = (
            {method: np.asarray(values, float) for method, values in record[name].items()}
            for name in ("predicted", "unseen")
        )
        errors = record["errors_without"]
        return cls(
            predicted,
            unseen,
            record["training_scores"],
            None if errors is None else np.asarray(errors, float),
            {name: pd.DataFrame(table) for name, table in record["description"].items()},
        )


@dataclass(eq=False)
class Job:
    """One fit, and the questions for it. `importance` is a method and the rows to measure it on."""

    model: Model
    settings: dict[str, Any]
    train: np.ndarray
    test: np.ndarray
    wants_unseen: bool = False
    wants_training_scores: bool = False
    wants_description: bool = False
    importance: tuple[str, np.ndarray] | None = None
    answers: Answers = field(default_factory=Answers)

    def predicted(self, method: str, rows: np.ndarray) -> np.ndarray:
        return self.answers.predicted[method][rows[self.test]]


class Agenda:
    """The fits that a comparison needs. One that is asked for twice is made once."""

    def __init__(self) -> None:
        self._jobs: dict[tuple[Model, str], Job] = {}

    def add(
        self, model: Model, settings: dict[str, Any], train: np.ndarray, test: np.ndarray
    ) -> Job:
        key = model, fingerprint(settings, train)
        job = self._jobs.setdefault(key, Job(model, settings, train, test))
        job.test = job.test | test
        return job

    def run(self, dataset: Dataset, seed: int) -> None:
        # Large fits go first, so that small ones fill the gaps at the end.
        jobs = sorted(self._jobs.values(), key=lambda job: -job.train.sum())
        for job, record in zip(jobs, run_tasks(fit_fold, jobs, dataset, seed), strict=True):
            job.answers = Answers.from_record(record)


def run_tasks(function: Any, tasks: list[Any], dataset: Dataset, seed: int) -> list[Any]:
    # Threads share one list of warning filters, and tasks that silence a warning undo each other.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return resumable_map(function, tasks, dataset, seed) if tasks else []


def seed_for(seed: int, recipe: Recipe, train: np.ndarray) -> int:
    return derive_seed(seed, recipe.name, train)


def search_fold(task: tuple[Model, np.ndarray], dataset: Dataset, seed: int) -> dict[str, Any]:
    model, train = task
    rows = dataset.rows(model.imagery)[train]
    return model.recipe.search(rows, seed_for(seed, model.recipe, train))


def fit_fold(job: Job, dataset: Dataset, seed: int) -> dict[str, Any]:
    recipe = job.model.recipe.with_settings(job.settings)
    seed = seed_for(seed, recipe, job.train)
    rows = dataset.rows(job.model.imagery)
    training = rows[job.train]
    fit = Fit.of(recipe, training, job.model.methods, seed, job.wants_unseen)
    answers = Answers()
    if job.test.any():
        test = rows[job.test]
        answers.predicted = fit.predict(test.features, test.positions)
    if job.wants_unseen:
        answers.unseen = fit.predict_unseen()
    if job.wants_training_scores:
        some = rows[spaced_rows(job.train, _TRAINING_ROWS_SCORED)]
        for method, predicted in fit.predict(some.features, some.positions).items():
            answers.training_scores[method] = score(some.observed, predicted)
    if job.importance:
        method, measured = job.importance
        answers.errors_without = errors_without_features(
            method, recipe, fit.estimator, training, rows[measured], seed
        )
    if job.wants_description:
        answers.description = _describe(fit, dataset.names[job.model.imagery])
    return answers.to_record()


def _describe(fit: Fit, names: Any) -> dict[str, pd.DataFrame]:
    tables = {}
    if fit.variograms:
        tables["variograms"] = fit.variograms.empirical
        tables["variogram_fits"] = fit.variograms.table().rename(columns={"model": "shape"})
    if hasattr(linear := fit.estimator, "coefficient_table"):
        tables["coefficients"] = linear.coefficient_table().assign(
            term=["(Intercept)", *np.asarray(names)[linear.support_]],
            r2=linear.r2_,
            adjusted_r2=linear.adjusted_r2_,
            residual_error=linear.residual_error_,
        )
    return tables
