"""An experiment in an output folder: doing one run on a worker, and summing up all of them."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from canopyscale.core.folder import Folder, safe_name
from canopyscale.core.tasks import parallel_map
from canopyscale.validation.experiment import summaries
from canopyscale.validation.experiment.design import Design, Material, Scenario
from canopyscale.validation.experiment.draws import Draws, drawn_rows
from canopyscale.validation.experiment.runs import fit_run
from canopyscale.validation.experiment.settings import ExperimentSettings
from canopyscale.validation.samples import SampleSet

_RUN_COLUMNS = [*summaries.FACTORS, "run", "n_train", "n_test", *summaries.METRICS]
_RUNS_FOR_AN_INTERVAL = 40  # one run in 40 lies beyond each end

# Runs come product by product, so a worker keeps the last table that it read.
_last_read: dict[tuple[str, ...], Material] = {}


@dataclass(frozen=True)
class Experiment:
    """Holds only locations and settings, so it travels with every task."""

    output: Folder
    predictions: Folder
    samples: SampleSet
    target: str
    settings: ExperimentSettings
    seed: int

    def design(self) -> Design:
        return Design.of(self.settings, self.samples.imagery, self._material())

    def run_name(self, scenario: Scenario, run: int) -> str:
        located = "located" if scenario.coordinates else "plain"
        return f"{safe_name(scenario.imagery)}/{scenario.split}-{located}-{run}"

    def do_run(self, scenario: Scenario, sizes: tuple[float, ...], run: int) -> dict[str, Any]:
        """Store one run's errors at each sample, and return its scores and importances."""
        material = self._material(scenario.imagery)
        result, predicted = fit_run(material, scenario, sizes, self.settings.trees, self.seed, run)
        # Float32 halves the files, and as errors the values lose nothing to a large offset.
        errors = pd.DataFrame({"error": predicted - material.dataset.observed}, dtype=np.float32)
        self.predictions.write_table(f"{self.run_name(scenario, run)}.parquet", errors)
        return result

    def summarise(
        self, results: list[dict[str, Any]]
    ) -> tuple[dict[str, pd.DataFrame], dict[str, Any]]:
        """The tables and the summary, from the runs' results, scenario by scenario."""
        design, material = self.design(), self._material()
        dataset, scores, importances = material.dataset, [], []
        done = itertools.product(design.scenarios, range(self.settings.runs))
        for (scenario, run), result in zip(done, results, strict=True):
            scores += [{**scenario._asdict(), "run": run, **row} for row in result["scores"]]
            importances += [
                (*scenario, *row) for row in zip(*result["importance"].values(), strict=True)
            ]
        runs = pd.DataFrame(scores, columns=_RUN_COLUMNS)
        keys, measures = [*Scenario._fields, "feature"], ["impurity", "permutation"]
        importance = pd.DataFrame(importances, columns=keys + measures)
        places = dataset.places.assign(
            group=material.group_names[material.groups], observed=dataset.observed
        ).reset_index(names="row")
        counts = [(size, *drawn_rows(size, len(dataset))) for size in design.sizes]
        sizes = pd.DataFrame(counts, columns=["size", "n_total", "n_train"])
        cells, examples = zip(
            *parallel_map(self._by_sample, design.scenarios, design.sizes[-1]), strict=True
        )
        tables = {
            "runs": runs,
            "groups": summaries.group_statistics(places["group"], places["observed"]),
            "sizes": sizes.assign(n_test=sizes["n_total"] - sizes["n_train"]),
            "summary": summaries.summary_table(runs),
            "differences": summaries.paired_differences(runs),
            "samples": places,
            "importance": summaries.across_runs(importance, keys, measures),
            "example": pd.concat(examples, ignore_index=True),
            "cells": pd.concat(cells, ignore_index=True),
        }
        return tables, self._summary(design, material, tables)

    def _summary(
        self, design: Design, material: Material, tables: dict[str, pd.DataFrame]
    ) -> dict[str, Any]:
        notes = list(design.notes)
        if self.settings.runs < _RUNS_FOR_AN_INTERVAL:
            notes.append(
                f"With runs = {self.settings.runs}, the intervals across runs are narrower than "
                f"95%, and ties are missed. Use at least {_RUNS_FOR_AN_INTERVAL} to compare levels."
            )
        return {
            "target": self.target,
            "n": len(material.dataset),
            "runs": self.settings.runs,
            "trees": self.settings.trees,
            "sizes": list(design.sizes),
            "grouping": material.grouping,
            "groups": len(material.group_names),
            "optimism": summaries.optimism(
                tables["summary"], tables["differences"], material.grouping
            ),
            "notes": notes,
        }

    def _by_sample(self, scenario: Scenario, size: float) -> tuple[pd.DataFrame, pd.DataFrame]:
        """A scenario's rows of the tables `cells` and `example`."""
        material = self._material(scenario.imagery)
        observed = material.dataset.observed

        def predicted(run: int) -> np.ndarray:
            stored = self.predictions.read_table(f"{self.run_name(scenario, run)}.parquet")
            return observed + stored["error"].to_numpy()

        labels = pd.DataFrame({**scenario._asdict(), "row": material.dataset.places.index})
        spread = summaries.cell_spread(map(predicted, range(self.settings.runs)), observed)
        _, test = Draws(material.groups, self.seed, run=0).split(scenario.split, size)
        example = labels.assign(observed=observed, predicted=predicted(0)).iloc[np.sort(test)]
        return labels.join(spread), example

    def _material(self, imagery: str | None = None) -> Material:
        imagery = imagery or self.samples.imagery[0]
        key = self.output.root, self.samples.fingerprint, self.target, imagery
        if (material := _last_read.get(key)) is None:
            material = Material.read(self.output, self.samples, imagery, self.target)
            _last_read.clear()
            _last_read[key] = material
        return material
