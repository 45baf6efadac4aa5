import dask
import numpy as np
import pandas as pd
import pytest
import rioxarray  # noqa: F401
import xarray as xr
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from canopyscale import CanopyscaleError, predict
from canopyscale.core.grid import LON_LAT, cell_centres, transform_points

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def features():
    rng = np.random.default_rng(0)
    layers = {name: (("y", "x"), rng.random((9, 14), np.float32)) for name in ("a", "b")}
    layers["clear_count"] = ("y", "x"), rng.integers(1, 9, (9, 14))
    grid = {"y": 4e6 - 30 * np.arange(9), "x": 5e5 + 30 * np.arange(14)}
    features = xr.Dataset(layers, grid).rio.write_crs(32610)
    features.a[:4, :5] = features.b[8, 3] = np.nan
    return features


def fitted(features, names, model=None):
    table = features.to_dataframe().reset_index().dropna()
    return (model or LinearRegression()).fit(table[names], 2 * table.a + 3 * table.b)


@pytest.mark.parametrize("chunks", [None, {"y": 4, "x": 5}])
def test_columns_are_matched_by_name_lazily_and_nodata_is_kept(features, chunks):
    model = fitted(features, ["b", "x", "a"], make_pipeline(StandardScaler(), LinearRegression()))
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        height = predict(model, features.chunk(chunks) if chunks else features)
    model.fit(pd.DataFrame({"other": [1.0, 2.0]}), [0, 0])
    assert height.chunks and height.dtype == np.float32 and height.rio.crs == "EPSG:32610"
    xr.testing.assert_allclose(height, 2 * features.a + 3 * features.b)


def test_nodata_is_kept_even_by_a_model_that_accepts_it(features):
    model = fitted(features, ["a", "clear_count"], HistGradientBoostingRegressor(max_iter=2))
    features.clear_count.attrs["_FillValue"] = 3
    missing = features.a.isnull() | (features.clear_count == 3)
    np.testing.assert_array_equal(predict(model, features).isnull(), missing)


def test_unnamed_columns_are_taken_in_order(features):
    model = LinearRegression().fit([[0, 0], [1, 0], [0, 1]], [0, 2, 3])
    xr.testing.assert_allclose(predict(model, features), 2 * features.a + 3 * features.b)


def test_longitude_and_latitude_come_from_the_grid(features):
    model = LinearRegression().fit(pd.DataFrame({"lon": [0, 1, 0], "lat": [0, 0, 1]}), [0, 1, 3])
    lon, lat = transform_points(*cell_centres(features.odc.geobox), "EPSG:32610", LON_LAT)
    np.testing.assert_allclose(predict(model, features), lon + 3 * lat, rtol=1e-6)


def test_a_large_model_is_sent_once_and_without_a_warning(features, client):
    model = fitted(features, ["a", "b"])
    model.ballast_ = np.random.default_rng(0).random(2_000_000)
    height = predict(model, features.chunk(3))
    xr.testing.assert_allclose(height.compute(), 2 * features.a + 3 * features.b)


def test_a_saved_predictor(landscape):
    features = xr.open_zarr(landscape.folder.url("c.zarr"))
    xr.testing.assert_allclose(
        predict(landscape.folder.url("model"), features), 100 * features.nir_p50
    )
    with pytest.raises(CanopyscaleError, match="30 m cells"):
        predict(landscape.folder.url("model"), features.coarsen(x=2, y=2).mean())


def test_mistakes_are_explained(features):
    with pytest.raises(CanopyscaleError, match="`fit`"):
        predict(LinearRegression(), features)
    with pytest.raises(CanopyscaleError, match="needs the feature 'b'"):
        predict(fitted(features, ["a", "b"]), features.drop_vars("b"))
    with pytest.raises(CanopyscaleError, match="1 unnamed columns"):
        predict(LinearRegression().fit([[0], [1]], [0, 1]), features)
