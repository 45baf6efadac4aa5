import datetime

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from affine import Affine
from odc.geo.geobox import GeoBox

from canopyscale import CanopyscaleError, load_imagery
from canopyscale.core.grid import BANDS, grid_coordinates
from canopyscale.imagery.dates import periods_in

STORED = np.random.default_rng(0).integers(100, 5000, (6, 12, 15)).astype(np.int16)


def values(cube, time=0):
    return cube[list(BANDS)].isel(time=time).to_array().values


@pytest.mark.parametrize(
    "name",
    [
        *("a_2016-03-27", "2016_3_27 b", "2016.03.27", "LC08_231062_20160327_20200101"),
        *("s20160327T143000", "20160327143000", "MOD.A2016087.h11", "doy2016087_aid0001"),
        *("2016_087", "27-03-2016", "03_27_2016", "27032016", "27Mar2016", "March 27, 2016"),
        *("2016-mar-27", "hls_2016-03-27_12-27-08", "2016/03/27/red", "2016-03-27/swir1"),
    ],
)
def test_days_in_names(name):
    assert periods_in([f"/data/{name}.tif"]) == [(datetime.date(2016, 3, 27), 1)]


def test_months_years_and_doubtful_dates():
    names = ["x_2016-02.tif", "Feb2016.tif", "201602.tif", "bap2016_10m.tif", "dem_12016.tif"]
    february, year = (datetime.date(2016, 2, 1), 29), (datetime.date(2016, 1, 1), 366)
    assert periods_in(names) == [february] * 3 + [year, None]
    exported = periods_in(["export20240101_2016.tif", "export20240101_2017.tif"])
    assert [period.start.year for period in exported] == [2016, 2017]
    assert periods_in(["01-02-2016.tif", "13-02-2016.tif"])[0].start.month == 2
    with pytest.raises(CanopyscaleError, match="date_format"):
        periods_in(["01-02-2016.tif"])
    assert periods_in(["x_01-02-16.tif"], "%m-%d-%y")[0].start == datetime.date(2016, 1, 2)


def test_real_composites_keep_their_own_grid(shared):
    import rioxarray

    folder = shared / "data/field/foster-afrf"
    cube = load_imagery(folder, bands=BANDS, scale=1e-4)
    expected = rioxarray.open_rasterio(folder / "Landsat_BAP_2007.tif", masked=True)
    assert cube.time.dt.year.values.tolist() == [2006, 2007, 2008]
    np.testing.assert_allclose(cube.y, expected.y, 0, 1e-6)
    np.testing.assert_allclose(values(cube, 1), expected / 1e4, 0, 5.1e-5)


def test_real_stacks_are_read_by_their_band_descriptions(shared):
    import rioxarray

    folder = shared / "data/imagery/hls-s30-exeter"
    stack = rioxarray.open_rasterio(min(folder.iterdir())).values
    expected = np.where((stack[4] & 30 == 0) & (stack[3] != -9999), stack[3] / 1e4, np.nan)
    np.testing.assert_allclose(load_imagery(folder).nir[0], expected, 1e-6)


def test_stacks_in_any_band_order_with_strays_beside_them(geotiff, tmp_path):
    for year in (2016, 2017):
        geotiff(f"my scenes/composite {year}.TIF", STORED[::-1])
    geotiff("my scenes/dem.tif", STORED[0])
    geotiff("my scenes/preview.tif", STORED[:3])
    cube = load_imagery(tmp_path / "my scenes", bands=BANDS[::-1], scale=1e-4, start=2017)
    assert cube.sizes["time"] == 1
    np.testing.assert_allclose(values(cube), STORED / 1e4, 1e-6)


@pytest.mark.parametrize("words", [BANDS, ("B2", "B3", "B4", "B8", "B11", "B12")])
def test_one_file_per_band_with_a_qa_file(geotiff, tmp_path, words):
    qa = np.arange(12 * 15, dtype=np.uint8).reshape(12, 15)
    for date in ("2016-01-01", "2016-01-17"):
        for word, band in zip(words, STORED, strict=True):
            geotiff(f"site_{date}_{word}.tif", band)
        geotiff(f"qa_{date}.tif", qa)
    with pytest.raises(CanopyscaleError, match="qa_bits"):
        load_imagery(tmp_path, bands=BANDS, scale=1e-4)
    cube = load_imagery(tmp_path, bands=BANDS, scale=1e-4, qa_bits=[0, 3])
    np.testing.assert_allclose(values(cube, 1), np.where(qa & 9, np.nan, STORED / 1e4), 1e-6)
    (tmp_path / f"site_2016-01-17_{words[3]}.tif").unlink()
    with pytest.raises(CanopyscaleError, match=r"2016-01-17.*lacks nir"):
        load_imagery(tmp_path, bands=BANDS, scale=1e-4, mask="none")


@pytest.mark.parametrize(
    "dtype, gap, tag",
    [("float64", -1.7e308, -1.7e308), ("uint16", 0, None), ("uint16", 65535, None)],
)
def test_gaps_are_nodata_whether_declared_or_not(geotiff, dtype, gap, tag):
    stored = STORED.astype(dtype)
    stored[:, :8] = gap
    cube = load_imagery(geotiff("2016.tif", stored, names=BANDS, nodata=tag), scale=1e-4)
    assert (np.isnan(values(cube)) == (stored == gap)).all()


