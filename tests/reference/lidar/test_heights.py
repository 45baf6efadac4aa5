import numpy as np
import pandas as pd
import pytest
import rasterio
import xarray as xr
from affine import Affine
from odc.geo.geobox import GeoBox

from canopyscale import CanopyscaleError, canopy_height
from canopyscale.core.files import find_files
from canopyscale.core.grid import cells_at, grid_of, transform_points
from canopyscale.reference.lidar.heights import heights_on_grids, write_heights
from canopyscale.reference.lidar.survey import open_survey

WEST, SOUTH = 500_010, 8_900_010
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")


@pytest.mark.parametrize(("size", "percentile"), [(30, 95), (30, 0), (15, 50), (10, 100)])
def test_percentiles_match_numpy(forest, write, truth, size, percentile):
    points = forest()
    result = canopy_height(write(points), size, percentile=percentile)
    np.testing.assert_allclose(result.height, truth(points, size, percentile), atol=0.005)
    assert result["count"].sum() == len(points["x"])
    assert (result.x % size == size / 2).all()
    assert grid_of(result).crs.epsg == 31979


def test_a_90_m_cell_is_the_mean_of_nine(forest, write, truth):
    points = forest(180, 180, 1)
    corner = WEST // 90 * 90, SOUTH // 90 * 90
    result = canopy_height(write(points, corner=corner), 90)
    expected = truth(points).reshape(2, 3, 2, 3).mean(axis=(1, 3))
    np.testing.assert_allclose(result.height, expected, atol=0.005)


@pytest.mark.parametrize("form", [1, 6])
def test_only_sound_first_returns_count(forest, write, truth, form):
    points = forest()
    kind = np.arange(len(points["x"])) % 8
    spoiled = points | {
        "z": points["z"] + 15 * (kind < 4),
        "classification": np.select([kind == 0, kind == 1], [7, 18], 1 + (points["height"] == 0)),
        "withheld": kind == 2,
        "return_number": 1 + (kind == 3),
    }
    spoiled["classification"][kind == 3] = 1
    result = canopy_height(write(spoiled, "cloud.laz", form=form))
    sound = {name: values[kind >= 4] for name, values in points.items()}
    np.testing.assert_allclose(result.height, truth(sound), atol=0.005)


def test_strays_above_and_below_do_no_harm(forest, write, truth):
    points = forest()
    expected = truth(points, percentile=99)
    points["z"][::400] += 60  # birds
    points["z"][1::300] += 700  # cloud
    points["z"][np.flatnonzero(points["classification"] == 2)[5::900]] -= 30
    points["classification"][::400] = points["classification"][1::300] = 1
    result = canopy_height(write(points), percentile=99)
    assert np.sqrt(((result.height - expected) ** 2).mean()) < 0.15


def test_a_lone_tree_in_a_pasture_is_no_stray(forest, write):
    points = forest(30, 30, ground_share=1)
    crown = np.hypot(points["x"] - 15, points["y"] - 15) < 5
    points["z"][crown] += 45
    points["classification"][crown] = 1
    assert canopy_height(write(points)).height.item() == pytest.approx(45, abs=0.01)


@pytest.mark.parametrize("crs", ["EPSG:32619", "EPSG:32620", "EPSG:4326"])
def test_cells_lie_on_a_grid_in_another_crs(forest, write, crs):
    points = forest(600, 90, 1)
    x, y = transform_points(points["x"] + WEST, points["y"] + SOUTH, "EPSG:31979", crs)
    size = 0.0003 if crs == "EPSG:4326" else 30
    grid = GeoBox(
        (9, 25), Affine(size, 0, x.min() - 1.3001 * size, 0, -size, y.max() + 1.0001 * size), crs
    )
    cells = pd.Series(points["height"]).groupby(list(cells_at(grid, x, y)))
    expected = cells.agg(count="size", height=lambda heights: heights.quantile(0.95))
    result = canopy_height(write(points), like=grid)
    rows, columns = np.array(expected.index.tolist()).T
    assert grid_of(result) == grid
    assert result["count"].sum() == len(x)
    assert np.abs(result["count"].values[rows, columns] - expected["count"]).max() <= 2
    assert np.abs(result.height.values[rows, columns] - expected["height"]).mean() < 0.01


def test_like_takes_a_path_or_a_labelled_raster(forest, write, tmp_path):
    path = write(forest())
    result = canopy_height(path)
    write_heights(result, tmp_path / "new" / "height.tif")
    with rasterio.open(tmp_path / "new" / "height.tif") as raster:
        assert raster.descriptions == ("height", "count", "coverage")
        np.testing.assert_array_equal(raster.read(), result.to_dataarray())
    for like in (tmp_path / "new" / "height.tif", result, result.height):
        xr.testing.assert_equal(canopy_height(path, like=like), result)
    south_up = result.sortby("y")
    xr.testing.assert_equal(canopy_height(path, like=south_up).sortby("y"), south_up)


@pytest.mark.parametrize("density", [0.5, 5, 50])
def test_coverage_is_the_footprint_at_any_density(forest, write, density):
    points = forest(120, 90, density)
    pond = np.hypot(points["x"] - 45, points["y"] - 45) < 25
    result = canopy_height(write(points, keep=~pond & (points["x"] < 100)))
    np.testing.assert_allclose(result.coverage, [[1, 1, 1, 1 / 3]] * 3, atol=0.03)
    assert np.isnan(result.height[1, 1])


def test_coverage_follows_a_slanting_transect(forest, write):
    points = forest(240, 240, 0.5)
    result = canopy_height(write(points, keep=np.abs(points["x"] - points["y"]) < 60))
    apart = np.abs(np.subtract.outer(np.arange(8)[::-1], np.arange(8)))
    np.testing.assert_allclose(result.coverage, np.clip(2.5 - apart, 0, 1), atol=0.09)


def test_a_lake_wider_than_a_halo_is_covered_but_is_no_reference(forest, write):
    points = forest(900, 540, 0.5)
    path = write(points, keep=np.hypot(points["x"] - 450, points["y"] - 270) > 200)
    result = canopy_height(path)
    assert result.coverage.min() > 0.97
    table = heights_on_grids(open_survey(find_files(path)), {"a": grid_of(result).zoom_out(3)})
    is_dry = (result["count"] > 0).coarsen(x=3, y=3).all().values[table["row"], table["column"]]
    assert not is_dry.all()
    np.testing.assert_array_equal(table["height"].notna(), is_dry)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ground": "classified"}, "Did you mean 'classify'"),
        ({"percentile": 101}, "percentile = 101"),
        ({"resolution": 0}, "resolution = 0"),
        ({"crs": "Acre"}, "crs = 'Acre'"),
        ({"like": np.zeros((2, 2))}, "`like` is a ndarray"),
        ({"like": GeoBox((2, 2), Affine(30, 0, 0, 0, -30, 0), 32619)}, "lies on the grid"),
        ({"like": GeoBox((10**5, 10**5), Affine(30, 0, 0, 0, -30, 0), 32619)}, "the limit is"),
    ],
)
def test_bad_options_are_explained(forest, write, options, message):
    with pytest.raises(CanopyscaleError, match=message):
        canopy_height(write(forest(30, 30)), **options)
