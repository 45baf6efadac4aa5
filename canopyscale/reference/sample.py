"""Samples from features and a reference that are at hand in a notebook."""

import math
from collections.abc import Sequence
from typing import Any

import pandas as pd
import xarray as xr

from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.grid import LON_LAT, grid_of
from canopyscale.core.tiles import Tile, outline
from canopyscale.reference.attach import attach_features
from canopyscale.reference.cells import Cells
from canopyscale.reference.placement import place_plots
from canopyscale.reference.plots import diagnose_misplaced, read_plots
from canopyscale.reference.raster import Sheet, raster_cells
from canopyscale.reference.settings import ReferenceSettings
from canopyscale.reference.sources import open_reference


def sample(
    features: xr.Dataset, reference: Any, target: str | Sequence[str] | None = None, **options: Any
) -> pd.DataFrame:
    """Pair each cell of reference data with the features there.

    Only the chunks of `features` that hold reference data are computed.

    Parameters
    ----------
    features
        Layers on (y, x), such as the result of `temporal_metrics`.
    reference
        Files of any kind that a study accepts; a DataArray; the result of `canopy_height`; or a
        table or GeoDataFrame of plots. A raster in any CRS and cell size is area-averaged.
    target
        The column or columns of plots, or what to call a raster's values. By default "height",
        a named DataArray's own name, or every numeric column of a GeoDataFrame.
    **options
        Keys of a study's [reference] table, such as `crs` or `min_coverage`.

    Returns
    -------
    DataFrame
        `cell_id, x, y, epsg, lon, lat, tile, group`, the targets and the features. Its
        `attrs["dropped"]` counts what was left out, by reason.

    Examples
    --------
    >>> samples = cs.sample(features, "lidar_p95.tif")  # doctest: +SKIP
    """
    tile = Tile("grid", grid := grid_of(features), grid)
    in_memory = isinstance(reference, xr.DataArray | xr.Dataset | pd.DataFrame)
    settings = ReferenceSettings.checked(
        {"source": "." if in_memory else reference, "target": target or _usual_target(reference)}
        | options
    )
    if isinstance(reference, pd.DataFrame):
        cells = _plot_cells(reference, settings, tile)
    elif in_memory:
        cells = _array_cells(reference, settings, tile)
    else:
        cells = open_reference(settings).cells([tile])

    axes = features.odc.spatial_dims
    layers = features[[name for name, layer in features.items() if set(layer.dims) == set(axes)]]
    if not layers:
        raise CanopyscaleError("The features have no (y, x) layer. Call `temporal_metrics` first.")
    where = (xr.Variable("cell", cells.table[name].to_numpy()) for name in ("row", "column"))
    picked = layers.isel(dict(zip(axes, where, strict=True))).compute()
    values = pd.DataFrame({name: layer.values for name, layer in picked.items()}, cells.table.index)
    (samples,) = attach_features(
        cells, {"": values}, {"": list(values)}, settings.min_coverage
    ).values()
    samples.attrs = {"dropped": dict(cells.dropped), "targets": list(settings.target)}
    return samples


def _usual_target(reference: Any) -> Any:
    if isinstance(reference, xr.DataArray) and reference.name not in (None, "band_data"):
        return str(reference.name)
    if isinstance(reference, pd.DataFrame) and "geometry" in reference:
        columns = reference.select_dtypes("number").columns
        return list(columns.difference(["x", "y", "lon", "lat", "group"], sort=False))
    return "height"


def _plot_cells(table: pd.DataFrame, settings: ReferenceSettings, tile: Tile) -> Cells:
    group = settings.group or ("group" if "group" in table else None)
    located = {key: getattr(settings, key) for key in ("x", "y", "crs", "inventory")}
    plots = read_plots(
        table, settings.target, keep=[group] if group else [], located=True, **located
    )
    cells = place_plots(plots.assign(group=plots.pop(group) if group else None), [tile])
    if cells is None:
        raise CanopyscaleError(diagnose_misplaced(plots, outline(tile.grid, LON_LAT)))
    return cells


def _array_cells(
    raster: xr.DataArray | xr.Dataset, settings: ReferenceSettings, tile: Tile
) -> Cells:
    layers = (
        raster if isinstance(raster, xr.Dataset) else raster.to_dataset(name=settings.target[0])
    )
    if len(settings.target) == 1 and settings.target[0] not in layers:
        layers = layers.rename(
            {"height" if "height" in layers else next(iter(layers)): settings.target[0]}
        )
    cell_count = math.prod(grid_of(layers).shape)
    for name in settings.target:
        if name not in layers or layers[name].size != cell_count:
            raise CanopyscaleError(f"The reference needs one (y, x) layer for {name!r}. Select it.")
    coverage = layers.get("coverage")
    bands = {name: (layers[name], 1) for name in settings.target}
    ground = outline(grid_of(raster), LON_LAT)
    sheet = Sheet("array", ground, bands, None if coverage is None else (coverage, 1))
    cells = raster_cells([sheet], [tile], settings.min_coverage)
    if cells is None:
        raise CanopyscaleError(
            "The reference has no data that overlap the features. Check its CRS."
        )
    return cells