@pytest.mark.parametrize(
    "files, settings, message",
    [
        ({"2016.tif": STORED}, {"bands": BANDS}, r"2016\.tif looks unscaled"),
        (
            {"2016.tif": STORED / 1e4, "2017.tif": STORED},
            {"bands": BANDS},
            r"2017\.tif looks unscaled",
        ),
        ({"2016.tif": STORED / 1e4}, {"bands": BANDS, "scale": 1e-4}, "scaled twice"),
        ({"2016.tif": STORED}, {}, "does not say which"),
        ({"2016.tif": STORED}, {"bands": BANDS[:4]}, "has 6 band"),
        ({"2016.tif": STORED, "last.tif": STORED}, {"bands": BANDS}, r"last\.tif holds no date"),
        ({"2016_wet.tif": STORED, "2016_dry.tif": STORED}, {"bands": BANDS}, "same date"),
        ({}, {}, "No file"),
    ],
)
def test_mistakes_in_plain_files_are_explained(geotiff, tmp_path, files, settings, message):
    for name, stored in files.items():
        geotiff(name, stored)
    with pytest.raises(CanopyscaleError, match=message):
        load_imagery(tmp_path, **settings)


def test_a_missing_crs_can_be_given(geotiff):
    path = geotiff("composite.tif", STORED / 1e4, names=BANDS, crs=None)
    with pytest.raises(CanopyscaleError, match="has no CRS"):
        load_imagery(path)
    assert load_imagery(path, crs=32619).odc.crs.epsg == 32619
    for wrong, message in {"EPSG:4326": "no place on Earth", "EPSG:999999": "is no CRS"}.items():
        with pytest.raises(CanopyscaleError, match=message):
            load_imagery(path, crs=wrong)


def test_rasters_in_degrees_go_on_an_hls_tile(geotiff, stage):
    degrees = GeoBox((12, 15), Affine(0.00027, 0, -71.4, 0, -0.00027, -10.2), "EPSG:4326")
    path = geotiff("2016.tif", STORED / 1e4, degrees, BANDS)
    [(name, cube)] = stage.run(source=path).items()
    assert (name, cube.odc.geobox.resolution.x) == ("19LBJ", 30)
    assert cube.red.count() == pytest.approx(12 * 15, rel=0.15)
    np.testing.assert_allclose(values(load_imagery(path, like=path)), STORED / 1e4, 1e-6)


@pytest.fixture
def own_cube(grid):
    stored = np.random.default_rng(1).integers(-50, 5000, (6, 20, 30, 36)) / 1e4
    stored[:, stored[0] < 0.1] = np.nan
    times = pd.date_range("2016-01-01", periods=20, freq="16D")
    bands = {band: (("time", "y", "x"), each) for band, each in zip(BANDS, stored, strict=True)}
    return xr.Dataset(bands, {"time": times, **grid_coordinates(grid[:30, :36])})


@pytest.mark.parametrize(
    "reshape, zarr_format",
    [
        (lambda cube: cube.chunk(time=-1, y=7, x=9), 3),
        (lambda cube: cube.chunk(time=1).transpose("x", "y", "time"), 2),
        (lambda cube: cube.isel(y=slice(None, None, -1), time=slice(None, None, -1)), 3),
        (lambda cube: cube.to_array("band").to_dataset(name="reflectance"), 2),
        (lambda cube: cube.rename(swir1="SWIR16", nir="nir08"), 3),
    ],
)
@pytest.mark.parametrize("packed", [False, True])
def test_a_users_cube_in_any_layout(own_cube, tmp_path, stage, reshape, zarr_format, packed):
    stored = reshape(own_cube)
    packing = {"dtype": "int16", "scale_factor": 1e-4, "add_offset": 0.1, "_FillValue": -32768}
    encoding = dict.fromkeys(stored.data_vars, packing) if packed else None
    stored.to_zarr(tmp_path / "own", zarr_format=zarr_format, encoding=encoding, consolidated=False)
    [cube] = stage.run(source=tmp_path / "own").values()
    xr.testing.assert_allclose(cube.drop_vars("spatial_ref"), own_cube.drop_vars("spatial_ref"))
    assert cube.odc.geobox == own_cube.odc.geobox


@pytest.mark.parametrize("file", ["zarr.json", "nir/c/0/0/0"])
def test_a_damaged_cube_is_named(own_cube, tmp_path, file):
    own_cube.to_zarr(tmp_path / "own.zarr", consolidated=False)
    (tmp_path / "own.zarr" / file).write_text("{")
    with pytest.raises(CanopyscaleError, match=r"Cannot read .*own\.zarr"):
        load_imagery(tmp_path / "own.zarr").load()


def test_an_unscaled_cube_is_refused(own_cube, tmp_path):
    (own_cube * 1e4).to_zarr(tmp_path / "own.zarr", consolidated=False)
    with pytest.raises(CanopyscaleError, match="unscaled"):
        load_imagery(tmp_path / "own.zarr")
    np.testing.assert_allclose(
        load_imagery(tmp_path / "own.zarr", scale=1e-4).red, own_cube.red, 1e-6
    )
