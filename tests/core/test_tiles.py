import numpy as np
import pandas as pd
import pyproj
import pytest
import shapely
from affine import Affine
from odc.geo.geobox import GeoBox

from canopyscale.core.frame import Frame
from canopyscale.core.grid import LON_LAT, cell_ids, transform_points
from canopyscale.core.tiles import make_tiles


def footprint(zone, left, top):
    return GeoBox((3660, 3660), Affine(30, 0, left, 0, -30, top), f"EPSG:{32600 + zone}")


# Four tiles that meet at 72 degrees west, where zones 18 and 19 do.
FOOTPRINTS = {
    "18LYP": footprint(18, 699_960, -1_099_980),
    "18LZP": footprint(18, 799_980, -1_099_980),
    "19LBJ": footprint(19, 199_980, -1_099_980),
    "19LBK": footprint(19, 199_980, -999_960),
}


@pytest.mark.parametrize("area", [None, shapely.Point(-71.6, -10.3).buffer(0.25)])
def test_every_place_has_one_owner(area):
    lon, lat = np.random.default_rng(0).uniform([-72.8, -10.8], [-71, -10], (20_000, 2)).T
    owners = sum(
        tile.owns(*transform_points(lon, lat, LON_LAT, tile.grid.crs)).astype(int)
        for tile in make_tiles(FOOTPRINTS, FOOTPRINTS, area)
    )
    inside = np.ones(len(lon), int) if area is None else shapely.contains_xy(area, lon, lat)
    np.testing.assert_array_equal(owners, inside)


def test_a_tie_in_depth_goes_to_one_tile():
    pair = {"a": footprint(19, 0, 0), "b": footprint(19, 100_020, 0)}
    x, y = np.array([104_910.0, 104_911.0]), np.full(2, -50_000.0)
    assert [list(t.owns(x, y)) for t in make_tiles(pair, pair)] == [[True, False], [False, True]]


def test_a_cell_keeps_its_id_in_any_crop():
    grid = FOOTPRINTS["19LBJ"]
    rows, columns = np.indices((40, 40)).reshape(2, -1)
    ids = cell_ids(grid, rows + 7, columns + 11)
    assert len(set(ids)) == 1600
    np.testing.assert_array_equal(ids, cell_ids(grid[7:, 11:], rows, columns))


def test_distances_across_zones_are_true():
    samples = pd.DataFrame({"lon": [-72.01, -71.99], "lat": -10.0, "epsg": [32618, 32619]})
    samples = samples.assign(x=[827_800.0, 172_200.0], y=-1_106_900.0)
    a, b = Frame.of(samples).locate_samples(samples)
    true = pyproj.Geod(ellps="WGS84").line_length(samples["lon"], samples["lat"])
    assert np.linalg.norm(a - b) == pytest.approx(true, abs=1e-3)
