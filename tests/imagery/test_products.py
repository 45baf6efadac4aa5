import re
import shutil
import tarfile

import dask
import numpy as np
import pytest
import rasterio
import xarray as xr

from canopyscale import CanopyscaleError, load_imagery
from canopyscale.core.grid import BANDS
from canopyscale.imagery.mtl import read_calibration
from canopyscale.imagery.painting import OpenScene

ROUNDING = 5.1e-5


def layer(folder, suffix):
    return next(iter(folder.glob(f"*T[12]_{suffix}.TIF")), None) or next(
        folder.glob(f"*.{suffix}.tif"), None
    )


def read(folder, suffix):
    with rasterio.open(layer(folder, suffix)) as raster:
        return raster.read(1)


def change(folder, suffix, where, value):
    with rasterio.open(layer(folder, suffix), "r+") as raster:
        values = raster.read(1)
        values[where] = value
        raster.write(values, 1)


def landsat_by_hand(folder, band, masked):
    numbers = (2, 3, 4, 5, 6, 7) if folder.name.startswith("LC") else (1, 2, 3, 4, 5, 7)
    number = numbers[BANDS.index(band)]
    if "_L2" in folder.name:
        stored = read(folder, f"SR_B{number}")
        values = stored * 2.75e-5 - 0.2
    else:
        keys = dict(re.findall(r"(\w+) = (\S+)", next(folder.glob("*MTL.txt")).read_text()))
        stored, zenith = read(folder, f"B{number}"), 90 - float(keys["SUN_ELEVATION"])
        if layer(folder, "SZA"):
            zenith = np.where(read(folder, "SZA") > 0, read(folder, "SZA") / 100, zenith)
        scale, offset = (float(keys[f"REFLECTANCE_{k}_BAND_{number}"]) for k in ("MULT", "ADD"))
        values = (stored * scale + offset) / np.cos(np.radians(zenith))
    values[stored == 0] = np.nan
    if masked:
        saturated = sum(1 << (n - 1) for n in numbers) | (0 if numbers[0] == 2 else 1 << 9)
        values[
            (read(folder, "QA_PIXEL") & 63 > 0) | (read(folder, "QA_RADSAT") & saturated > 0)
        ] = np.nan
    return values


def assert_landsat(source, folder, masked=True):
    like = layer(folder, "SR_B4") or layer(folder, "B4")
    cube = load_imagery(source, like=like, mask=None if masked else "none").load()
    for band in BANDS:
        np.testing.assert_allclose(
            cube[band][0], landsat_by_hand(folder, band, masked), 0, ROUNDING
        )


@pytest.mark.parametrize(
    "name, count", [("c2-crops", 7), ("c2-l2-decimated", 2), ("c2-australia-tiny", 2)]
)
def test_real_scenes_equal_a_calculation_by_hand(shared, name, count):
    folders = list((shared / "data/imagery" / name).glob("L*"))
    assert len(folders) == count
    for folder in folders:
        assert_landsat(folder, folder, masked=name != "c2-crops")


def test_real_bundles_are_read_in_place(shared, tmp_path):
    bundles = list((shared / "data/imagery/c2-australia-tiny/tar").iterdir())
    assert len(bundles) == 2
    for bundle in bundles:
        with tarfile.open(bundle) as archive:
            archive.extractall(tmp_path / bundle.stem, filter="data")
        assert_landsat(bundle, next((tmp_path / bundle.stem).rglob("*MTL.txt")).parent)


def test_real_files_that_cannot_be_used_give_the_true_reason(shared):
    folder = shared / "data/imagery"
    for pattern, reason in {
        "tm5-amazon-precollection": "pre-Collection",
        "hls-l30-single-layers/*19LBJ*": r"B01\.tif, which is damaged",
        "hls-l30-single-layers/*15UWP*": "lacks B02",
        "c2-crops/*231062*": 'lacks QA_PIXEL.*mask = "none"',
        "c2-crops/*017051*": "mixes processing levels",
    }.items():
        with pytest.raises(CanopyscaleError, match=reason):
            load_imagery(folder / pattern)


