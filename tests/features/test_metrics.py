import warnings
from itertools import combinations

import dask
import numpy as np
import pytest
import rioxarray  # noqa: F401
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

from canopyscale import CanopyscaleError, temporal_metrics
from canopyscale.core.grid import BANDS
from canopyscale.features.sorting import LANES, RUN, sort_lanes
from canopyscale.features.undecoded import undecoded

DIMS = ("time", "y", "x")


def make_cube(dates=12, shape=(7, 11), clear=0.6, seed=0, holes=0.1):
    """Stored integers, with clouds common to all bands and holes of each band's own."""
    rng = np.random.default_rng(seed)
    cloud = rng.random((dates, *shape)) > clear
    cloud[:, 0, 0] = True
    attributes = {"_FillValue": -9999, "scale_factor": 1e-4}
    bands = {}
    for name in BANDS:
        values = rng.integers(-200, 1200 if name == "blue" else 5000, cloud.shape, dtype=np.int16)
        values[cloud | (rng.random(cloud.shape) < holes)] = -9999
        bands[name] = (DIMS, values, attributes)
    return xr.Dataset(bands)


def ratio(numerator, denominator):
    return numerator / np.where(denominator > 0, denominator, np.nan)


def nd(a, b):
    return ratio(a - b, a + b)


def assert_percentiles(metrics, variables, percentiles, tolerance=1e-6):
    for name, series in variables.items():
        with warnings.catch_warnings(action="ignore"):
            expected = np.nanpercentile(series, percentiles, axis=0)
        for percentile, layer in zip(percentiles, expected, strict=True):
            actual = metrics[f"{name}_p{percentile:.15g}"]
            assert actual.dtype == np.float32
            np.testing.assert_allclose(actual, layer, rtol=tolerance, atol=tolerance, err_msg=name)


def amazon_variables(cube):
    bands = {name: cube[name].values.astype(float) for name in BANDS[2:]}
    return bands | {f"nd_{a}_{b}": nd(bands[a], bands[b]) for a, b in combinations(bands, 2)}


def test_the_network_sorts_any_number_of_rows():
    rng = np.random.default_rng(0)
    for rows in [*range(140), 255, 256, 257, 3001]:
        table = rng.integers(0, rows + 1, (rows + RUN, LANES)).astype(np.int32)
        expected = np.sort(table[:rows], axis=0)
        sort_lanes(table.ravel(), rows)
        np.testing.assert_array_equal(table[:rows], expected)


@given(
    dates=st.integers(1, 70),
    clear=st.sampled_from([0.0, 0.05, 0.5, 1.0]),
    percentiles=st.lists(st.integers(0, 1000).map(lambda p: p / 10), min_size=1, max_size=4),
)
def test_metrics_equal_numpy(dates, clear, percentiles):
    cube = make_cube(dates, clear=clear, seed=dates)
    metrics = temporal_metrics(cube, percentiles)
    decoded = xr.decode_cf(cube)
    assert_percentiles(metrics, amazon_variables(decoded), percentiles, 3e-6)
    clear_count = decoded[list(BANDS[2:])].to_array().notnull().all("variable").sum("time")
    np.testing.assert_array_equal(metrics.clear_count, clear_count)


def test_thousands_of_dates():
    cube = xr.decode_cf(make_cube(3000, (2, 19))).astype(np.float32)
    assert_percentiles(temporal_metrics(cube), amazon_variables(cube), (25, 50, 75))


def test_nodata_attribute_offset_and_mixed_types():
    stored = make_cube()
    cube = stored.copy()
    for name in BANDS:
        values = np.where(stored[name] == -9999, 0, stored[name] + 9000).astype(np.uint16)
        cube[name] = (DIMS, values, {"nodata": 0, "scale_factor": 2.75e-5, "add_offset": -0.2})
    decoded = cube.where(cube != 0).drop_attrs().astype(float) * 2.75e-5 - 0.2
    cube["nir"] = decoded.nir.astype(np.float32)
    assert_percentiles(temporal_metrics(cube), amazon_variables(decoded), (25, 50, 75))


