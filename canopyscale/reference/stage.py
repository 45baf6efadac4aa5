"""The reference and samples stages: cells with reference values, then the features there."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np
import pandas as pd

from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.files import RECORDS, find_files
from canopyscale.core.fingerprint import fingerprint
from canopyscale.core.folder import Folder, safe_name
from canopyscale.core.frame import Frame
from canopyscale.core.grid import LON_LAT, Window, cell_size, centres_at
from canopyscale.core.settings import names_raster
from canopyscale.core.tiles import Tile
from canopyscale.core.units import Ledger, Part, Unit
from canopyscale.core.warp import values_at
from canopyscale.reference.attach import attach_features, table_samples
from canopyscale.reference.cells import Cells, at_points
from canopyscale.reference.sources import Period, Plots, Source
from canopyscale.spatial.thinning import thin_evenly

CELLS = "reference/cells.parquet"
DOMAIN = f"{RECORDS}/domain.parquet"
TABLE = "table"  # stands for the imagery in a study that has none

_VERSION = 1
_PIECES = f"{RECORDS}/samples"
_BLOCK = 256
_DOMAIN_SIZE = 4000


class Reader(Protocol):
    def read(self, window: Window, names: Sequence[str]) -> np.ndarray: ...


@dataclass(frozen=True)
class StoredFeatures:
    """One imagery's features: for each tile that has them, a reader and their fingerprint."""

    predictors: tuple[str, ...]
    extras: tuple[str, ...]
    readers: Mapping[str, Reader]
    fingerprints: Mapping[str, str]


def samples_path(imagery: str) -> str:
    return f"samples/{safe_name(imagery)}.parquet"


def reference_unit(
    output: Folder, source: Source, tiles: Sequence[Tile], when: Period | None
) -> Unit:
    """Stores the reference's cells. Its summary has `samples`, `dropped`, `notes` and `period`."""

    def finish(_: object) -> dict[str, Any]:
        cells = source.cells(tiles, output, when)
        _thin(cells, source.settings.max_cells)
        output.write_table(CELLS, cells.table)
        return _summary(cells)

    upstream = [unit.fingerprint for unit in source.units(output, tiles)]
    used = source.identity, tiles, upstream, when if source.follows_imagery else None
    return Unit("reference/cells", fingerprint(_VERSION, used), (CELLS,), finish=finish)


