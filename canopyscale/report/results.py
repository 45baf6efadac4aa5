"""Reading a finished study from its output folder."""

import os
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from canopyscale.core.errors import CanopyscaleError, suggest
from canopyscale.core.files import redact
from canopyscale.core.folder import Folder
from canopyscale.report.facts import Facts, Map
from canopyscale.validation.stage import read_summary, validation_path

FACTS = "report/facts.json"
CANDIDATE = ["imagery", "model", "kriging"]


@dataclass(frozen=True)
class Results:
    """The stored tables of a study, and the facts that say which of them there are."""

    output: Folder
    facts: Facts

    @staticmethod
    def open(output: "Output") -> "Results":
        if isinstance(output, Results):
            return output
        folder = output if isinstance(output, Folder) else Folder(os.fspath(output))
        if not folder.exists(FACTS):
            raise CanopyscaleError(
                f"{redact(folder.root)} holds no finished study. Give a study's `output` folder, "
                "and run the study to its end first."
            )
        return Results(folder, Facts.from_json(folder.read_bytes(FACTS)))

    @property
    def targets(self) -> tuple[str, ...]:
        """Those that were validated, or else the one that a saved model mapped."""
        if self.facts.reference:
            return self.facts.reference.targets
        return tuple(each.target for each in self.facts.maps)

    @property
    def is_plot_study(self) -> bool:
        return self.facts.reference is not None and self.facts.reference.kind == "plots"

    def target(self, name: str | None = None) -> "Target":
        """The named target, or the first."""
        if not self.targets:
            raise CanopyscaleError("The study has neither a reference nor a saved model.")
        if name is not None and name not in self.targets:
            raise CanopyscaleError(
                f"The study has no target {name!r}. {suggest(name, self.targets)}"
            )
        return Target(self, self.targets[0] if name is None else name)

    def imagery(self, name: str) -> str:
        """The name, if the study's samples have such an imagery."""
        known = self.facts.reference.samples_paths if self.facts.reference else {}
        if name not in known:
            raise CanopyscaleError(f"The study has no imagery {name!r}. {suggest(name, known)}")
        return name

    @cached_property
    def experiment(self) -> dict[str, Any]:
        """The experiment's summary."""
        self.require_experiment()
        return self.output.read_json("experiment/summary.json")

    def require_experiment(self) -> None:
        if not self.facts.has_experiment:
            raise CanopyscaleError("The study has no experiment. Add an [experiment] table.")

    def table(self, name: str, **equal_to: Any) -> pd.DataFrame:
        """The rows of a Parquet table whose columns have the given values."""
        filters = [(column, "=", value) for column, value in equal_to.items()]
        return self.output.read_table(f"{name}.parquet", filters=filters or None)


Output = str | os.PathLike[str] | Folder | Results


@dataclass(frozen=True)
class Target:
    """One response variable's validation and maps."""

    results: Results
    name: str

    @property
    def unit(self) -> str:
        return self.results.facts.units.get(self.name, "")

    @property
    def label(self) -> str:
        return self.with_unit(self.name)

    def with_unit(self, quantity: str) -> str:
        return f"{quantity} ({self.unit})" if self.unit else quantity

    @cached_property
    def summary(self) -> dict[str, Any]:
        if self.results.facts.reference is None:
            raise CanopyscaleError("The study applies a saved model, so it validated nothing.")
        return read_summary(self.results.output, self.name)

    @property
    def selected(self) -> dict[str, str]:
        return {key: self.summary[key] for key in CANDIDATE}

    @property
    def headline(self) -> dict[str, str]:
        """The candidate whose scores to quote."""
        return dict(zip(CANDIDATE, self.summary["headline"], strict=True))

    @property
    def splits(self) -> list[str]:
        """The chosen split, then the random one if that is another."""
        return list(dict.fromkeys([self.summary["split"], "random"]))

    @cached_property
    def scores(self) -> pd.DataFrame:
        return self.table("scores")

    def headline_scores(self, split: str | None = None) -> pd.Series:
        return rows_with(self.scores, **self.headline, split=split or self.splits[0]).iloc[0]

    @property
    def maps(self) -> list[Map]:
        """The selected candidate's first."""
        own = (each for each in self.results.facts.maps if each.target == self.name)
        return sorted(own, key=lambda each: not each.selected)

    def path(self, table: str) -> str:
        return f"{validation_path(self.name)}/{table}"

    def has(self, table: str) -> bool:
        return self.results.output.exists(f"{self.path(table)}.parquet")

    def table(self, name: str, **equal_to: Any) -> pd.DataFrame:
        if not self.has(name):
            raise CanopyscaleError(f"The table {name!r} does not apply to {self.name!r} here.")
        return self.results.table(self.path(name), **equal_to)


def rows_with(table: pd.DataFrame, **equal_to: Any) -> pd.DataFrame:
    for column, value in equal_to.items():
        table = table[table[column] == value]
    return table