def test_real_metadata_formats_agree(shared):
    files = list((shared / "data/imagery/c2-australia-tiny").glob("LE07*/*_MTL.*"))
    first, *others = (read_calibration(f.read_bytes(), ["1", "7"], f.name) for f in files)
    assert others == [first, first]


@pytest.mark.parametrize("product", ["l1", "l2"])
def test_landsat_scales_and_masks(scenes, product):
    [scene] = scenes(product, ["2020-01-05"], cloud_cover=0)
    change(scene, "QA_PIXEL", np.s_[0, :8], 21824 | 1 << np.arange(8))
    change(scene, "QA_RADSAT", np.s_[1, :12], 1 << np.arange(12))
    change(scene, "B5" if product == "l1" else "SR_B5", np.s_[2, :3], 0)
    if product == "l1":
        change(scene, "SZA", np.s_[3, :3], [0, 2000, 6000])
    assert_landsat(scene, scene)
    assert_landsat(scene, scene, masked=False)
    chosen = load_imagery(scene, mask=["water", "snow"]).red[0, 0, :8]
    assert np.flatnonzero(chosen.isnull()).tolist() == [0, 5, 7]


def test_hls_masks_by_bit_and_keeps_negative_values(scenes):
    [scene] = scenes("hls", ["2020-01-05"], cloud_cover=0)
    change(scene, "Fmask", np.s_[0, :10], [1, 2, 4, 8, 16, 32, 64, 128, 192, 255])
    change(scene, "B04", np.s_[1, :2], [-9999, -50])
    red = load_imagery(scene).red[0].values
    assert np.flatnonzero(np.isnan(red[0])).tolist() == [1, 2, 3, 4, 9]
    np.testing.assert_allclose(red[1, :3], [np.nan, -0.005, read(scene, "B04")[1, 2] / 1e4], 1e-6)
    hazy = load_imagery(scene, mask="high_aerosol").red[0, 0]
    assert np.flatnonzero(hazy.isnull()).tolist() == [8, 9]


def test_s30_has_its_own_band_numbers_and_names_may_be_in_lower_case(scenes):
    [scene] = scenes("hls", ["2020-01-05"])
    expected = load_imagery(scene).load()
    for file in list(scene.iterdir()):
        name = file.name.replace("L30", "S30").replace("B05", "B8A").replace("B06", "B11")
        file.rename(scene / name.replace("B07", "B12").lower())
    for stray in ("notes.txt", "dem_2020.tif", f"{scene.name}.B04.tif.aux.xml", "._x.B04.tif"):
        (scene / stray).write_text("stray")
    xr.testing.assert_identical(load_imagery(scene), expected)


def test_a_granules_crs_comes_from_its_tile_id(scenes):
    [scene] = scenes("hls", ["2020-01-05"])
    expected = load_imagery(scene).load()
    for file in scene.iterdir():
        with rasterio.open(file, "r+") as raster:
            raster.crs = "EPSG:32719"
    xr.testing.assert_identical(load_imagery(scene), expected)


def test_loading_is_lazy_and_coarse_cells_need_all_their_pixels(products):
    with dask.config.set(scheduler=lambda *args, **kwargs: pytest.fail("computed")):
        fine, coarse = (load_imagery(products / "hls", size) for size in (None, 90))
    squares = fine.nir.values.reshape(3, 100, 3, 110, 3)
    np.testing.assert_allclose(coarse.nir, squares.mean((2, 4)), 0, ROUNDING)
    lenient = load_imagery(products / "hls", 90, min_coverage=0.5)
    assert (lenient.nir.notnull() == (np.isfinite(squares).sum((2, 4)) >= 5)).all()


def test_blocks_without_a_clear_pixel_are_not_read(scenes, grid, monkeypatch):
    [scene] = scenes("hls", ["2020-01-05"], grid, cloud_cover=0)
    change(scene, "Fmask", np.s_[:, :256], 2)
    reads, real = [], OpenScene.read
    monkeypatch.setattr(OpenScene, "read", lambda *call: reads.append(call[1:]) or real(*call))
    assert load_imagery(scene).red.count() == 300 * 74
    assert {window[1].start for role, window in reads if role == "red"} == {256}


