import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from canopyscale import CanopyscaleError
from canopyscale.core.grid import cell_centres
from canopyscale.core.overlap import covered_shares, edges_of
from canopyscale.core.units import Ledger
from canopyscale.mapping.settings import MapSettings
from canopyscale.mapping.zones import read_zones, zones_unit

pytestmark = pytest.mark.filterwarnings("error")
LEFT, TOP = 811_020, -1_104_000


@pytest.fixture(scope="module")
def mapped(landscape, tmp_path_factory):
    return landscape.map(tmp_path_factory.mktemp("mapped"))


def box(left, top, right, bottom):
    """From columns and rows of the first tile."""
    return shapely.box(LEFT + 30 * left, TOP - 30 * bottom, LEFT + 30 * right, TOP - 30 * top)


def totals(mapped, path, names, shapes, crs=32618, **settings):
    gpd.GeoDataFrame({"stand": names}, geometry=shapes, crs=32618).to_crs(crs).to_file(path)
    output, predicted = mapped
    unit = zones_unit(output, [predicted], MapSettings(zones=path, **settings))
    Ledger(output).complete([unit])
    return pd.read_csv(output.url("zones.csv"), index_col="zone"), Ledger(output).summary(unit)[0]


@given(st.integers(0, 10_000), st.booleans())
def test_shares_equal_the_areas_of_intersections(seed, on_cell_edges):
    corners = np.random.default_rng(seed).uniform(-3, 12, (9, 2))
    tangle = shapely.Polygon(corners.round() if on_cell_edges else corners)
    shape = shapely.make_valid(tangle, method="structure", keep_collapsed=False) - shapely.box(
        4, 4, 5.5, 6
    )
    rows, columns = np.mgrid[1:8, 2:10]
    expected = shapely.area(shape & shapely.box(columns, rows, columns + 1, rows + 1))
    _, edges = edges_of(np.array([shapely.box(0, 0, 1, 1), shape]))
    np.testing.assert_allclose(covered_shares(edges, 1, 2, 7, 8), expected, atol=2e-9)


@pytest.mark.parametrize("crs", [32618, 4326])
def test_figures_are_weighted_by_covered_area(mapped, tmp_path, crs):
    shape = shapely.Point(LEFT + 900, TOP - 600).buffer(400) | box(505.3, 5.2, 519.9, 9.5)
    table, _ = totals(mapped, tmp_path / "z.gpkg", ["one"], [shape], crs)
    with rasterio.open(mapped[0].url("maps/h/a.tif")) as file:
        values = file.read(1)[:40, :530].astype(float)
    rows, columns = np.nonzero(np.isfinite(values))
    hectares = shapely.area(shape & box(columns, rows, columns + 1, rows + 1)) / 1e4
    values, zone = values[rows, columns], table.loc["one"]
    mean = np.average(values, weights=hectares)
    assert zone.area_ha == pytest.approx(shape.area / 1e4) and zone.covered_ha < zone.area_ha - 5
    assert zone.covered_ha == pytest.approx(hectares.sum(), rel=1e-5)
    assert zone["mean"] == pytest.approx(mean, rel=1e-5)
    assert zone.total == pytest.approx(hectares @ values, rel=1e-5)
    spread = np.sqrt(np.average((values - mean) ** 2, weights=hectares))
    assert zone["std"] == pytest.approx(spread, rel=1e-4)
    assert (zone.target, zone.model, zone.selected) == ("height", "linear", True)


def test_overlaps_count_once(mapped, tmp_path):
    shapes = [box(100, 40, 200, 120), box(500, 20, 630, 120), box(150, 40, 250, 120)]
    table, overall = totals(mapped, tmp_path / "z.shp", ["tiles", "utm", "shifted"], shapes)
    assert table.covered_ha["tiles"] == pytest.approx(100 * 80 * 0.09)
    assert table.covered_ha["utm"] == pytest.approx(130 * 100 * 0.09, rel=3e-3)
    assert overall["covered_ha"] == pytest.approx(table.covered_ha["utm"] + 150 * 80 * 0.09)


