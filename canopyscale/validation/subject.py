"""One target of a study: its validation, and the predictors that follow from that."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from canopyscale.core.folder import Folder
from canopyscale.core.seeds import derive_seed
from canopyscale.models.recipe import Recipe
from canopyscale.models.settings import ModelSettings
from canopyscale.validation.applicability import Applicability
from canopyscale.validation.candidate import Candidate
from canopyscale.validation.comparison import Contest, compare
from canopyscale.validation.dataset import Dataset
from canopyscale.validation.fitting import Fit
from canopyscale.validation.held_out import HeldOut
from canopyscale.validation.jobs import seed_for
from canopyscale.validation.notes import notes_on
from canopyscale.validation.predictor import Predictor
from canopyscale.validation.samples import SampleSet
from canopyscale.validation.settings import ValidationSettings
from canopyscale.validation.splits import make_splits
from canopyscale.validation.tables import report_tables, split_test
from canopyscale.validation.zonal_error import ErrorModel


@dataclass(frozen=True)
class Subject:
    """A target's samples with the settings of its models. `domain` holds positions on the map."""

    dataset: Dataset
    samples: SampleSet
    target: str
    model: ModelSettings
    domain: np.ndarray | None
    eigenvectors: int
    seed: int

    @classmethod
    def read(
        cls,
        output: Folder,
        samples: SampleSet,
        target: str,
        model: ModelSettings,
        eigenvectors: int,
        seed: int,
    ) -> Self:
        dataset = Dataset.read(output, samples, target, model.max_samples, seed)
        domain = None
        if samples.domain and dataset.frame:
            places = output.read_table(samples.domain)
            if dataset.frame.epsg and (places["epsg"] != dataset.frame.epsg).any():
                domain = dataset.frame.locate(
                    places["lon"].values, places["lat"].values, "EPSG:4326"
                )
            elif len(places):
                domain = dataset.frame.locate_samples(places)
        dataset = dataset.with_eigenvectors(eigenvectors)
        return cls(dataset, samples, target, model, domain, eigenvectors, seed)

    def validate(
        self, settings: ValidationSettings, level: float | None
    ) -> tuple[dict[str, pd.DataFrame], dict[str, Any]]:
        """The tables and the summary that `validation.stage` describes."""
        dataset = self.dataset
        recipes = [
            (imagery, self._recipe(imagery, kind))
            for kind in self.model.kinds_for(len(dataset))
            for imagery in self.samples.imagery
        ]
        contest = Contest.of(recipes, self.model.kriging, dataset, baselines=True)
        splits = make_splits(dataset, settings, self.domain, self.seed)
        comparison = compare(dataset, contest, splits, level, self.seed, settings.importance)
        tables = report_tables(comparison, dataset, self.target, self.domain)
        searched: dict[str, dict[str, Any]] = {imagery: {} for imagery in self.samples.imagery}
        for model in contest.models:
            searched[model.imagery][model.recipe.name] = comparison.final_jobs[model].settings
        summary = {
            **comparison.selected._asdict(),
            "headline": contest.auto or comparison.selected,
            "split": splits[0].name,
            "folds": len(splits[0].folds),
            "n": len(dataset),
            "available": dataset.available,
            "interval": level,
            "reach": float(comparison.calibration.distance.max()),
            "candidates": list(comparison.calibration.predicted),
            "choices": comparison.choices,
            "settings": searched,
            "t_test": split_test(comparison.held_out[splits[0].name], dataset),
            "eigenvectors": self.eigenvectors,
            "seed": self.seed,
        }
        return tables, {**summary, "notes": notes_on(summary, tables)}

    def predictor(
        self, candidate: Candidate, summary: dict[str, Any], calibration: pd.DataFrame
    ) -> Predictor:
        """The candidate fitted to all rows, and calibrated on its held-out errors."""
        dataset, level = self.dataset, summary["interval"]
        settings = summary["settings"][candidate.imagery][candidate.model]
        recipe = self._recipe(candidate.imagery, candidate.model).with_settings(settings)
        rows = dataset.rows(candidate.imagery)
        seed = seed_for(self.seed, recipe, np.ones(len(dataset), bool))
        fit = Fit.of(recipe, rows, (candidate.kriging,), seed)

        predicted = calibration[candidate.name].to_numpy()
        folds, distances = calibration["fold"].to_numpy(), calibration["distance"].to_numpy()
        held_out = HeldOut(folds, distances, {candidate: predicted})
        intervals = held_out.intervals(candidate, dataset, level) if level else None
        error_model = None
        if intervals and dataset.positions is not None and self.samples.cell_size:
            errors = predicted - dataset.observed
            errors /= intervals.half_width(predicted, distances, rows.features)
            held, seed_of_pairs = held_out.rows, derive_seed(self.seed, "zones")
            error_model = ErrorModel.fit(
                level,
                errors[held],
                dataset.positions[held],
                folds[held],
                self.samples.cell_size,
                seed_of_pairs,
            )
        return Predictor(
            candidate,
            self.target,
            tuple(self.samples.predictors[candidate.imagery]),
            self.samples.definitions.get(candidate.imagery, {}),
            fit,
            dataset.frame,
            dataset.positions,
            summary["reach"],
            Applicability.of(fit.estimator, rows.features, folds, seed),
            intervals,
            error_model,
            dataset.eigenvectors,
        )

    def _recipe(self, imagery: str, kind: str) -> Recipe:
        return Recipe.of_kind(
            kind, getattr(self.model, kind), *self.dataset.features[imagery].shape
        )
