"""One target's samples in memory, cleaned and thinned."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.files import filesystem
from canopyscale.core.folder import Folder
from canopyscale.core.frame import PLACE_COLUMNS, Frame
from canopyscale.core.seeds import derive_seed
from canopyscale.models.recipe import Rows, even_mask
from canopyscale.validation.samples import EIGENVECTOR, SampleSet

DESIGN_COLUMNS = (*PLACE_COLUMNS, "group", "fold")
LEAST_SAMPLES = 3


@dataclass(frozen=True)
class Dataset:
    """The rows that models are compared on.

    Attributes
    ----------
    features, names
        For each imagery, its (rows, features) table and the names of the columns.
    places
        Those of `DESIGN_COLUMNS` that the samples have, indexed by row number among all samples.
    frame, positions
        None when the samples have no coordinates.
    available
        How many samples there were before thinning.
    eigenvectors
        The fitted `MoranEigenvectors` whose values are the last features, if any.
    """

    features: Mapping[str, Any]
    names: Mapping[str, Sequence[str]]
    observed: np.ndarray
    places: pd.DataFrame
    frame: Frame | None
    positions: np.ndarray | None
    available: int
    eigenvectors: Any = None

    def __len__(self) -> int:
        return len(self.observed)

    def rows(self, imagery: str) -> Rows:
        return Rows(self.features[imagery], self.observed, self.positions)

    def numbers(self, imagery: str, rows: np.ndarray) -> np.ndarray:
        """The numeric features of some rows, as an array."""
        table = self.features[imagery][rows]
        if isinstance(table, pd.DataFrame):
            return table.select_dtypes("number").to_numpy(float)
        return table

    @classmethod
    def of_responses(cls, table: pd.DataFrame, target: str, max_rows: int, seed: int) -> Self:
        """The rows of `table` that have a response, thinned, and as yet without features."""
        table = table[np.isfinite(table[target].to_numpy(float, na_value=np.nan))]
        if len(table) < LEAST_SAMPLES:
            raise CanopyscaleError(
                f"Only {len(table)} sample(s) have a value for {target!r} and for every feature. "
                f"A model needs at least {LEAST_SAMPLES}. Add reference data."
            )
        places = table[[name for name in DESIGN_COLUMNS if name in table and name != target]]
        frame, positions = _locate(places)
        kept = even_mask(positions, len(table), max_rows, derive_seed(seed, "thinning"))
        observed = table[target].to_numpy(float)[kept]
        positions = None if positions is None else positions[kept]
        return cls({}, {}, observed, places[kept], frame, positions, len(table))

    @classmethod
    def read(
        cls, output: Folder, samples: SampleSet, target: str, max_rows: int, seed: int
    ) -> Self:
        """From a study's stored samples. Features are read only for the rows that are kept."""
        fs, path = filesystem(output.url(samples.paths[samples.imagery[0]]))
        with fs.open(path) as file:
            stored = pq.ParquetFile(file)
            columns = [name for name in stored.schema_arrow.names if name in DESIGN_COLUMNS]
            table = stored.read(list({*columns, target})).to_pandas().reset_index(drop=True)
        dataset = cls.of_responses(table, target, max_rows, seed)
        kept = np.isin(table.index, dataset.places.index)
        features = {
            name: _read_rows(output.url(samples.paths[name]), samples.predictors[name], kept)
            for name in samples.imagery
        }
        return replace(dataset, features=features, names=dict(samples.predictors))

    def with_eigenvectors(self, count: int) -> Self:
        """With Moran eigenvectors as further features. They come from positions alone."""
        if not count:
            return self
        from canopyscale.spatial.eigenvectors import MoranEigenvectors

        positions = self.require_positions("eigenvectors")
        eigenvectors = MoranEigenvectors(count).fit(positions)
        values = eigenvectors.transform(positions).astype(np.float32)
        added = [f"{EIGENVECTOR}{number + 1}" for number in range(values.shape[1])]
        return replace(
            self,
            features={name: np.hstack([table, values]) for name, table in self.features.items()},
            names={name: [*names, *added] for name, names in self.names.items()},
            eigenvectors=eigenvectors,
        )

    def require_positions(self, setting: str) -> np.ndarray:
        if self.positions is None:
            raise CanopyscaleError(
                f"{setting} needs coordinates, and the samples have none. Give them `x` and `y` "
                "in metres, or change the setting."
            )
        return self.positions


def _locate(places: pd.DataFrame) -> tuple[Frame | None, np.ndarray | None]:
    filled = places.dropna(axis="columns", how="all")
    if not ({"x", "y"} <= set(filled) or {"lon", "lat"} <= set(filled)):
        return None, None
    frame = Frame.of(filled)
    positions = frame.locate_samples(filled)
    if missing := int((~np.isfinite(positions).all(axis=1)).sum()):
        raise CanopyscaleError(f"{missing} sample(s) have no coordinates. Fill or remove them.")
    return frame, positions


def _read_rows(url: str, names: Sequence[str], kept: np.ndarray) -> np.ndarray:
    fs, path = filesystem(url)
    parts, start = [], 0
    with fs.open(path) as file:
        for batch in pq.ParquetFile(file).iter_batches(columns=list(names)):
            rows = batch.filter(kept[start : start + len(batch)]).to_pandas()
            parts.append(rows[list(names)].to_numpy(np.float32))
            start += len(batch)
    return np.ascontiguousarray(np.concatenate(parts))
