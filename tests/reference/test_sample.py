import dask.array as da
import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
import xarray as xr
from affine import Affine
from odc.geo.geobox import GeoBox

import canopyscale as cs
from canopyscale.core.grid import cell_centres, grid_coordinates
from tests.study.helpers import write_raster

WEST, NORTH = 300_000, -1_100_010
GRID = GeoBox((40, 60), Affine(30, 0, WEST, 0, -30, NORTH), "EPSG:32619")


def fine_grid(shape, size=10, east=0, south=0):
    """In the southern form of the same zone."""
    origin = Affine(size, 0, WEST + east, 0, -size, NORTH + 10_000_000 - south)
    return GeoBox(shape, origin, "EPSG:32719")


@pytest.fixture
def features():
    rows, columns = np.indices(GRID.shape, dtype="float32")
    rows[0, 0] = np.nan
    layers = {"down": (("y", "x"), rows), "across": (("y", "x"), columns)}
    return xr.Dataset(layers, grid_coordinates(GRID))


def test_a_raster_is_averaged_and_its_thinly_covered_cells_are_counted_out(features, tmp_path):
    values = np.random.default_rng(0).uniform(5, 40, (9, 11))
    values[4, 4] = np.nan
    samples = cs.sample(features, write_raster(tmp_path / "h.tif", values, fine_grid(values.shape)))
    expected = values[:, :9].reshape(3, 3, 3, 3).mean(axis=(1, 3))
    cells = samples["down"].astype(int), samples["across"].astype(int)
    np.testing.assert_allclose(samples["height"], expected[cells], rtol=1e-6)
    assert len(samples) == 7
    assert samples.attrs["dropped"] == {
        "less than 90% covered": 4,
        "on nodata or with too few clear observations": 1,
    }


def test_rasters_that_meet_inside_a_cell_equal_one_raster(features, tmp_path):
    values = np.random.default_rng(0).uniform(5, 40, (12, 12))
    whole = write_raster(tmp_path / "whole.tif", values, fine_grid((12, 12)))
    write_raster(tmp_path / "part1.tif", values[:, :5], fine_grid((12, 5)))
    write_raster(tmp_path / "part2.tif", values[:, 5:], fine_grid((12, 7), east=50))
    pd.testing.assert_frame_equal(
        cs.sample(features, tmp_path / "part*"), cs.sample(features, whole)
    )


def test_only_the_chunks_under_the_reference_are_computed(features):
    computed = set()

    def note(block, block_id):
        computed.add(block_id)
        return block

    lazy = features.chunk(20)
    lazy["down"].data = da.map_blocks(note, lazy["down"].data, meta=np.empty(0, "float32"))
    grid = GRID[22:30, 41:50]
    reference = xr.DataArray(np.ones(grid.shape), grid_coordinates(grid), ("y", "x"), name="volume")
    assert cs.sample(lazy, reference)["volume"].sum() == 72
    assert computed == {(1, 2)}


def test_lidar_edges_are_dropped_and_patches_become_groups(features):
    height = np.full(GRID.shape, np.nan)
    height[1:, :3] = height[1:, 50:53] = 30
    coverage = np.where(cell_centres(GRID)[0] < WEST + 30, 0.5, 1.0)
    layers = {"height": height, "count": height, "coverage": coverage}
    heights = xr.Dataset({k: (("y", "x"), v) for k, v in layers.items()}, grid_coordinates(GRID))
    assert cs.sample(features, heights)["group"].value_counts().to_dict() == {"1": 78, "2": 117}


def test_points_take_their_cell_and_polygons_their_share_of_each(features):
    shapes = [
        shapely.Point(WEST + 95, NORTH - 65),
        shapely.box(WEST + 45, NORTH - 60, WEST + 120, NORTH - 30),
        shapely.Point(WEST - 500, NORTH),
    ]
    plots = gpd.GeoDataFrame({"volume": [100, 200, 300]}, geometry=shapes, crs=32619)
    samples = cs.sample(features, plots.to_crs(4326))
    np.testing.assert_allclose(
        samples[["volume", "down", "across"]], [[100, 2, 3], [200, 1, 2.2]], 1e-5
    )
    assert samples.attrs["dropped"] == {"outside the imagery or the area": 1}


def test_swapped_coordinates_are_called_so(features, tmp_path):
    (tmp_path / "plots.csv").write_text(f"x,y,height\n{NORTH - 99},{WEST + 99},20\n")
    with pytest.raises(cs.CanopyscaleError, match="swapped"):
        cs.sample(features, tmp_path / "plots.csv", crs="EPSG:32619")
