"""Agreement with other tools on real clouds. With `-s`, these print the figures in the docs."""

import laspy
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import ndimage

from canopyscale import CanopyscaleError, canopy_height
from canopyscale.reference.lidar.blocks import POINT, SPAN
from canopyscale.reference.lidar.clouds import GROUND, LAST
from canopyscale.reference.lidar.patch import Patch
from canopyscale.reference.lidar.terrain import terrain_of


@pytest.fixture
def field(shared):
    return shared / "data/field"


def rms(values):
    return float(np.sqrt(np.mean(np.square(np.asarray(values)))))


def terrain_at(x, y, points, roles, ground):
    """The terrain that (n, 3) points of one block give, at places in the same coordinates."""
    batch = np.empty(len(points), POINT)
    batch["x"], batch["y"], batch["z"], batch["roles"] = *points.T, roles
    patch = Patch([batch])
    x, y = x - patch.corner[0], y - patch.corner[1]
    a, b, c = terrain_of(patch, ground)[(y // 2).astype(int), (x // 2).astype(int)].T
    return a + b * x + c * y


@pytest.mark.parametrize(
    ("answer", "pattern"),
    [
        ("MixedEucaNat_no_withheld", "brazil-als/MixedEucaNat.laz"),
        ("bcts_1_2", "temperate-als/bcts_[12].laz"),
        ("Topography", "temperate-als/Topography.laz"),
    ],
)
def test_p95_agrees_with_lidr(shared, field, answer, pattern):
    lidr = pd.read_csv(shared / f"answers/lidar_p95/{answer}.csv").query("n >= 100")
    ours = canopy_height(field / pattern).sel(x=xr.DataArray(lidr.x), y=xr.DataArray(lidr.y))
    error = rms(ours.height.values - lidr.p95)
    print(f"{answer}: {error:.3f} m on {len(lidr)} cells")
    assert error < 0.1
    np.testing.assert_array_equal(ours["count"], lidr.n_floor)


def test_the_terrain_agrees_with_fusion(field):
    points = laspy.read(field / "fusion-ducke/ducke_grd.laz").xyz - (174_708, 9_674_355, 0)
    fusion = np.loadtxt(field / "fusion-ducke/ducke_surface.asc.gz", skiprows=6)[::-1]
    differences = []
    for south in (0, 340):  # the site is longer than a block
        half = points[(points[:, 1] >= south) & (points[:, 1] < south + 340)] - (0, south, 0)
        known = fusion[south : south + 340] > -9999
        rows, columns = np.nonzero(ndimage.binary_erosion(known, iterations=3))
        ours = terrain_at(columns, rows, half, GROUND, "provided")  # FUSION's values are at nodes
        differences.extend(ours - fusion[rows + south, columns])
    print(
        f"FUSION: {rms(differences):.3f} m, bias {np.mean(differences):.3f} m, {len(differences)}"
    )
    assert rms(differences) < 0.25


def test_our_ground_beats_smrf_in_forest(shared, field):
    smrf = pd.read_csv(shared / "answers/ground_filters/forest.csv").query("filter == 'smrf'")
    errors = []
    for name, theirs in zip(smrf.file, smrf.p95_rmse, strict=True):
        path, crs = shared / "data" / name, 31982 if "Amazon" in name else None
        provided, own = (canopy_height(path, ground=g, crs=crs) for g in ("provided", "classify"))
        errors.append(rms((own.height - provided.height).values[provided["count"] >= 100]))
        print(f"{path.name}: {errors[-1]:.2f} m, SMRF {theirs:.2f} m")
    assert max(errors) < 0.3
    assert np.mean(errors) < smrf.p95_rmse.mean()


def test_isprs_samples(field):
    """Points within 0.5 m of our terrain count as ground, which is SMRF's threshold."""
    scores = []
    for path in sorted((field / "isprs").glob("*.laz")):
        cloud = laspy.read(path)
        points = cloud.xyz - (*cloud.header.mins[:2] - 0.01, 0)
        assert points[:, :2].max() < SPAN
        x, y, z = points.T
        is_ground = np.asarray(cloud.classification) == 2
        is_wrong = is_ground != (np.abs(z - terrain_at(x, y, points, LAST, "classify")) < 0.5)
        scores.append([is_wrong[is_ground].mean(), is_wrong[~is_ground].mean(), is_wrong.mean()])
    print("ISPRS type I, type II, total:", (100 * np.mean(scores, axis=0)).round(1))
    assert len(scores) == 15
    assert np.mean(scores, axis=0)[2] < 0.07


@pytest.mark.parametrize(
    ("name", "crs", "tallest"),
    [
        ("4_6_crop.las", None, 14),
        ("autzen_test.copc.laz", None, 47),
        ("autzen_trim.laz", None, 29),
        ("file_with_both_wkt_and_geotiff_vlrs.las", None, 13),
        ("ign_lidarhd_pf8.laz", None, 12),
        ("las14_pdrf6.laz", None, 12),
        ("mvk-thin.las", "EPSG:2255", 35),
        ("simple.copc.laz", "EPSG:2992", 40),
    ],
)
def test_every_format_gives_metres_or_a_reason(field, name, crs, tallest):
    path = field / "las-formats" / name
    if crs:
        with pytest.raises(CanopyscaleError, match=f"{name} has a contradictory CRS.*`crs`"):
            canopy_height(path)
    assert canopy_height(path, crs=crs).height.max() == pytest.approx(tallest, rel=0.2)


@pytest.mark.parametrize(
    "name",
    [
        "temperate-als/Megaplot.laz",
        "temperate-als/MixedConifer.laz",
        "amazon-als/leafR_lidar_example.laz",
    ],
)
def test_normalised_clouds_are_recognised(field, name):
    cloud = laspy.read(field / name)
    x, y, z = cloud.xyz[np.asarray(cloud.return_number) == 1].T
    expected = pd.Series(z).groupby([-(y // 30), x // 30]).quantile(0.95).unstack()
    result = canopy_height(field / name, crs=31982 if "leafR" in name else None)
    np.testing.assert_allclose(result.height, expected, atol=1e-4)