def samples_unit(
    output: Folder,
    reference: Unit,
    source: Source,
    features: Mapping[str, StoredFeatures],
    tiles: Sequence[Tile],
    folds: str | None,
) -> Unit:
    """Stores a table for each imagery, reading only the blocks that hold reference data.

    Its summary extends the reference's.
    """

    def start() -> Iterator[Part]:
        table = output.read_table(CELLS, ["tile", "row", "column"])
        blocks = table.groupby(["tile", table["row"] // _BLOCK, table["column"] // _BLOCK])
        for (tile, down, across), cells in blocks:
            for imagery, stored in features.items():
                if tile in stored.readers:
                    name = f"{safe_name(imagery)}/{tile}-{down}-{across}"
                    names = (*stored.predictors, *stored.extras)
                    piece = imagery, f"{_PIECES}/{name}.parquet"
                    work = partial(_store_piece, stored.readers[tile], names, cells, output, piece)
                    yield Part(name, work, fingerprint(stored.fingerprints[tile], names))

    def finish(pieces: list[tuple[str, str]]) -> dict[str, Any]:
        before = Ledger(output).summary(reference)
        cells = Cells(output.read_table(CELLS), Counter(before["dropped"]), before["notes"])
        cells.period, cells.names_records = before["period"], isinstance(source, Plots)
        values = {
            imagery: _joined(output.read_tables(p for i, p in pieces if i == imagery), stored)
            for imagery, stored in features.items()
        }
        predictors = {imagery: stored.predictors for imagery, stored in features.items()}
        tables = attach_features(cells, values, predictors, source.settings.min_coverage)
        _store_samples(output, tables, folds)
        output.write_table(DOMAIN, domain(tiles))
        return _summary(cells)

    sampled = {tile.name for tile in source.tiles_under(tiles)}
    used = {
        imagery: (stored.predictors, {t: f for t, f in stored.fingerprints.items() if t in sampled})
        for imagery, stored in features.items()
    }
    digest = fingerprint(reference.fingerprint, list(used.items()), tiles, _stamp(folds))
    paths = (*map(samples_path, features), DOMAIN)
    return Unit("samples", digest, paths, start, finish, reference.fingerprint, (_PIECES,))


def table_unit(output: Folder, source: Plots, folds: str | None) -> Unit:
    """Stores the samples of a table that brings its own predictors."""

    def finish(_: object) -> dict[str, Any]:
        cells = table_samples(source.plots, source.settings.predictors)
        _store_samples(output, {TABLE: cells.table.drop(columns="sample")}, folds)
        return _summary(cells)

    digest = fingerprint(_VERSION, source.identity, _stamp(folds))
    return Unit("samples", digest, (samples_path(TABLE),), finish=finish)


def domain(tiles: Sequence[Tile]) -> pd.DataFrame:
    """A few thousand evenly spread places among those that the tiles own."""
    areas = [
        math.prod(tile.grid.shape)
        if tile.area is None
        else tile.area.area / cell_size(tile.grid) ** 2
        for tile in tiles
    ]
    step = max(1, int(math.sqrt(sum(areas) / _DOMAIN_SIZE)))
    pieces = []
    for tile in tiles:
        lattice = np.mgrid[tuple(slice(min(step, n) // 2, n, step) for n in tile.grid.shape)]
        x, y = centres_at(tile.grid, *lattice.reshape(2, -1))
        owned = tile.owns(x, y)
        pieces.append(at_points(tile, x[owned], y[owned]))
    return pd.concat(pieces, ignore_index=True)[["x", "y", "epsg", "lon", "lat"]]


def _thin(cells: Cells, most: int) -> None:
    samples = cells.table.drop_duplicates("sample")
    kept = thin_evenly(Frame.of(samples).locate_samples(samples), most)
    cells.keep(cells.table["sample"].isin(samples["sample"].iloc[kept]), "thinned out")


def _store_piece(
    reader: Reader,
    names: Sequence[str],
    cells: pd.DataFrame,
    output: Folder,
    piece: tuple[str, str],
) -> tuple[str, str]:
    rows, columns = cells["row"].to_numpy(), cells["column"].to_numpy()
    top, left = int(rows.min()), int(columns.min())
    block = reader.read(
        (slice(top, int(rows.max()) + 1), slice(left, int(columns.max()) + 1)), names
    )
    values = pd.DataFrame(block[:, rows - top, columns - left].T, cells.index, list(names))
    output.write_table(piece[1], values.reset_index(names=" cell"))
    return piece


def _joined(pieces: Iterable[pd.DataFrame], stored: StoredFeatures) -> pd.DataFrame:
    tables = [piece.set_index(" cell") for piece in pieces]
    return pd.concat(tables) if tables else pd.DataFrame(columns=stored.predictors, dtype=float)


def _store_samples(output: Folder, tables: Mapping[str, pd.DataFrame], folds: str | None) -> None:
    first = next(iter(tables.values()))
    given = {"fold": _fold_ids(first, folds)} if folds else {}
    for imagery, table in tables.items():
        output.write_table(samples_path(imagery), table.assign(**given))


def _fold_ids(samples: pd.DataFrame, folds: str) -> pd.Series:
    """Whole numbers stay as given; other labels are numbered in alphabetical order."""
    if not names_raster(folds):
        given = samples["fold"]
    elif "lon" in samples:
        given = pd.Series(values_at(folds, samples["lon"], samples["lat"], LON_LAT), samples.index)
    else:
        raise CanopyscaleError("A raster of folds needs plots with a CRS. Set reference.crs.")
    if given.isna().all():
        raise CanopyscaleError(f"validation.folds: {folds} gives no sample a fold. Check it.")
    if (pd.to_numeric(given.dropna(), errors="coerce").astype(float) % 1 == 0).all():
        return pd.to_numeric(given).astype("Int64")
    return given.rank(method="dense").astype("Int64") - 1


def _stamp(folds: str | None) -> object:
    return find_files(folds) if folds and names_raster(folds) else folds


def _summary(cells: Cells) -> dict[str, Any]:
    return {
        "samples": cells.table["sample"].nunique(),
        "dropped": dict(cells.dropped),
        "notes": cells.notes,
        "period": cells.period,
    }
