import numpy as np
import pytest
import rasterio
import shapely
import xarray as xr
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st
from odc.geo.geobox import GeoBox

from canopyscale.core import warp
from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.grid import cell_centres, grid_coordinates, transform_points
from canopyscale.core.overlap import average_quadrilaterals

GRID = GeoBox((6, 7), Affine(30, 0, 300_000, 0, -30, -1_100_000), "EPSG:32619")


def write(path, values, grid, **profile):
    with rasterio.open(
        path, "w", "GTiff", grid.width, grid.height, 1, grid.crs and str(grid.crs), grid.affine,
        values.dtype, **profile,
    ) as file:  # fmt: skip
        file.write(values, 1)
    return str(path)


@given(st.integers(0, 999), st.sampled_from([0, 90, 3, 45, 200]), st.sampled_from([0.3, 1, 1.5, 4]))
def test_means_equal_polygon_intersections(seed, angle, size):
    random = np.random.default_rng(seed)
    pixels = np.where(random.random((8, 9)) < 0.2, np.nan, random.normal(30, 9, (8, 9)))
    place = Affine.translation(*random.integers(0, 12, 2) / 2) @ Affine.rotation(angle)
    across, down = np.meshgrid(np.arange(4.0) * size, np.arange(3.0) * size)
    columns, rows = place @ (across, down)
    mean, covered = np.empty((2, 2, 3), np.float32)
    average_quadrilaterals(pixels, columns, rows, mean, covered)

    row, column = np.nonzero(~np.isnan(pixels))
    boxes = shapely.box(column, row, column + 1, row + 1)
    for i, j in np.ndindex(mean.shape):
        ring = [i, i, i + 1, i + 1], [j, j + 1, j + 1, j]
        cell = shapely.Polygon(np.column_stack([columns[ring], rows[ring]]))
        areas = shapely.area(shapely.intersection(boxes, cell))
        assert covered[i, j] == pytest.approx(areas.sum() / cell.area, abs=1e-5)
        if areas.sum() > 1e-4:
            assert mean[i, j] == pytest.approx(np.average(pixels[row, column], weights=areas), 1e-5)


def test_beyond_the_edge_is_uncovered_and_untagged_nodata_is_no_value(tmp_path):
    values = np.full((6, 8), 12, "float32")
    values[0, 0] = -9999
    fine = GeoBox(values.shape, GRID.affine @ Affine.scale(1 / 3), GRID.crs)
    mean, covered = warp.average_onto(write(tmp_path / "a.tif", values, fine), GRID)
    np.testing.assert_allclose(covered[0, :4], [8 / 9, 1, 2 / 3, 0], atol=1e-6)
    np.testing.assert_array_equal(mean[0, :4], [12, 12, 12, np.nan])


@pytest.mark.parametrize("most_pixels", [2**23, 100])
def test_a_plane_survives_a_change_of_crs_in_any_block_size(tmp_path, monkeypatch, most_pixels):
    monkeypatch.setattr(warp, "_MOST_PIXELS_AT_ONCE", most_pixels)
    degrees = GRID.pad(2).to_crs("EPSG:4326", resolution=2e-5)
    x, _ = transform_points(*cell_centres(degrees), degrees.crs, GRID.crs)
    path = write(tmp_path / "a.tif", x - 300_000, degrees)
    expected, y = cell_centres(GRID)
    np.testing.assert_allclose(warp.average_onto(path, GRID)[0], expected - 300_000, atol=0.05)
    np.testing.assert_allclose(warp.nearest_onto(path, GRID), expected - 300_000, atol=1.2)
    at_points = warp.values_at(path, expected.ravel(), y.ravel(), GRID.crs)
    np.testing.assert_array_equal(at_points, warp.nearest_onto(path, GRID).ravel())


def test_arrays_and_files_honour_their_scale_and_fill(tmp_path):
    stored = np.arange(42, dtype="int16").reshape(6, 7)
    path = write(tmp_path / "a.tif", stored, GRID, nodata=5)
    with rasterio.open(path, "r+") as file:
        file.scales = [0.5]
    attributes = {"_FillValue": 5, "scale_factor": 0.5}
    array = xr.DataArray(stored, grid_coordinates(GRID), ("y", "x"), attrs=attributes)
    for raster in path, array:
        mean, _ = warp.average_onto(raster, GRID)
        np.testing.assert_array_equal(mean, np.where(stored == 5, np.nan, stored / 2))


def test_a_raster_without_crs_is_named(tmp_path):
    path = write(tmp_path / "bare.tif", np.ones((6, 7)), GeoBox(GRID.shape, GRID.affine, None))
    with pytest.raises(CanopyscaleError, match=r"bare\.tif has no CRS"):
        warp.average_onto(path, GRID)