def test_eucalyptus_indices_follow_their_published_forms():
    cube = make_cube(5)
    blue, _, red, nir, swir1, swir2 = xr.decode_cf(cube).to_array().values.astype(float)
    eta = (2 * (nir**2 - red**2) + 1.5 * nir + 0.5 * red) / (nir + red + 0.5)
    with np.errstate(invalid="ignore"):
        msavi = (2 * nir + 1 - np.sqrt((2 * nir + 1) ** 2 - 8 * (nir - red))) / 2
    indices = {
        "ndvi": nd(nir, red),
        "nd54": nd(swir1, nir),
        "nd53": nd(swir1, red),
        "nd57": nd(swir1, swir2),
        "savi": 1.5 * (nir - red) / (nir + red + 0.5),
        "msavi": msavi,
        "evi": ratio(2.5 * (nir - red), nir + 6 * red - 7.5 * blue + 1),
        "gemi": eta * (1 - eta / 4) - (red - 0.125) / (1 - red),
    }
    metrics = temporal_metrics(cube, preset="eucalyptus")
    assert len(metrics) == 6 + 8 + 1
    assert_percentiles(metrics, indices, (50,), 1e-5)


def test_windows_ignore_nodata():
    metrics = temporal_metrics(make_cube(2, (13, 17), clear=0.3), preset="full")
    for size in (3, 5, 9):
        padded = np.pad(metrics.nir_p50.values.astype(float), size // 2, constant_values=np.nan)
        around = sliding_window_view(padded, (size, size))
        with warnings.catch_warnings(action="ignore"):
            mean, deviation = np.nanmean(around, (2, 3)), np.nanstd(around, (2, 3))
        np.testing.assert_allclose(metrics[f"nir_mean{size}"], mean, atol=1e-7)
        np.testing.assert_allclose(metrics[f"nir_std{size}"], deviation, atol=1e-7)


@pytest.mark.parametrize(
    ("shape", "chunks"), [((9, 12), (1, 9, 12)), ((9, 12), (2, 5, 3)), ((2, 3), (3, 1, 3))]
)
def test_lazy_and_identical_for_any_chunks(shape, chunks):
    cube = make_cube(3, shape)
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        lazy = temporal_metrics(cube.chunk(dict(zip(DIMS, chunks, strict=True))), preset="full")
    xr.testing.assert_identical(lazy.compute(), temporal_metrics(cube, preset="full"))


def test_long_columns_are_split_to_fit_in_memory():
    band = (DIMS, dask.array.zeros((60, 3660, 3660), chunks=(1, -1, -1), dtype=np.float32))
    metrics = temporal_metrics(xr.Dataset(dict.fromkeys(BANDS, band)))
    assert np.prod(metrics.red_p50.data.chunksize) * 60 * 4 * 4 < 2**29


def test_grid_is_kept_through_zarr_and_dimensions_may_come_in_any_order(tmp_path):
    cube = make_cube().assign_coords(y=-30.0 * np.arange(7), x=30.0 * np.arange(11))
    cube = cube.rio.write_crs(32619)
    metrics = temporal_metrics(cube.transpose("y", "time", "x"))
    xr.testing.assert_identical(metrics, temporal_metrics(cube))
    metrics.to_zarr(tmp_path / "m.zarr", consolidated=False)
    stored = xr.open_zarr(tmp_path / "m.zarr", consolidated=False)
    assert metrics.red_p50.rio.crs == stored.rio.crs == "EPSG:32619"


def test_one_date_needs_no_time_dimension():
    cube = make_cube(1)
    xr.testing.assert_identical(temporal_metrics(cube.isel(time=0)), temporal_metrics(cube))


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda cube: cube.drop_vars("blue"), {"preset": "full"}, 'blue.*preset = "amazon"'),
        (lambda cube: cube, {"preset": "amazone"}, "Did you mean 'amazon'"),
        (lambda cube: cube, {"percentiles": [101]}, "from 0 to 100"),
        (lambda cube: cube, {"percentiles": []}, "from 0 to 100"),
        (lambda cube: cube.drop_attrs(), {"preset": "eucalyptus"}, "scale_factor"),
        (lambda cube: cube.rename(time="date"), {}, "'time'"),
        (lambda cube: cube.isel(time=[]), {}, "no dates"),
        (lambda cube: cube.red, {}, "Pass a Dataset"),
    ],
)
def test_mistakes_are_explained(change, options, message):
    with pytest.raises(CanopyscaleError, match=message):
        temporal_metrics(change(make_cube()), **options)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_zarr_cube_is_read_undecoded_unless_it_was_changed(tmp_path, zarr_format):
    cube = make_cube()
    xr.decode_cf(cube).to_zarr(tmp_path, zarr_format=zarr_format, consolidated=False)
    opened = xr.open_zarr(tmp_path, consolidated=False)
    assert undecoded(opened.red.variable).dtype == np.int16
    xr.testing.assert_identical(temporal_metrics(opened).compute(), temporal_metrics(cube))
    for changed in (opened.isel(x=slice(None, None, -1)), opened * 2, opened.drop_encoding()):
        assert_percentiles(temporal_metrics(changed), amazon_variables(changed), (25, 50, 75), 3e-6)
