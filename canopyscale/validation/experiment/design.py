"""The experiment as the samples allow it: its groups, its levels and the inputs of each forest."""

import itertools
import sys
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.folder import Folder
from canopyscale.spatial.thinning import on_plane
from canopyscale.validation.dataset import Dataset
from canopyscale.validation.experiment.draws import LEAST_DRAWN, PARTS, drawn_rows, spatial_blocks
from canopyscale.validation.experiment.settings import ExperimentSettings
from canopyscale.validation.samples import SampleSet

_COORDINATE_PAIRS = (["lon", "lat"], ["x", "y"])
# Holding out a group larger than this share would leave little to train on.
_LARGEST_GROUP = 2 / 3


class Scenario(NamedTuple):
    """One level of each factor but the size."""

    imagery: str
    split: str
    coordinates: bool


@dataclass(frozen=True)
class Material:
    """One product's samples that have a response.

    `groups` number the transects or blocks, and index `group_names`. `grouping` is "groups",
    "blocks", or "none" when the samples have neither groups nor positions.
    """

    dataset: Dataset
    imagery: str
    groups: np.ndarray
    group_names: np.ndarray
    grouping: str

    @classmethod
    def read(cls, output: Folder, samples: SampleSet, imagery: str, target: str) -> Self:
        only = replace(samples, imagery=(imagery,))
        dataset = Dataset.read(output, only, target, max_rows=sys.maxsize, seed=0)
        return cls(dataset, imagery, *_groups(dataset))

    @property
    def coordinate_names(self) -> list[str]:
        filled = set(self.dataset.places.dropna(axis="columns"))
        return next((pair for pair in _COORDINATE_PAIRS if filled.issuperset(pair)), [])

    def predictors(self, coordinates: bool) -> pd.DataFrame:
        """The features, with or without coordinates whatever the study's own model uses."""
        names = list(self.dataset.names[self.imagery])
        table = pd.DataFrame(self.dataset.features[self.imagery], columns=names, copy=False)
        table = table.drop(columns=list(itertools.chain(*_COORDINATE_PAIRS)), errors="ignore")
        if table.columns.empty:
            raise CanopyscaleError(
                f"[experiment] needs predictors besides coordinates, and {self.imagery!r} has only "
                f"{names}. Add some, or remove [experiment]."
            )
        added = self.coordinate_names if coordinates else []
        return table.assign(**{name: self.dataset.places[name].to_numpy(float) for name in added})


def _groups(dataset: Dataset) -> tuple[np.ndarray, np.ndarray, str]:
    if "group" in dataset.places and dataset.places["group"].notna().all():
        groups, names = pd.factorize(dataset.places["group"].astype(str), sort=True)
        if len(names) >= PARTS and np.bincount(groups).max() <= _LARGEST_GROUP * len(groups):
            return groups, names.to_numpy(), "groups"
    if dataset.positions is not None:
        blocks = spatial_blocks(on_plane(dataset.positions))
        if blocks.any():
            names = np.array([f"block {number + 1:02}" for number in range(blocks.max() + 1)])
            return blocks, names, "blocks"
    return np.zeros(len(dataset), int), np.array(["all"]), "none"


@dataclass(frozen=True)
class Design:
    """The levels that can be run on these samples, with a note on each departure."""

    sizes: tuple[float, ...]
    scenarios: tuple[Scenario, ...]
    notes: tuple[str, ...]

    @classmethod
    def of(cls, settings: ExperimentSettings, imagery: tuple[str, ...], material: Material) -> Self:
        rows = len(material.dataset)
        too_small = [size for size in settings.sizes if drawn_rows(size, rows)[0] < LEAST_DRAWN]
        obstacles: dict[str, tuple[list, str]] = {
            "sizes": (too_small, f"fewer than {LEAST_DRAWN} of the {rows} samples would be drawn"),
            "splits": (
                ["spatial"] if material.grouping == "none" else [],
                "the samples have neither groups nor distinct positions",
            ),
            "coordinates": (
                [] if material.coordinate_names else [True],
                "the samples have no coordinates",
            ),
        }
        levels, notes = {}, []
        for key, (impossible, reason) in obstacles.items():
            asked = getattr(settings, key)
            levels[key] = [level for level in asked if level not in impossible]
            dropped = ", ".join(str(level).lower() for level in asked if level in impossible)
            if not levels[key]:
                raise CanopyscaleError(
                    f"experiment.{key} = [{dropped}] cannot be run: {reason}. Change it, or remove "
                    "[experiment]."
                )
            if dropped:
                notes.append(f"{key} = [{dropped}] was left out: {reason}.")
        if material.grouping == "blocks" and "spatial" in levels["splits"]:
            notes.append(
                f"The samples do not fall into {PARTS} or more groups of comparable size, so the "
                f"spatial split holds out a fifth of {len(material.group_names)} blocks."
            )
        combinations = itertools.product(imagery, levels["splits"], levels["coordinates"])
        scenarios = tuple(itertools.starmap(Scenario, combinations))
        return cls(tuple(levels["sizes"]), scenarios, tuple(notes))
