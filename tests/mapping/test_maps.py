import dataclasses
import json
import warnings

import geopandas as gpd
import numpy as np
import pystac
import pytest
import rasterio
import shapely
from rio_cogeo.cogeo import cog_validate
from scipy.ndimage import binary_fill_holes

from canopyscale import CanopyscaleError
from canopyscale.core.folder import Folder
from canopyscale.core.grid import cell_centres
from canopyscale.core.rasters import open_raster, raster_grid
from canopyscale.core.units import Ledger
from canopyscale.mapping.cog import write_cog
from canopyscale.mapping.mosaic import mosaic_unit
from canopyscale.mapping.overview import read_overview
from canopyscale.mapping.settings import MapSettings
from canopyscale.mapping.stage import check_map_inputs, map_unit, prediction_unit

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module")
def mapped(landscape, tmp_path_factory):
    return landscape.map(tmp_path_factory.mktemp("mapped"))


def read(output, name):
    with open_raster(output.url(f"maps/h/{name}.tif")) as file:
        return file.read(), raster_grid(file)


def test_maps_hold_the_owned_cells_that_have_features(landscape, mapped):
    for tile in landscape.tiles:
        (height, lower, upper, applicable), grid = read(mapped[0], tile.name)
        assert grid == tile.grid
        x, y = cell_centres(grid)
        expected = np.where(tile.owns(x, y), landscape.height(x, y, grid.crs), np.nan)
        if tile.name == "a":
            expected[11:20, 11:30] = np.nan
            assert set(applicable[np.isfinite(height)]) == {0, 1}
        np.testing.assert_allclose([height, lower + 2, upper - 2], [expected] * 3, rtol=1e-5)


def test_a_map_is_a_valid_cog_whose_overviews_skip_nodata(mapped):
    path = mapped[0].url("maps/h/a.tif")
    with warnings.catch_warnings(action="ignore"):
        assert cog_validate(path, strict=True, quiet=True)[0]
        with rasterio.open(path) as file, rasterio.open(path, overview_level=0) as overview:
            assert file.descriptions == ("prediction", "lower", "upper", "applicable")
            assert np.isnan(file.nodata)
            means = np.nanmean(file.read().reshape(4, 45, 2, 300, 2), axis=(2, 4))
            np.testing.assert_allclose(overview.read(), means, rtol=1e-6)


def test_the_stac_item_gives_provenance(mapped):
    item = pystac.Item.from_file(mapped[0].url("maps/h/c.json"))
    assert item.assets["map"].get_absolute_href() == mapped[0].url("maps/h/c.tif")
    assert item.common_metadata.start_datetime.year == 2016
    assert item.properties["canopyscale:model"] == "linear"
    assert item.properties["canopyscale:features"]["preset"] == "amazon"
    assert shapely.geometry.shape(item.geometry).contains(shapely.Point(-72, -10))
    json.dumps(item.properties, allow_nan=False)


def test_any_block_size_on_a_cluster_gives_the_same_file(landscape, mapped, tmp_path, client):
    output, _ = landscape.map(tmp_path, block_size=77, tiles=landscape.tiles[2:])
    assert output.read_bytes("maps/h/c.tif") == mapped[0].read_bytes("maps/h/c.tif")


def test_output_may_be_an_object_store(landscape, mapped, tmp_path):
    output, _ = landscape.map(f"memory://{tmp_path.name}", tiles=landscape.tiles[2:])
    assert output.read_bytes("maps/h/c.tif") == mapped[0].read_bytes("maps/h/c.tif")


