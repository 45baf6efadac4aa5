import datetime
import struct

import numpy as np
import pytest
import xarray as xr

from canopyscale import CanopyscaleError, canopy_height
from canopyscale.core.files import find_files
from canopyscale.core.grid import transform_points
from canopyscale.reference.lidar.survey import open_survey
from canopyscale.simulate.lidar import write_transect

FOOT = 0.3048


@pytest.mark.parametrize(("crs", "z_unit"), [("EPSG:2992", FOOT), ("EPSG:2992+5703", 1)])
def test_feet_become_metres(forest, write, truth, crs, z_unit):
    points = forest()
    feet = {"x": points["x"] / FOOT, "y": points["y"] / FOOT, "z": points["z"] / z_unit}
    corner = 195_000 / FOOT, 258_000 / FOOT
    result = canopy_height(write(points | feet, crs=crs, corner=corner, form=6, scale=1e-4))
    np.testing.assert_allclose(result.height, truth(points), atol=0.02)
    np.testing.assert_allclose(np.diff(result.x), 30 / FOOT)


@pytest.mark.parametrize(("crs", "scale"), [("EPSG:31980", 1e-3), ("EPSG:4674", 1e-8)])
def test_a_neighbour_in_another_crs_joins_up(forest, write, crs, scale):
    points = forest()
    x, y = transform_points(points["x"] + 500_010, points["y"] + 8_900_010, "EPSG:31979", crs)
    is_east = points["x"] > 75
    east = write(points | {"x": x, "y": y}, "east.las", is_east, crs, (0, 0), scale=scale)
    whole = canopy_height(write(points))
    joined = canopy_height([write(points, "west.las", ~is_east), east], like=whole)
    np.testing.assert_allclose(joined.height, whole.height, atol=0.03)


def test_a_missing_crs_is_asked_for(forest, write):
    points = forest(30, 30)
    path = write(points, "bare.las", crs=None)
    with pytest.raises(CanopyscaleError, match=r"bare\.las has no CRS.*`crs`"):
        canopy_height(path)
    with pytest.raises(CanopyscaleError, match=r"bare\.las has a contradictory CRS.*`crs`"):
        canopy_height(path, crs=4326)
    xr.testing.assert_equal(canopy_height(path, crs="EPSG:31979"), canopy_height(write(points)))


@pytest.mark.parametrize("share", [0, 0.0005, 0.003, 0.5, 0.999])
@pytest.mark.parametrize(("name", "form"), [("cut.las", 1), ("cut.laz", 1), ("cut.laz", 6)])
def test_a_truncated_file_is_named_before_any_work(forest, write, name, form, share):
    path = write(forest(60, 60), name, form=form)
    write(forest(30, 30), "sound.las")
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(CanopyscaleError, match=f"{name} is truncated"):
        open_survey(find_files(path.parent))


@pytest.mark.parametrize("form", [1, 6])
def test_a_file_damaged_inside_is_named(forest, write, form):
    path = write(forest(), "bad.laz", form=form)
    data = bytearray(path.read_bytes())
    data[9000:60000] = np.random.default_rng(0).bytes(51000)
    path.write_bytes(data)
    with pytest.raises(CanopyscaleError, match=r"bad\.laz .*damaged"):
        canopy_height(path)


def test_stale_bounds_lose_no_points_unseen(forest, write):
    path = write(forest())
    data = bytearray(path.read_bytes())
    struct.pack_into("<d", data, 179, 500_050)  # the largest x
    path.write_bytes(data)
    with pytest.raises(CanopyscaleError, match="80 m outside the bounds"):
        canopy_height(path)


def test_empty_files_are_passed_over(forest, write):
    points = forest(30, 30)
    empty = write(points, "empty.las", keep=slice(0), crs=None)
    assert canopy_height([empty, write(points)])["count"].item() == 2700
    with pytest.raises(CanopyscaleError, match="hold no points"):
        canopy_height(empty)


def test_transects_by_contiguity_or_pattern(forest, write, tmp_path):
    points = forest(60, 30, 1)
    for name, east in {"a/T1_1.las": 0, "a/T2_1.las": 60, "b/T1_1.las": 3000}.items():
        write(points, name, corner=(500_000 + east, 8_900_000))
    files = find_files(tmp_path)
    survey = open_survey(files)
    assert survey.transects == ("T1_1", "T1_1", "T1_1 (2)")
    assert (survey.point_count, survey.period) == (5400, None)
    assert survey.footprint.bounds == pytest.approx((-69, -9.951, -68.972, -9.951), abs=1e-3)
    assert open_survey(files, pattern=r"(T\d)_").transects == ("T1", "T2", "T1")
    with pytest.raises(CanopyscaleError, match=r"matches nothing in T2_1\.las"):
        open_survey(files, pattern="T1")


@pytest.mark.parametrize("classified", [True, False])
def test_a_simulated_transect_has_its_height_and_date(tmp_path, classified):
    path, day = tmp_path / "transect.laz", datetime.date(2016, 9, 3)
    bounds = 500_010, 8_900_010, 500_190, 8_900_100
    fields = (lambda x, y: 27), (lambda x, y: 0.1 * (x - 5e5) + 80)
    write_transect(path, bounds, 31979, *fields, 4, 0, classified, flown=day)
    result = canopy_height(path)
    np.testing.assert_allclose(result.height, np.full((3, 6), 27), atol=0.15)
    np.testing.assert_allclose(result["count"], 3600, rtol=0.02)
    assert open_survey(find_files(path)).period == (day, day)