def test_a_scene_present_twice_counts_once_and_the_reprocessed_one_wins(scenes, tmp_path):
    [scene] = scenes("l2", ["2020-01-05"], cloud_cover=0)
    with tarfile.open(scene.parent / f"{scene.name}.tar", "w") as bundle:
        bundle.add(scene, "nested")
    assert load_imagery(scene.parent).sizes["time"] == 1
    xr.testing.assert_identical(load_imagery(scene.parent / "*.tar"), load_imagery(scene))
    newer = scene.parent / "newer"
    newer.mkdir()
    for file in scene.iterdir():
        shutil.copy(file, newer / file.name.replace("20200114", "20230101"))
    change(newer, "QA_PIXEL", np.s_[:5], 8)
    xr.testing.assert_identical(load_imagery(scene.parent), load_imagery(newer))


def test_same_day_rows_are_masked_then_merged_even_over_midnight(scenes, grid):
    def flat(value):
        return lambda x, y, date: np.full((6, *x.shape), value)

    [north] = scenes("l2", ["2020-01-05"], grid[:40, :30], flat(0.1), cloud_cover=0)
    [south] = scenes("l2", ["2020-01-06"], grid[20:60, :30], flat(0.3), cloud_cover=0)
    for file in list(south.iterdir()):
        file.rename(south / file.name.replace("002067", "002068"))
    change(north, "QA_PIXEL", np.s_[30:], 8)
    [nir] = load_imagery(north.parent).nir.values
    assert nir[:30] == pytest.approx(0.1, abs=0.02)
    assert nir[30:] == pytest.approx(0.3, abs=0.02)


def test_mixed_levels_need_a_choice(products):
    with pytest.raises(CanopyscaleError, match=r'level = "hls".*"l1".*"l2"'):
        load_imagery(products)
    xr.testing.assert_identical(load_imagery(products, level=2), load_imagery(products / "l2"))


def test_a_borrowed_mask_gives_the_same_observations(scenes, products, grid):
    own = scenes("l2", ["2020-01-05", "2020-02-06", "2020-06-13"], grid, seed=7)
    layer(own[0], "QA_PIXEL").unlink()
    cube = load_imagery(own[0].parent, 90, mask_from=products / "hls")
    hls = load_imagery(products / "hls", 90).isel(time=[0, 2])
    xr.testing.assert_equal(cube.notnull(), hls.notnull())
    without_own = load_imagery(own[0].parent, 90, mask="none", mask_from=products / "hls")
    xr.testing.assert_equal(without_own, cube)


def test_nbar_removes_the_view_gradient_with_angles_from_the_twin(products):
    hls, raw = load_imagery(products / "hls"), load_imagery(products / "l2")
    assert abs(raw.nir - hls.nir).max() > 0.003
    for nbar in (
        load_imagery(products / "l2", nbar=True, angles_from=products / "l1"),
        load_imagery(products, level="l2", nbar=True),
    ):
        xr.testing.assert_allclose(nbar, hls, atol=1.1e-4)
    with pytest.raises(CanopyscaleError, match=r"lacks SZA.*angles_from"):
        load_imagery(products / "l2", nbar=True)


@pytest.mark.parametrize("product", ["hls", "l1"])
def test_angle_layers_are_degrees_where_the_bands_are_clear(products, product):
    scene = min((products / product).iterdir())
    cube = load_imagery(scene, angles=True).isel(time=0)
    for name, suffix in {"sun_zenith": "SZA", "view_zenith": "VZA"}.items():
        expected = np.where(cube.red.notnull(), read(scene, suffix) / 100, np.nan)
        np.testing.assert_allclose(cube[name], expected, 1e-6)


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"scale": 0.001}, "scaled twice"),
        ({"mask": "clouds"}, "Did you mean 'cloud'"),
        ({"bands": ["nri"]}, "'nri'"),
        ({"start": 2021}, "no scene from 2021-01-01"),
        ({"strat": 2021}, "Did you mean 'start'"),
        ({"aoi": [3e5, 0, 4e5, 1]}, "in degrees"),
    ],
)
def test_mistakes_in_settings_are_explained(products, settings, message):
    with pytest.raises(CanopyscaleError, match=message):
        load_imagery(products / "hls", **settings)
