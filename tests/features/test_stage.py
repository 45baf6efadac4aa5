import pickle

import numpy as np
import pyproj
import pytest
import rasterio
import xarray as xr
from affine import Affine
from odc.geo.geobox import GeoBox

from canopyscale import CanopyscaleError, temporal_metrics
from canopyscale.core.folder import Folder
from canopyscale.core.grid import BANDS, cell_centres
from canopyscale.core.store import Layer, RasterStore
from canopyscale.core.tiles import Tile
from canopyscale.core.units import Ledger, Unit
from canopyscale.features.definition import FeatureDefinition
from canopyscale.features.reader import FeatureReader
from canopyscale.features.settings import FeatureSettings
from canopyscale.features.stage import features_unit

GRID = GeoBox((20, 300), Affine(30, 0, 300_000, 0, -30, -1_100_010), "EPSG:32619")
TILE = Tile("t", GRID, GRID)
CUBE = Unit("cube", "digest", ("cube.zarr",))
WHOLE = np.s_[0:20, 0:300]


def define(resolution=30, level="surface", **settings):
    return FeatureDefinition.of(FeatureSettings(**settings), BANDS, resolution, level, ["sun"])


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    output = Folder(str(tmp_path_factory.mktemp("features")))
    store, rng = RasterStore(output.url("cube.zarr")), np.random.default_rng(0)
    layers = dict.fromkeys(BANDS, Layer("int16", -9999, 1e-4)) | {"sun": Layer("int16", -1, 0.01)}
    store.declare(GRID, layers, (8, 20, 128), np.arange(12).astype("datetime64[D]"))
    clear = rng.random((12, *GRID.shape)) < 0.4
    for name, layer in layers.items():
        values = rng.integers(100, 1000 if name == "blue" else 4000, clear.shape)
        store.write({name: np.where(clear, values, layer.fill)}, ...)
    store.finish()
    Ledger(output).complete([features_unit(output, "hls", TILE, CUBE, define())])
    return output


def reader_of(output, definition, covariates=()):
    return FeatureReader(output.url("features/hls/t.zarr"), TILE, definition, dict(covariates))


def test_the_stage_and_reader_agree_with_temporal_metrics(output):
    cube = xr.open_zarr(output.url("cube.zarr"), mask_and_scale=False).load()
    clear = (cube.red != -9999).sum("time")
    assert 0 < (clear < 3).sum() < clear.size
    expected = temporal_metrics(cube.where(clear >= 3, -9999), preset="full")
    reader = pickle.loads(pickle.dumps(reader_of(output, define())))
    np.testing.assert_array_equal(reader.read(WHOLE), expected[list(define().names)].to_array())
    count, sun = reader.read(WHOLE, ["clear_count", "sun_p50"])
    np.testing.assert_array_equal(count, clear)
    angles = xr.open_zarr(output.url("cube.zarr")).sun
    np.testing.assert_allclose(sun, angles.median("time"), rtol=1e-6)


def test_any_window_gives_the_same_bits_with_covariates_and_coordinates(output, tmp_path):
    lon, lat = pyproj.Transformer.from_crs(32619, 4326, always_xy=True).transform(
        *cell_centres(GRID)
    )
    path, west = str(tmp_path / "east.tif"), lon.min() - 0.01
    transform = Affine(1e-4, 0, west, 0, -1e-3, lat.max() + 0.01)
    with rasterio.open(path, "w", "GTiff", 1200, 40, 1, 4326, transform, "float32") as file:
        file.write(np.tile(np.arange(1200) + 0.5, (40, 1)), 1)
    definition = define(coordinates=True, covariates={"east": path})
    reader = reader_of(output, definition, {"east": path})
    whole = reader.read(WHOLE)
    assert definition.names[-3:] == ("east", "lon", "lat")
    np.testing.assert_allclose(whole[-3], (lon - west) * 1e4, atol=0.1)
    np.testing.assert_allclose(whole[-2:], [lon, lat], atol=1e-5)
    for window in (np.s_[0:3, 250:260], np.s_[17:20, 299:300], np.s_[6:11, 2:9]):
        np.testing.assert_array_equal(reader.read(window), whole[:, *window])


def test_only_what_is_stored_is_recomputed(output):
    def state(definition, min_clear=None):
        return Ledger(output).state(features_unit(output, "hls", TILE, CUBE, definition, min_clear))

    assert state(define(coordinates=True, clear_count=True, covariates={"dem": "d.tif"})) == "done"
    assert state(define(percentiles=[10, 50])) == state(define(), min_clear=5) == "stale"


def test_an_unfinished_store_is_refused(output, tmp_path):
    elsewhere = Folder(str(tmp_path))
    RasterStore(elsewhere.url("features/hls/t.zarr")).declare(GRID, {}, (256, 256))
    with pytest.raises(CanopyscaleError, match="unfinished"):
        reader_of(elsewhere, define()).read(WHOLE)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"preset": "amazon"}, "preset = 'full'"),
        ({"resolution": 90}, "30 m cells"),
        ({"level": "toa"}, "atmospheric"),
        ({"percentiles": [50]}, "percentiles"),
        ({"covariates": {"dem": "dem.tif"}}, "covariates"),
    ],
)
def test_a_saved_definition_refuses_other_features(other, message):
    saved = FeatureDefinition.model_validate_json(define().model_dump_json())
    saved.require_same(define(level="nbar"))
    with pytest.raises(CanopyscaleError, match=message):
        saved.require_same(define(**other))


def test_a_covariate_cannot_shadow_a_feature():
    with pytest.raises(CanopyscaleError, match="'red_p50' is taken"):
        define(covariates={"red_p50": "dem.tif"})
