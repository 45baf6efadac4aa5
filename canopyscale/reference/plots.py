"""Field plots as reference data, and why they may miss the imagery."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import pyproj
import shapely

from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.grid import LON_LAT, transform_points
from canopyscale.core.tables import labels, numbers
from canopyscale.core.tables.columns import columns_called, source_of, usual_columns
from canopyscale.core.tables.formats import TableSource, read_tables
from canopyscale.core.tables.values import period_of
from canopyscale.reference.coordinates import locate_rows
from canopyscale.reference.inventory import InventorySettings, summarise_plots
from canopyscale.reference.inventory.names import DATE_NAMES, USUAL_NAMES
from canopyscale.reference.inventory.summary import STAND_VARIABLES

_NODATA_CODES = (-999, -9999, -99999)


def read_plots(
    source: TableSource,
    targets: str | Sequence[str],
    *,
    x: str | None = None,
    y: str | None = None,
    crs: Any = None,
    sheet: str | None = None,
    keep: Sequence[str] = (),
    numeric: Sequence[str] = (),
    inventory: InventorySettings | None = None,
    located: bool = False,
) -> gpd.GeoDataFrame:
    """Read plots from tables or vector files, or compute them from a tree list.

    Parameters
    ----------
    source
        One or more files (see `read_table`, which explains `sheet`), or a DataFrame.
    targets, numeric
        Columns of measured values, and other columns to read as numbers, such as predictors.
    x, y, crs
        The coordinate columns, if their names are unusual, and their CRS.
    keep
        Columns to read as text, such as a group or a fold.
    inventory
        How to summarise `source` as a tree list. The defaults apply by themselves when the table
        has diameters and lacks a target that can be computed from them.
    located
        Insist on coordinates and a CRS, as matching plots to imagery does.

    Returns
    -------
    GeoDataFrame
        The columns asked for, spelled as asked. Its CRS is None for local coordinates, and every
        geometry is None if there are no coordinates. `attrs` holds "dropped" (rows left out, by
        reason), "period" (first and last date, or None) and "plot_area" (m², from a tree list).
    """
    targets = [targets] if isinstance(targets, str) else list(targets)
    parts, periods, areas = [], [], []
    for table in read_tables(source, sheet):
        if inventory is not None or _needs_summary(table, targets):
            table = summarise_plots(table, inventory, x=x, y=y, crs=crs)
            if "volume" in targets and "volume" not in table:
                raise CanopyscaleError(
                    f"{source_of(table)} has no volume. Set `volume_equation`, `form_factor` or "
                    "`tree_volume` in [reference.inventory]."
                )
            areas += list(table["plot_area"])
        columns = {name: labels(table, name) for name in keep}
        columns |= {name: _measurements(table, name) for name in [*targets, *numeric]}
        places = locate_rows(table, x, y, crs)
        if located:
            _require_located(places, table)
        parts.append(gpd.GeoDataFrame(columns, geometry=places))
        dated = (period_of(table, column) for column in usual_columns(table, DATE_NAMES))
        periods.append(next(filter(None, dated), None))

    plots = _usable(_joined(parts), targets, source_of(table))
    days = [day for period in periods if period for day in period]
    plots.attrs["period"] = (min(days), max(days)) if days else None
    plots.attrs["plot_area"] = float(np.mean(areas)) if areas else None
    return plots


def _needs_summary(table: pd.DataFrame, targets: list[str]) -> bool:
    sizes = usual_columns(table, USUAL_NAMES["diameter"] + USUAL_NAMES["circumference"])
    return bool(sizes) and any(
        name in STAND_VARIABLES and not columns_called(table, name) for name in targets
    )


def _measurements(table: pd.DataFrame, name: str) -> pd.Series:
    values = numbers(table, name)
    return values.mask(values.isin(_NODATA_CODES))


def _require_located(places: gpd.GeoSeries, table: pd.DataFrame) -> None:
    if places.isna().all():
        raise CanopyscaleError(
            f"{source_of(table)} has no coordinates that could be found. Set `x` and `y` to two "
            f"of its columns: {', '.join(table.columns)}."
        )
    if places.crs is None:
        east, north = places.total_bounds[:2]
        example = LON_LAT if abs(east) <= 180 and abs(north) <= 90 else "EPSG:31983"
        raise CanopyscaleError(
            f"{source_of(table)} does not say which CRS its coordinates, such as ({east:.10g}, "
            f'{north:.10g}), are in. Set `crs`, for example crs = "{example}".'
        )


def _joined(parts: list[gpd.GeoDataFrame]) -> gpd.GeoDataFrame:
    if len({part.crs is None for part in parts}) > 1:
        raise CanopyscaleError("Only some of the plot files have a CRS. Set `crs`.")
    crs = parts[0].crs
    return pd.concat([part.to_crs(crs) if crs else part for part in parts], ignore_index=True)


def _usable(plots: gpd.GeoDataFrame, targets: list[str], source: str) -> gpd.GeoDataFrame:
    for target in targets:
        if plots[target].isna().all():
            raise CanopyscaleError(f"{source} has no value of {target!r}. Choose another target.")
    unmeasured = plots[targets].isna().all(axis=1) & bool(targets)
    unplaced = plots.geometry.isna() & plots.geometry.notna().any() & ~unmeasured
    counts = {"no target value": int(unmeasured.sum()), "no coordinates": int(unplaced.sum())}
    usable = plots[~(unmeasured | unplaced)].reset_index(drop=True)
    usable.attrs = {"dropped": {reason: count for reason, count in counts.items() if count}}
    return usable


def diagnose_misplaced(plots: gpd.GeoDataFrame, area_lonlat: shapely.Geometry) -> str:
    """A message for plots that all miss the imagery, which covers `area_lonlat`.

    The usual mistakes are undone one by one, and the first that puts most plots on the imagery
    is named.
    """
    centres = shapely.centroid(plots.geometry.dropna().to_numpy())
    x, y = shapely.get_coordinates(centres[:: 1 + len(centres) // 1000]).T
    readings = list(_other_readings(x, y, plots.crs, area_lonlat))
    shares = [
        shapely.contains_xy(area_lonlat, *transform_points(east, north, crs, LON_LAT)).mean()
        for east, north, crs, _ in readings
    ]
    opening = f"None of the {len(plots)} plots falls on the imagery."
    if max(shares) >= 0.25:
        return f"{opening} {readings[np.argmax(shares)][-1]}"
    west, south, east, north = area_lonlat.bounds
    lon, lat = transform_points(np.median(x), np.median(y), plots.crs or LON_LAT, LON_LAT)
    return (
        f"{opening} They lie around longitude {lon:.4f}, latitude {lat:.4f}, but the imagery "
        f"covers longitudes {west:.4f} to {east:.4f} and latitudes {south:.4f} to {north:.4f}. "
        "Check `crs`, `x` and `y`, and that the imagery is of the same place."
    )


def _other_readings(
    x: np.ndarray, y: np.ndarray, stated: pyproj.CRS | None, area: shapely.Geometry
) -> Iterator[tuple[np.ndarray, np.ndarray, Any, str]]:
    """What the coordinates may have meant, simplest first, each with what to tell the user."""
    swapped = "The coordinates seem swapped: exchange `x` and `y`."
    if stated is not None:
        yield y, x, stated, swapped
    for crs in _local_systems(stated, area):
        unit = "degrees" if crs.is_geographic else "metres"
        wrong = (
            f"The CRS seems wrong: they fit as {unit} in {crs.name}"
            f'{f", not {stated.name}" if stated else ""}. Set crs = "{crs.to_string()}".'
        )
        yield x, y, crs, wrong
        yield y, x, crs, f"{wrong} {swapped}"
    if stated is not None and stated.is_geographic:
        signs = "A minus sign seems missing: west and south are negative."
        for east, north in ((-x, y), (x, -y), (-x, -y)):
            yield east, north, stated, signs
            yield north, east, stated, f"{signs} {swapped}"
    elif stated is not None:
        yield x * 1000, y * 1000, stated, "The coordinates seem to be kilometres: give metres."


def _local_systems(stated: pyproj.CRS | None, area: shapely.Geometry) -> Iterator[pyproj.CRS]:
    """Degrees, the UTM zones at and beside the area (on the stated datum), and web maps."""
    yield pyproj.CRS(LON_LAT)
    west, _, east, _ = area.bounds
    first, last = (int((lon + 180) // 6) for lon in (west, east))
    for index in (*range(first, last + 1), first - 1, last + 1):
        for hemisphere, base in (("N", 32600), ("S", 32700)):
            zone = index % 60 + 1
            crs = pyproj.CRS(base + zone)
            if stated is not None and stated.utm_zone:
                with suppress(pyproj.exceptions.CRSError):  # the datum may have no such zone
                    named = pyproj.CRS(stated.name.replace(stated.utm_zone, f"{zone}{hemisphere}"))
                    crs = named if named.utm_zone == crs.utm_zone else crs
            yield crs
    yield pyproj.CRS("EPSG:3857")
