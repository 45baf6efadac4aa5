"""Window features, COGs, mosaics and zonal totals beside the usual ways, on a simulated tile."""

import tempfile
from functools import partial

import dask
import geopandas as gpd
import numpy as np
import pandas as pd
import rasterio
import rasterio.mask
import rioxarray
import shapely
import xarray as xr
from affine import Affine
from odc.geo.geobox import GeoBox
from scipy.ndimage import uniform_filter

from benchmarks.harness import Row, cpu_seconds
from canopyscale.core.folder import Folder
from canopyscale.core.store import Layer, RasterStore
from canopyscale.core.tiles import Tile
from canopyscale.core.units import Unit
from canopyscale.features.neighbourhood import window_statistics
from canopyscale.mapping.cog import BLOCK
from canopyscale.mapping.layers import OWNED, PredictedMap
from canopyscale.mapping.mosaic import mosaic_unit
from canopyscale.mapping.settings import MapSettings
from canopyscale.mapping.stage import write_map
from canopyscale.mapping.zones import tally_zones

SIDE = 2048
GRID = GeoBox((SIDE, SIDE), Affine(30, 0, 300_000, 0, -30, -1_099_980), "EPSG:32619")
TILE = Tile("tile", GRID, GRID)
SIZES = (3, 5, 9)


def simulate_heights() -> np.ndarray:
    rng = np.random.default_rng(0)
    heights = 25 + 200 * uniform_filter(rng.standard_normal(GRID.shape, np.float32), 25)
    heights[rng.random(GRID.shape) < 0.02] = np.nan
    return heights


def store_predictions(output: Folder, heights: np.ndarray) -> PredictedMap:
    store = RasterStore(output.url("p.zarr"))
    provenance = {"target": "height", "period": ["2016-01-01", "2020-12-31"]}
    layers = {"prediction": Layer("float32", np.nan), OWNED: Layer("uint8", 0)}
    attributes = {"bands": ["prediction"], "provenance": provenance}
    store.declare(GRID, layers, (BLOCK, BLOCK), attributes=attributes)
    store.write({"prediction": heights, OWNED: np.ones(GRID.shape, np.uint8)}, np.s_[:, :])
    store.finish()
    return PredictedMap("maps", "", [(TILE, Unit("p", "", ("p.zarr",)))])


def windows_with_scipy(layer: np.ndarray) -> np.ndarray:
    filled, layers = np.nan_to_num(layer).astype(float), []
    for size in SIZES:
        moments = (np.isfinite(layer).astype(float), filled, filled**2)
        count, total, squares = (uniform_filter(m, size, mode="constant") for m in moments)
        layers += [total / count, np.sqrt(np.maximum(squares / count - (total / count) ** 2, 0))]
    return np.array(layers)


def window_row(heights: np.ndarray) -> Row:
    block = heights[:BLOCK, :BLOCK]
    ours, found = cpu_seconds(
        lambda: window_statistics(np.pad(block, 4, constant_values=np.nan), SIZES)
    )
    theirs, expected = cpu_seconds(partial(windows_with_scipy, block))
    np.testing.assert_allclose(found, expected, atol=1e-4)
    scale = 1e9 / block.size
    return Row("Windows of 3, 5 and 9 cells", "ns/cell", ours * scale, "SciPy", theirs * scale)


def cog_row(output: Folder, heights: np.ndarray) -> Row:
    def with_rioxarray() -> None:
        layer = xr.open_zarr(output.url("p.zarr")).prediction
        layer.rio.to_raster(output.url("peer.tif"), driver="COG", compress="DEFLATE", predictor=3)

    ours, _ = cpu_seconds(partial(write_map, output, "tile", TILE, output.url("p.zarr")), 2)
    theirs, _ = cpu_seconds(with_rioxarray, 2)
    with rasterio.open(output.url("tile.tif")) as file:
        np.testing.assert_array_equal(file.read(1), heights)
    return Row(f"COG of {SIDE} x {SIDE} cells", "s", ours, "rioxarray, in memory", theirs)


def mosaic_row(output: Folder, predicted: PredictedMap) -> Row:
    unit = mosaic_unit(output, predicted, MapSettings(mosaic="EPSG:5880"))
    ours, _ = cpu_seconds(partial(unit.finish, []), 2)
    mosaic = rioxarray.open_rasterio(output.url("maps/mosaic.tif")).load()

    def with_rioxarray() -> xr.DataArray:
        warped = rioxarray.open_rasterio(output.url("tile.tif")).rio.reproject_match(mosaic)
        warped.rio.to_raster(output.url("peer.tif"), driver="COG", compress="DEFLATE", predictor=3)
        return warped

    theirs, warped = cpu_seconds(with_rioxarray, 2)
    # GDAL places cells to an eighth of a pixel, so a few take their neighbours' values.
    assert np.isclose(warped, mosaic, equal_nan=True).mean() > 0.85
    return Row("Mosaic in another CRS", "s", ours, "rioxarray, in memory", theirs)


def zones_row(output: Folder, predicted: PredictedMap) -> Row:
    rng, (left, bottom, right, top) = np.random.default_rng(1), GRID.boundingbox
    centres = rng.uniform((left + 600, bottom + 600), (right - 600, top - 600), (10_000, 2))
    stands = gpd.GeoSeries(shapely.buffer(shapely.points(centres), 250), crs="EPSG:32619")

    def with_rasterio() -> list[float]:
        with rasterio.open(output.url("tile.tif")) as file:
            return [np.nanmean(rasterio.mask.mask(file, [each], crop=True)[0]) for each in stands]

    work = partial(tally_zones, (stands.to_numpy(), stands.crs), predicted.open(output), None)
    ours, figures = cpu_seconds(work, 2)
    theirs, means = cpu_seconds(with_rasterio, 1)
    np.testing.assert_allclose(pd.DataFrame(figures)["mean"], means, atol=0.5)
    return Row("Means of 10,000 stands", "s", ours, "rasterio.mask, whole cells", theirs)


def rows() -> list[Row]:
    with tempfile.TemporaryDirectory() as folder, dask.config.set(scheduler="synchronous"):
        output, heights = Folder(folder), simulate_heights()
        predicted = store_predictions(output, heights)
        return [
            window_row(heights),
            cog_row(output, heights),
            mosaic_row(output, predicted),
            zones_row(output, predicted),
        ]