@pytest.mark.parametrize("kind", ["tif", "gpkg", "shp"])
def test_masks(landscape, tmp_path, kind):
    tile, path = landscape.tiles[0], str(tmp_path / f"mask.{kind}")
    x, y = cell_centres(tile.grid)
    ring = shapely.Point(818_700, -1_104_700).buffer(600) - shapely.Point(
        818_700, -1_104_700
    ).buffer(200)
    inside = shapely.intersects_xy(ring, x, y)
    if kind == "tif":
        place = {"crs": 32618, "transform": tile.grid.affine, "dtype": "uint8", "nodata": 255}
        with rasterio.open(path, "w", "GTiff", 600, 90, 1, **place) as file:
            file.write(np.where(inside, 3, np.where(x > 818_700, 0, 255)), 1)
    else:
        gpd.GeoSeries([ring], crs=32618).to_crs(4326).to_file(path)
    check_map_inputs(MapSettings(mask=path), [tile])
    output, _ = landscape.map(tmp_path / "out", tiles=[tile], mask=path)
    np.testing.assert_array_equal(np.isfinite(read(output, "a")[0][0]), inside)
    far = dataclasses.replace(tile, grid=tile.grid.translate_pix(0, 500))
    with pytest.raises(CanopyscaleError, match="does not overlap"):
        check_map_inputs(MapSettings(mask=path), [far])


@pytest.mark.parametrize("crs", ["EPSG:32618", "EPSG:6933", 4326])
def test_the_mosaic_has_no_seams(landscape, mapped, crs):
    output, predicted = mapped
    Ledger(output).complete([mosaic_unit(output, predicted, MapSettings(mosaic=crs))])
    (height, *_), grid = read(output, "mosaic")
    assert grid.crs.epsg == int(str(crs).removeprefix("EPSG:"))
    x, y = cell_centres(grid)
    present = np.isfinite(height)
    np.testing.assert_allclose(
        height[present], landscape.height(x, y, grid.crs)[present], atol=0.03
    )
    holes = binary_fill_holes(present) & ~present
    assert not holes[:, 50:].any() and holes.sum() == pytest.approx(9 * 19, rel=0.1)
    cells = sum(np.isfinite(read(output, name)[0][0]).sum() for name in "abc")
    assert present.sum() == pytest.approx(cells, rel=0.02)


def test_the_overview_shows_every_tile(landscape, mapped):
    urls = [mapped[0].url(f"maps/h/{name}.tif") for name in "abc"]
    picture, grid = read_overview(urls, "upper", size=100)
    assert max(picture.shape) <= 100
    present = np.isfinite(picture)
    assert present[2:-2, 10:-2].all()
    expected = landscape.height(*cell_centres(grid), grid.crs) + 2
    np.testing.assert_allclose(picture[present], expected[present], atol=0.3)


def test_a_tile_without_imagery_gets_an_empty_map(landscape, mapped):
    output, tile = mapped[0] / "empty", landscape.tiles[2]
    prediction = prediction_unit(output, "maps/h", tile, lambda: None, "up", MapSettings())
    for unit in (prediction, map_unit(output, "maps/h", tile, prediction)):
        Ledger(output).complete([unit])
    assert np.isnan(read(output, "c")[0]).all()


def test_a_model_refuses_features_of_another_scale(landscape, tmp_path):
    coarse = landscape.definition.model_copy(update={"resolution": 90})
    with pytest.raises(CanopyscaleError, match="30 m cells"):
        dataclasses.replace(landscape, definition=coarse).map(tmp_path)


def test_an_unknown_mosaic_crs_is_refused():
    with pytest.raises(CanopyscaleError, match="not the CRS of a map"):
        MapSettings.checked({"mosaic": "Brazil"})


@pytest.mark.parametrize("shape", [(1, 1), (1, 700), (2, 3)])
def test_tiny_maps(landscape, tmp_path, shape):
    window = np.s_[0 : shape[0], 0 : shape[1]]
    grid, output = landscape.tiles[0].grid.crop(shape), Folder(str(tmp_path))
    write_cog(output, "tiny.tif", grid, ["one"], [(window, np.ones((1, *shape), np.float32))], {})
    picture, _ = read_overview([output.url("tiny.tif")])
    np.testing.assert_array_equal(picture, np.ones(shape))
