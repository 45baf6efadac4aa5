"""Simulated sample tables whose truth is known, and a way to validate and fit any table."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter

from canopyscale.core.folder import Folder
from canopyscale.core.units import Ledger
from canopyscale.models.settings import ModelSettings
from canopyscale.validation import stage
from canopyscale.validation.predictor import Predictor
from canopyscale.validation.samples import SampleSet
from canopyscale.validation.settings import ValidationSettings

CELL = 30.0
FEATURES = ["a", "b", "c", "d"]


def simulate_cells(side: int, seed: int) -> pd.DataFrame:
    """A square of cells whose height follows `a` and `b`, with errors that are correlated at two
    scales and grow with `c`."""
    rng = np.random.default_rng(seed)

    def field(smoothness: float) -> np.ndarray:
        values = gaussian_filter(rng.normal(size=(side, side)), smoothness, mode="wrap").ravel()
        return values / values.std()

    a, b, c, d = (field(smoothness) for smoothness in (6, 3, 4, 1))
    error = (1.2 * field(10) + 1.8 * field(2) + 1.5 * field(0)) * np.exp(0.3 * c)
    row, column = np.divmod(np.arange(side * side), side)
    columns = {"x": column * CELL, "y": row * CELL, "epsg": 0, "a": a, "b": b, "c": c, "d": d}
    return pd.DataFrame({**columns, "height": 28 + 7 * np.tanh(a) + 3 * b + error})


def transects(cells: pd.DataFrame, count: int, seed: int) -> pd.DataFrame:
    """The cells in strips of 3 by 40 at random places, each strip a group."""
    corners = np.random.default_rng(seed).uniform(0, cells["x"].max() - 40 * CELL, (count, 2))
    strips = [
        cells[cells["x"].between(x, x + 40 * CELL) & cells["y"].between(y, y + 3 * CELL)]
        for x, y in corners
    ]
    named = pd.concat(strip.assign(group=f"t{number}") for number, strip in enumerate(strips))
    return named[~named.index.duplicated()]


@dataclass(frozen=True)
class Fitted:
    """What the validation and model stages stored for one table."""

    output: Folder
    target: str

    @property
    def summary(self) -> dict:
        return stage.read_summary(self.output, self.target)

    @property
    def predictor(self) -> Predictor:
        return Predictor.load(self.output.url(stage.model_path(self.target)))

    def table(self, name: str) -> pd.DataFrame:
        return self.output.read_table(f"{stage.validation_path(self.target)}/{name}.parquet")

    def score(self, model: str, kriging: str, column: str = "rmse") -> float:
        """On the chosen split."""
        scores = self.table("scores")
        return scores[(scores["model"] == model) & (scores["kriging"] == kriging)][column].iloc[0]

    def map(self, cells: pd.DataFrame) -> pd.DataFrame:
        predictor = self.predictor
        features = cells[list(predictor.features)].to_numpy(np.float32)
        positions = predictor.frame and predictor.frame.locate_samples(cells)
        return pd.DataFrame(predictor.predict_bands(features, positions), index=cells.index)


def fit_table(
    folder,
    table,
    target="height",
    features=FEATURES,
    *,
    cells=None,
    eigenvectors=0,
    model=(),
    **validation,
) -> Fitted:
    """Run validation and fitting as a study does. `cells` are those of the map, if there is one."""
    output = Folder(str(folder))
    output.write_table("samples.parquet", table)
    if cells is not None:
        output.write_table("domain.parquet", cells.sample(2000, random_state=0))
    samples = SampleSet(
        imagery=("table",),
        paths={"table": "samples.parquet"},
        predictors={"table": tuple(features)},
        targets=(target,),
        definitions={"table": {}},
        cell_size=CELL,
        domain=None if cells is None else "domain.parquet",
        fingerprint=str(pd.util.hash_pandas_object(table).sum()),
    )
    models, split = ModelSettings.checked(dict(model)), ValidationSettings.checked(validation)
    unit = stage.validation_unit(output, samples, target, models, split, 0.9, eigenvectors, 0)
    Ledger(output).complete([unit])
    Ledger(output).complete(
        [
            stage.scores_unit(output, {target: unit}),
            stage.model_unit(output, samples, target, models, unit),
        ]
    )
    return Fitted(output, target)


def zone_hits(fitted: Fitted, cells: pd.DataFrame, bands: pd.DataFrame, side: int) -> list[bool]:
    """For up to 40 square zones of `side` cells: is the true mean inside its interval?"""
    zones = list(cells.groupby([cells["x"] // (side * CELL), cells["y"] // (side * CELL)]))
    error_model, hits = fitted.predictor.error_model, []
    for _, zone in zones[:: -(-len(zones) // 40)]:
        mapped = bands.loc[zone.index]
        scales = mapped["upper"] - mapped["prediction"]
        margin = error_model.margin(zone[["x", "y"]].to_numpy(), scales, len(zone))
        hits.append(abs(mapped["prediction"].mean() - zone["height"].mean()) <= margin)
    return hits
