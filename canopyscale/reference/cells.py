"""Reference values placed on a study's cells, whatever their source."""

import datetime
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.frame import PLACE_COLUMNS, Frame
from canopyscale.core.grid import LON_LAT, cell_ids, cells_at, centres_at, epsg_of, transform_points
from canopyscale.core.tiles import Tile

CELL_COLUMNS = ("sample", "row", "column", "weight")


@dataclass
class Cells:
    """One row for each cell that a sample draws on, and a count of what was left out, by reason.

    Besides `PLACE_COLUMNS`, `group` and the targets, `table` has the `CELL_COLUMNS`: the number of
    the `sample`, the cell's `row` and `column` in its tile, and its `weight`, the share of the
    sample's area that lies in it. Only a polygon has more than one row.
    """

    table: pd.DataFrame
    dropped: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)
    period: tuple[datetime.date, datetime.date] | None = None
    names_records: bool = False  # worth it for plots, which a user can look up

    def keep(self, wanted: np.ndarray | pd.Series, reason: str) -> None:
        """Leave out the rows that are not wanted, counting their samples under `reason`."""
        self.count_out(self.table.loc[~wanted, "sample"].unique(), reason)
        self.table = self.table[wanted]

    def count_out(self, samples: np.ndarray, reason: str) -> None:
        if len(samples):
            self.dropped[reason] += len(samples)
            self.note(samples, f"Left out as {reason}")

    def note(self, samples: np.ndarray, remark: str) -> None:
        """Name plots by their position among the usable ones in the input, counted from 1."""
        if self.names_records and len(samples):
            listed = ", ".join(str(number + 1) for number in samples[:20])
            rest = f" and {len(samples) - 20:,} more" if len(samples) > 20 else ""
            self.notes.append(f"{remark}: plot{'s' * (len(samples) > 1)} {listed}{rest}.")

    def require_some(self) -> None:
        if self.table.empty:
            reasons = "; ".join(f"{count:,} {reason}" for reason, count in self.dropped.items())
            raise CanopyscaleError(
                f"No reference cell is left to learn from ({reasons}). Check that the reference "
                "and the clear imagery overlap, and the settings `min_coverage` and `min_clear`."
            )


def at_points(tile: Tile, x: np.ndarray, y: np.ndarray) -> pd.DataFrame:
    """The place and the cell of each point, given in the tile's CRS."""
    rows, columns = cells_at(tile.grid, x, y)
    lon, lat = transform_points(x, y, tile.grid.crs, LON_LAT)
    place = cell_ids(tile.grid, rows, columns), x, y, epsg_of(tile.grid), lon, lat, tile.name
    return pd.DataFrame(dict(zip(PLACE_COLUMNS, place, strict=True))).assign(
        row=rows, column=columns, weight=1.0
    )


def at_owned_cells(tile: Tile, values: pd.DataFrame) -> pd.DataFrame:
    """The rows of a table with `row` and `column` that the tile owns, each with its place."""
    x, y = centres_at(tile.grid, values["row"].to_numpy(), values["column"].to_numpy())
    owned = tile.owns(x, y)
    rest = values[owned].drop(columns=["row", "column", "tile"], errors="ignore")
    return at_points(tile, x[owned], y[owned]).join(rest.reset_index(drop=True))


def covered_cells(pieces: list[pd.DataFrame], min_coverage: float) -> Cells:
    """Samples from gridded values with a `coverage`, without the cells at the edge of the data."""
    table = pd.concat(pieces).sort_values(["tile", "row", "column"], ignore_index=True)
    cells = Cells(table.assign(sample=table.index))
    is_covered = cells.table.pop("coverage") >= min_coverage - 1e-6
    cells.keep(is_covered, f"less than {min_coverage:.0%} covered")
    return cells


def contiguous_groups(table: pd.DataFrame, gap: float) -> np.ndarray | None:
    """Names for the patches that gaps of about `gap` metres set apart; None for a single patch."""
    if table.empty:
        return None
    voxel_of_row = pd.DataFrame(Frame.of(table).locate_samples(table) // (gap / 2))
    groups = voxel_of_row.groupby(list(voxel_of_row), sort=False)
    voxels = groups.size().index.to_frame().to_numpy()
    pairs = KDTree(voxels).query_pairs(1, p=np.inf, output_type="ndarray")
    links = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(len(voxels),) * 2)
    count, patch = connected_components(links, directed=False)
    names = np.array([f"{number + 1:0{len(str(count))}}" for number in range(count)], object)
    return names[patch[groups.ngroup()]] if count > 1 else None
