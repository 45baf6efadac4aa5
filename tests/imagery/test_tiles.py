import geopandas
import numpy as np
import pandas as pd
import pytest
import shapely
from affine import Affine
from odc.geo.geobox import GeoBox

from canopyscale import CanopyscaleError, load_imagery
from canopyscale.core.frame import Frame
from canopyscale.core.grid import LON_LAT, cells_at, transform_points
from canopyscale.core.mgrs import tile_grid, tile_id, tiles_over
from canopyscale.imagery.scenes import footprint_of
from canopyscale.simulate.scenes import write_scenes


def around(lon, lat, epsg, cells=200):
    x, y = (float(v) // 30 * 30 for v in transform_points(lon, lat, LON_LAT, f"EPSG:{epsg}"))
    return GeoBox((cells, cells), Affine(30, 0, x - 15 * cells, 0, -30, y + 15 * cells), epsg)


def test_origins_of_known_tiles():
    origins = {"19LBJ": (199980, -1099980), "23KLA": (300000, -1899960), "35VLJ": (300000, 6900000)}
    for tile, origin in origins.items():
        assert (tile_grid(tile).affine.c, tile_grid(tile).affine.f) == origin
    assert tile_id("t6wvs") == "06WVS"
    with pytest.raises(CanopyscaleError, match="19LJJ"):
        tile_id("19LJJ")


def test_origins_and_names_match_nasas_table(shared):
    table = pd.read_csv(next((shared / "data/imagery/mgrs").glob("*.csv")), dtype={"TilID": str})
    misnamed = []
    for tile in table.itertuples():
        grid, south = tile_grid(tile.TilID), 10_000_000 * (tile.EPSG > 32700)
        assert (grid.affine.c, grid.affine.f + south) == (tile.Xstart, tile.Ystart)
        named = [name for name in tiles_over(footprint_of(grid)) if tile_grid(name) == grid]
        misnamed += [(tile.TilID, name) for name in named if name != tile.TilID]
    assert not misnamed


@pytest.mark.parametrize("epsg", [32619, 32618])
def test_a_marked_feature_lands_in_one_cell_from_all_products(tmp_path, epsg):
    lon, lat, tile = -71.7, -10.4, tile_grid("19LBJ")
    row, column = cells_at(tile, *transform_points(lon, lat, LON_LAT, tile.crs))
    spot = tile[row : row + 1, column : column + 1].boundingbox
    for product in ("hls", "l1", "l2"):
        source = around(lon, lat, 32619 if product == "hls" else epsg, cells=60)
        shift = 0 if product == "hls" else 15  # from a simulated cell to its Landsat pixel

        def surface(x, y, date, source=source, shift=shift):
            there = transform_points(spot.left + 15, spot.top - 15, tile.crs, source.crs)
            east, south = there[0] - (x + shift), (y - shift) - there[1]
            marked = (east >= -15) & (east < 15) & (south >= -15) & (south < 15)
            return np.broadcast_to(np.where(marked, 0.6, 0.1), (6, *x.shape))

        write_scenes(tmp_path / product, product, surface, source, ["2020-01-05"], cloud_cover=0)
        nir = load_imagery(tmp_path / product, tile="19LBJ").nir[0]
        assert nir.odc.crs == tile.crs
        assert nir.sel(x=spot.left + 15, y=spot.top - 15) > 0.5
        assert (nir > 0.5).sum() == 1


@pytest.mark.parametrize("resolution", [30, 90])
def test_a_transect_over_zones_and_the_equator_has_each_place_once(scenes, stage, resolution):
    [scene] = scenes("l2", ["2020-01-05"], around(-72, 0, 32618, cells=900), cloud_cover=0)
    cubes = stage.run({"resolution": resolution}, source=scene)
    assert {name[:3] for name in cubes} == {"18M", "18N", "19M", "19N"}
    lon, lat = np.linspace(-72.11, -71.89, 900), np.linspace(-0.11, 0.09, 900)
    owners, found = np.zeros(900, int), pd.DataFrame(np.nan, range(900), ["lon", "lat"])
    for tile in stage.tiles:
        assert tile.grid.affine.c % resolution == tile.grid.affine.f % resolution == 0
        x, y = transform_points(lon, lat, LON_LAT, tile.grid.crs)
        owned = tile.owns(x, y)
        owners += owned
        rows, columns = cells_at(tile.grid, x[owned], y[owned])
        cube = cubes[tile.name]
        assert np.isfinite(cube.nir.values[0, rows, columns]).all()
        centres = cube.x.values[columns], cube.y.values[rows]
        found.loc[owned] = np.column_stack(transform_points(*centres, tile.grid.crs, LON_LAT))
    assert (owners == 1).all()
    truth = Frame(None).locate(lon, lat, LON_LAT)
    assert (
        np.linalg.norm(Frame(None).locate_samples(found) - truth, axis=1).max() < 0.72 * resolution
    )


def test_overlapping_cropped_granules_share_their_ground_exactly(scenes, stage):
    for tile, columns in {"19LBJ": slice(3400, 3660), "19LCJ": slice(100, 700)}.items():
        [scene] = scenes("hls", ["2020-01-05"], tile_grid(tile)[:200, columns], tile=tile)
    stage.plan(source=scene.parent)
    owned = [tile.owned((slice(0, 200), slice(0, tile.grid.width))).sum() for tile in stage.tiles]
    assert sum(owned) == 200 * (3334 + 700 - 3400)


def test_an_area_crops_the_tile_and_keeps_a_halo(products, grid, stage, tmp_path):
    inner = grid[100:130, 50:90]
    box = shapely.box(*inner.boundingbox).buffer(-1)
    geopandas.GeoSeries([box], crs=str(grid.crs)).to_file(tmp_path / "my area.gpkg")
    stage.plan({"aoi": tmp_path / "my area.gpkg"}, halo=3, source=products / "hls")
    [tile] = stage.tiles
    assert tile.grid == grid[97:133, 47:93]
    assert tile.owned((slice(0, 36), slice(0, 46))).sum() == 30 * 40
    assert load_imagery(products / "l2", aoi=tmp_path / "my area.gpkg").odc.geobox == inner


@pytest.mark.parametrize("area", [{"bounds": [10, 10, 11, 11]}, {"tiles": ["23KLA"]}])
@pytest.mark.parametrize("product", ["hls", "l2"])
def test_an_area_without_scenes_says_where_they_are(products, stage, area, product):
    with pytest.raises(CanopyscaleError, match=r"No scene .* overlaps the area.*-71\.4"):
        stage.plan(area, source=products / product)


def test_imagery_over_several_tiles_needs_a_choice(scenes):
    [scene] = scenes("l2", ["2020-01-05"], around(-72, 0, 32618, cells=900), cloud_cover=0)
    with pytest.raises(CanopyscaleError, match="`tile`, `aoi` or `like`"):
        load_imagery(scene)
    assert load_imagery(scene, aoi=[-72.11, -0.11, -71.9, 0.11]).nir[0, 5:-5, 5:-5].notnull().all()


def test_large_plain_imagery_is_cut_into_tiles_that_overlap_by_the_halo(geotiff, stage):
    path = geotiff("red_2020.tif", np.full((6, 4200), 0.1, np.float32))
    stage.plan({"resolution": 90}, halo=2, source=path)
    assert [(t.name, t.grid.shape.yx) for t in stage.tiles] == [
        ("r0c0", (2, 1282)),
        ("r0c1", (2, 122)),
    ]
    assert sum(t.owned((slice(0, 2), slice(0, t.grid.width))).sum() for t in stage.tiles) == 2800


def test_a_resolution_must_be_a_multiple(products):
    with pytest.raises(CanopyscaleError, match=r"resolution = 100 .* Use 90"):
        load_imagery(products / "hls", resolution=100)