def test_intervals_allow_for_correlated_errors(landscape, mapped, tmp_path):
    table, _ = totals(mapped, tmp_path / "z.gpkg", [7], [box(490, 10, 530, 50)])
    x, y = cell_centres(landscape.tiles[0].grid[10:50, 490:530])
    cells = np.column_stack([x.ravel(), y.ravel()])
    margin = 1.645 * 2 * np.sqrt(0.37 * np.exp(-cdist(cells, cells) / 300).mean())
    zone = table.loc[7]
    assert zone.mean_upper - zone["mean"] == pytest.approx(margin, rel=0.06)
    assert zone.total - zone.total_lower == pytest.approx(margin * zone.covered_ha, rel=0.06)


def test_untidy_polygons(mapped, tmp_path):
    corners = shapely.get_coordinates(box(40, 10, 60, 30))
    stands = {
        "bow tie": shapely.Polygon(corners[[0, 2, 1, 3]]),
        "overlapping parts": shapely.MultiPolygon([box(40, 0, 50, 10), box(45, 0, 55, 10)]),
        "with a line": shapely.GeometryCollection([box(0, 0, 5, 5), shapely.LineString(corners)]),
        "=tiny": box(3.1, 3.1, 3.2, 3.2),
        "elsewhere": box(-900, 0, -890, 10),
        "no shape": None,
    }
    names, shapes = (
        [*stands, "twice", "twice"],
        [*stands.values(), box(0, 0, 4, 4), box(2, 0, 6, 4)],
    )
    table, _ = totals(mapped, tmp_path / "z.gpkg", names, shapes, zone_id="stand")
    assert list(table.index) == [name.replace("=", "'=") for name in names[:-1]]
    np.testing.assert_allclose(table.covered_ha / 0.09, [200, 150, 25, 0.01, 0, 0, 24])
    assert table["total"].isna().tolist() == [False] * 4 + [True, True, False]


def test_zones_are_named_by_a_column_that_tells_them_apart(tmp_path):
    path, shapes = str(tmp_path / "z.gpkg"), [box(0, 0, 1, 1), box(1, 0, 2, 1)]
    table = gpd.GeoDataFrame({"clone": ["a", "a"], "ha": [1.5, 2.5]}, geometry=shapes, crs=32618)
    table.to_file(path)
    assert read_zones(path, None)[0] == [1, 2]
    table.assign(talhão=["01", "1"]).to_file(path)
    assert read_zones(path, None)[0] == ["01", "1"]
    with pytest.raises(CanopyscaleError, match="Did you mean 'talhão'"):
        read_zones(path, "talhao")
    table.set_geometry(table.centroid).to_file(path)
    with pytest.raises(CanopyscaleError, match="no polygons"):
        read_zones(path, None)


def test_the_polygons_of_a_geopackage_are_found_among_its_layers(tmp_path):
    path, stands = str(tmp_path / "farm.gpkg"), gpd.GeoSeries([box(0, 0, 1, 1)], crs=32618)
    stands.centroid.to_file(path, layer="plots")
    stands.to_file(path, layer="stands")
    assert read_zones(path, None)[1].shapes[0].equals(stands[0])
    stands.to_file(path, layer="reserves")
    with pytest.raises(CanopyscaleError, match="several layers"):
        read_zones(path, None)


def test_many_zones_on_a_cluster_keep_their_order(mapped, tmp_path, client):
    rng = np.random.default_rng(0)
    left, top, width = (
        rng.uniform(40, 500, 1500),
        rng.uniform(0, 130, 1500),
        rng.uniform(1, 3, 1500),
    )
    shapes = box(left, top, left + width, top + 2)
    table, _ = totals(mapped, tmp_path / "z.gpkg", np.arange(1500)[::-1], shapes)
    np.testing.assert_allclose(table.covered_ha, width * 2 * 0.09)
    assert (table.mean_lower < table["mean"]).all()
