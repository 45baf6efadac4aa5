from datetime import date

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely

from canopyscale import CanopyscaleError
from canopyscale.reference.plots import diagnose_misplaced, read_plots

AREA = shapely.box(-46.6, -17.8, -46.5, -17.7)
LON, LAT = np.array([-46.55, -46.54]), np.array([-17.72, -17.73])
EAST, NORTH = shapely.get_coordinates(gpd.points_from_xy(LON, LAT, crs=4326).to_crs(31983)).T


def table(**columns):
    return pd.DataFrame({"volume": [100, 200], **columns})


@pytest.mark.parametrize(
    "names", [("X", "Y"), ("E", "N"), ("UTM_X", "UTM_Y"), ("Este (m)", "Norte (m)")]
)
def test_usual_coordinate_names_are_found(names):
    columns = dict(zip(names, (EAST, NORTH), strict=True))
    plots = read_plots(table(lon=LON, lat=LAT, **columns), "Volume", crs=31983, located=True)
    assert list(plots.geometry.x) == list(EAST)
    assert list(plots) == ["Volume", "geometry"]


def test_longitude_and_latitude_need_no_crs_and_may_be_sexagesimal():
    plots = read_plots(
        table(Longitude=["46°33'W", "-46,5"], lat=["17° 43' 12\" S", "-17.5"]), "volume"
    )
    assert plots.crs.to_epsg() == 4326
    np.testing.assert_allclose(plots.get_coordinates(), [[-46.55, -17.72], [-46.5, -17.5]])


def test_a_table_of_predictors_needs_no_crs_and_no_coordinates():
    local = read_plots(table(x=[0, 5], y=[0, 6], b4=["0,3", "NA"]), "volume", numeric=["b4"])
    assert local.crs is None
    assert list(local.geometry.y) == [0, 6]
    np.testing.assert_array_equal(local["b4"], [0.3, np.nan])
    nowhere = read_plots(table(X=[1, 2], N=[900, 1100], fold=[1.0, 2.0]), "volume", keep=["fold"])
    assert nowhere.geometry.isna().all()
    assert list(nowhere["fold"]) == ["1", "2"]


def test_rows_left_out_are_counted():
    rows = {
        "lon": [-46, -46, None, 0, -46],
        "lat": [-17, -17, -17, 0, -17],
        "a": [1, -9999, 3, 4, None],
        "b": [None, None, 3, 4, 5],
        "Data": ["25/06/2009"] * 5,
    }
    plots = read_plots(pd.DataFrame(rows), ["a", "b"])
    np.testing.assert_array_equal(plots[["a", "b"]], [[1, np.nan], [np.nan, 5]])
    assert plots.attrs["dropped"] == {"no target value": 1, "no coordinates": 2}
    assert plots.attrs["period"] == (date(2009, 6, 25), date(2009, 6, 25))


def test_files_in_different_systems_are_joined_and_polygons_repaired(tmp_path):
    bow_tie = shapely.Polygon([(0, 0), (20, 20), (20, 0), (0, 20)])
    polygons = [shapely.affinity.translate(bow_tie, *xy) for xy in zip(EAST, NORTH, strict=True)]
    gpd.GeoDataFrame(table(), geometry=polygons, crs=31983).to_file(tmp_path / "a.gpkg")
    table(lon=LON, lat=LAT).to_csv(tmp_path / "b.csv")
    plots = read_plots(tmp_path, "volume")
    assert list(plots.area) == pytest.approx([200, 200, 0, 0])
    assert list(plots.geometry[2:].x) == pytest.approx(EAST)


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"x": EAST, "y": NORTH}, {}, "does not say which CRS"),
        ({"a": EAST, "b": NORTH}, {}, "Set `x` and `y` to two of its columns: volume, a, b"),
        ({"x": EAST, "y": NORTH}, {"crs": 4326}, "cannot be degrees"),
        ({"x": LON, "y": LAT}, {"crs": 31983}, "looks like degrees"),
        ({"x": NORTH, "y": EAST}, {"crs": 31983}, "swapped"),
        ({"lon": [45, 45], "lat": [-122, -122]}, {}, "swapped"),
        ({"x": EAST, "y": NORTH}, {"crs": "UTM 23"}, "not a known CRS"),
        ({"x": EAST, "y": NORTH, "E": EAST, "N": NORTH}, {}, "several columns"),
        ({"x": EAST, "y": NORTH}, {"keep": ["volum"]}, "Did you mean 'volume'"),
    ],
)
def test_mistakes_are_named(columns, options, message):
    with pytest.raises(CanopyscaleError, match=message):
        read_plots(table(**columns), "volume", located=True, **options)


@pytest.mark.parametrize(
    ("x", "y", "crs", "message"),
    [
        (LAT, LON, 4326, "seem swapped"),
        (NORTH, EAST, 31983, "seem swapped"),
        (EAST, NORTH, 31982, 'crs = "EPSG:31983"'),
        (EAST, NORTH, 32623, 'crs = "EPSG:32723"'),
        (EAST, NORTH, 4326, "as metres in WGS 84 / UTM zone 23S"),
        (LON, LAT, 5880, "as degrees"),
        (LON, -LAT, 4326, "minus sign"),
        (EAST / 1000, NORTH / 1000, 31983, "kilometres"),
        (LON + 3, LAT, 4326, "They lie around longitude -43.5450"),
    ],
)
def test_misplaced_plots_are_diagnosed(x, y, crs, message):
    plots = gpd.GeoDataFrame(geometry=gpd.points_from_xy(x, y), crs=crs)
    assert message in diagnose_misplaced(plots, AREA)


def test_a_tree_list_is_summarised_for_a_stand_variable():
    trees = pd.DataFrame(
        {"plot": [1, 1, 2], "dbh": 20, "plot_area": 100, "lon": [-46, -46.2, -45], "lat": -17}
    )
    plots = read_plots(trees, "basal_area", keep=["plot"], located=True)
    assert list(plots["basal_area"]) == pytest.approx([2 * np.pi, np.pi])
    assert list(plots.geometry.x) == pytest.approx([-46.1, -45])
    assert plots.attrs["plot_area"] == 100
    with pytest.raises(CanopyscaleError, match="form_factor"):
        read_plots(trees, "volume")


def test_real_plots(shared):
    plots = read_plots(shared / "data/field/fazenda-modelo/Modelo_parcelas.shp", "vtcc")
    assert (len(plots), plots.crs.to_epsg(), plots["vtcc"][0]) == (13, 31983, 247.2)
    for name, target, separator, options in [
        ("bartlett/BEF.csv", "BAREA02_TOT", ",", {"x": "XUTM", "y": "YUTM"}),
        ("laranja-2015/fase1.csv", "ElevP90", ";", {}),
    ]:
        path = shared / "data/field" / name
        expected = pd.read_csv(path, sep=separator)[target].dropna()
        np.testing.assert_allclose(read_plots(path, target, **options)[target], expected)
