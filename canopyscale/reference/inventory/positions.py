"""Where each plot of a tree list lies."""

from typing import Any

import geopandas as gpd
import pandas as pd
import shapely

from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.tables import labels
from canopyscale.core.tables.columns import (
    cell_error,
    columns_called,
    source_of,
    usual_columns,
)
from canopyscale.core.tables.formats import TableSource, read_single
from canopyscale.reference.coordinates import coordinate_columns, locate_rows
from canopyscale.reference.inventory.names import ENCLOSING_NAMES, USUAL_NAMES
from canopyscale.reference.inventory.settings import InventorySettings


def mean_positions(
    table: pd.DataFrame, plot: pd.Series, x: str | None, y: str | None, crs: Any
) -> pd.DataFrame:
    """The mean position of each plot's rows, with its CRS if that is known."""
    has_geometry = isinstance(table, gpd.GeoDataFrame) and x is None and y is None
    names = ("x", "y") if has_geometry else coordinate_columns(table, x, y, crs)
    if names is None:
        return pd.DataFrame()
    places = locate_rows(table, x, y, crs)
    centres = shapely.centroid(places.to_numpy())
    values = dict(zip(names, (shapely.get_x(centres), shapely.get_y(centres)), strict=True))
    means = pd.DataFrame(values, index=table.index).groupby(plot).mean()
    return means.assign(crs=places.crs.to_string()) if places.crs else means


def joined_positions(
    plots: pd.DataFrame,
    locations: TableSource,
    settings: InventorySettings,
    x: str | None,
    y: str | None,
    crs: Any,
) -> pd.DataFrame:
    """The position of each of `plots`, from the row of `locations` that has its name."""
    table = read_single(locations)
    ours, theirs = (_plot_column(each, settings) for each in (plots, table))
    enclosing = usual_columns(plots, (*USUAL_NAMES["stratum"], *ENCLOSING_NAMES))
    shared = [name for name in enclosing if name != ours and columns_called(table, name)]
    wanted, listed = _full_names(plots, [*shared, ours]), _full_names(table, [*shared, theirs])
    if listed.duplicated().any():
        problem = "is listed twice. Give each plot one row, or add the column of its stand."
        raise cell_error(table, listed.duplicated().idxmax(), theirs, problem)
    places = mean_positions(table, listed, x, y, crs)
    if places.empty:
        raise CanopyscaleError(f"{source_of(table)} has no usual coordinates. Set `x` and `y`.")
    if len(absent := wanted[~wanted.isin(listed)]):
        raise CanopyscaleError(
            f"{source_of(table)} lacks plot {absent.iloc[0]!r} of the tree list. Add a row for it, "
            "with empty coordinates if they are unknown."
        )
    return places.reindex(wanted).set_axis(plots.index)


def _plot_column(table: pd.DataFrame, settings: InventorySettings) -> str:
    found = columns_called(table, settings.plot) if settings.plot else []
    found += usual_columns(table, USUAL_NAMES["plot"])
    if not found:
        raise CanopyscaleError(f'{source_of(table)} has no column of plots. Name it "plot".')
    return found[0]


def _full_names(table: pd.DataFrame, columns: list[str]) -> pd.Series:
    # Spreadsheets drop leading zeros that a GIS keeps.
    parts = (labels(table, name).str.replace(r"^0+(\d)", r"\1", regex=True) for name in columns)
    return pd.concat(parts, axis=1).fillna("").agg(" / ".join, axis=1)
