import dask.array as da
import numpy as np
import pandas as pd
import pytest
import rasterio
import rioxarray
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import cdist

from canopyscale import CanopyscaleError, correlogram, hot_spots
from canopyscale.core.tasks import parallel_map
from canopyscale.spatial import surface
from canopyscale.spatial.correlogram import band_correlogram

CASES = ["moran_rectangle", "moran_transect", "moran_holes", "moran_sparse"]
COLUMNS = ["moran_i", "expected", "variance", "n"]


def read_raster(path, column):
    cells = pd.read_csv(path)
    raster = np.full((cells.row.max() + 1, cells.col.max() + 1), np.nan)
    raster[cells.row, cells.col] = cells[column]
    return raster


def field(shape, gaps=0.2, seed=0):
    random = np.random.default_rng(seed)
    values = 500 + random.normal(size=shape).cumsum(axis=1).round()
    return np.where(random.random(shape) < gaps, np.nan, values)


def by_matrix(values, is_neighbor):
    counts, z = is_neighbor.sum(axis=1), values - values.mean()
    weights, n = is_neighbor / np.maximum(counts, 1)[:, None], float((counts > 0).sum())
    if n < 3:
        return np.nan, np.nan, np.nan, n
    s1, s2 = ((weights + weights.T) ** 2).sum() / 2, ((weights.sum(0) + weights.sum(1)) ** 2).sum()
    kurtosis = len(z) * (z**4).sum() / (z @ z) ** 2
    top = n * ((n**2 - 3 * n + 3) * s1 - n * s2 + 3 * n**2)
    top -= kurtosis * ((n**2 - n) * s1 - 2 * n * s2 + 6 * n**2)
    variance = top / (((n - 1) * (n - 2) * (n - 3) * n**2) or np.nan) - 1 / (n - 1) ** 2
    return z @ weights @ z / (z @ z), -1 / (n - 1), variance, n


def write(path, values):
    profile = {"crs": "EPSG:32619", "transform": rasterio.Affine(30, 0, 3e5, 0, -30, -9e5)}
    with rasterio.open(
        path, "w", "GTiff", *values.shape[::-1], 2, dtype="int16", nodata=-9999, **profile
    ) as raster:
        raster.write(np.nan_to_num(values, nan=-9999).astype("int16"), 2)
    return path


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("chunks", [None, (7, 11)])
def test_matches_spdep(shared, case, chunks):
    folder = shared / "answers" / case
    raster = read_raster(folder / "input.csv", "value")
    raster = da.from_array(raster, chunks) if chunks else raster
    expected = pd.read_csv(folder / "expected.csv")[["I", "expectation", "variance", "n"]]
    np.testing.assert_allclose(correlogram(raster)[COLUMNS], expected, rtol=1e-8)
    expected = read_raster(folder / "expected_gistar.csv", "gi_star")
    np.testing.assert_allclose(hot_spots(raster), expected, rtol=1e-8)


def test_bands_match_spdep(shared):
    data = pd.read_csv(shared / "answers/moran_bands/input.csv")
    expected = pd.read_csv(shared / "answers/moran_bands/expected.csv")
    table = band_correlogram(data[["x", "y"]], data.value, [0, *expected.upper])
    np.testing.assert_allclose(
        table[[*COLUMNS, "p_value"]],
        expected[["I", "expectation", "variance", "n", "p_two_sided"]],
        rtol=1e-8,
    )


@given(
    shape=st.sampled_from([(1, 70), (70, 1), (5, 140), (22, 25), (45, 9)]),
    gaps=st.sampled_from([0, 0.02, 0.3, 0.55, 0.8]),
    lags=st.sampled_from([1, 3, 12, 35]),
)
def test_matches_a_weights_matrix(shape, gaps, lags):
    raster = field(shape, gaps, lags) + np.arange(shape[0])[:, None]
    cells = np.argwhere(np.isfinite(raster))
    steps = shortest_path(cdist(cells, cells, "chebyshev") == 1, unweighted=True)
    expected = [by_matrix(raster[tuple(cells.T)], steps == lag) for lag in range(1, lags + 1)]
    np.testing.assert_allclose(correlogram(raster, lags)[COLUMNS], expected, atol=1e-11)


@given(count=st.integers(5, 300), dimensions=st.sampled_from([2, 3]))
def test_bands_match_a_weights_matrix(count, dimensions):
    random = np.random.default_rng(count)
    xy, values = random.integers(20, size=(count, dimensions)), random.normal(size=count)
    distances, edges = cdist(xy, xy), [0, 1, 5, 13]  # distances that pairs reach exactly
    expected = [
        by_matrix(values, (edges[band] < distances) & (distances <= edges[band + 1]))
        for band in range(3)
    ]
    np.testing.assert_allclose(band_correlogram(xy, values, edges)[COLUMNS], expected, atol=1e-11)


@pytest.mark.parametrize("gaps", [0, 0.4])
def test_blocks_add_up_to_the_whole(monkeypatch, gaps):
    raster = field((130, 300), gaps) + 1e7
    raster[:70, :70] = np.nan
    whole = correlogram(raster, 6)
    monkeypatch.setattr(surface, "BLOCK_SIZE", 50)
    in_blocks = correlogram(raster, 6)
    pd.testing.assert_frame_equal(in_blocks, whole, rtol=1e-9, atol=0)
    pd.testing.assert_frame_equal(
        correlogram(da.from_array(raster, (37, 90)), 6), in_blocks, check_exact=True
    )


def test_every_kind_of_raster_gives_the_same_answer(tmp_path, monkeypatch):
    monkeypatch.setattr(surface, "BLOCK_SIZE", 32)
    raster = field((40, 50))
    coded = np.nan_to_num(raster, nan=-9999).astype("int16")
    for kind in [
        raster.tolist(),
        np.asfortranarray(raster, "float32"),
        np.where(np.isnan(raster), np.inf, raster),
        np.ma.masked_equal(coded, -9999),
        xr.DataArray(coded[None], attrs={"_FillValue": -9999}),
        xr.DataArray(coded, attrs={"nodata": -9999}).chunk(16),
        write(tmp_path / "height.tif", raster),
    ]:
        pd.testing.assert_frame_equal(correlogram(kind, 4, band=2), correlogram(raster, 4))
        np.testing.assert_allclose(np.squeeze(hot_spots(kind, band=2)), hot_spots(raster))


def test_runs_on_a_cluster_and_inside_its_tasks(client, tmp_path):
    raster = field((20, 1100))
    path = write(tmp_path / "height.tif", raster)
    expected = correlogram(raster, 3)
    pd.testing.assert_frame_equal(correlogram(path, 3, band=2), expected)
    for table in parallel_map(lambda url: correlogram(url, 3, band=2), [path] * 3):
        pd.testing.assert_frame_equal(table, expected)
    np.testing.assert_allclose(hot_spots(path, band=2), hot_spots(raster))
    held = da.from_array(raster, (20, 400)).persist()
    np.testing.assert_allclose(hot_spots(held), hot_spots(raster))
    pd.testing.assert_frame_equal(correlogram(held, 3), expected)


@pytest.mark.parametrize(("value", "note"), [(0.1, "Every value is 0.1"), (np.nan, "no values")])
def test_a_raster_without_variation_is_explained(value, note):
    table = correlogram(np.full((30, 30), value), 3, permutations=3)
    assert table[["moran_i", "variance", "p_value", "p_permutation"]].isna().all(axis=None)
    assert note in table.attrs["note"]
    assert np.isnan(hot_spots(np.full((30, 30), value))).all()


def test_envelopes_are_seeded_and_agree_with_the_variance():
    raster = field((30, 30))
    xy = np.argwhere(np.ones_like(raster))
    for compute in (
        lambda **options: correlogram(raster, 3, **options),
        lambda **options: band_correlogram(xy, raster.ravel(), [0, 1.5, 3], **options),
    ):
        table = compute(permutations=299)
        width = table.envelope_high - table.envelope_low
        np.testing.assert_allclose(width, 2 * 1.96 * table.variance**0.5, rtol=0.2)
        assert table.p_permutation[0] == pytest.approx(2 / 300)
        assert compute(permutations=9, seed=1).equals(compute(permutations=9, seed=1))
        assert not compute(permutations=9, seed=1).equals(compute(permutations=9, seed=2))


@pytest.mark.parametrize(("radius", "chunks"), [(1, 5), (3, 2), (10, 4)])
def test_hot_spots_follow_the_formula_for_any_chunks(radius, chunks):
    raster = field((9, 30))
    cells = np.argwhere(np.isfinite(raster))
    values, weights = raster[tuple(cells.T)], cdist(cells, cells, "chebyshev") <= radius
    count, sizes = len(values), weights.sum(axis=1)
    spread = values.std() * np.sqrt((count * sizes - sizes**2) / (count - 1))
    scores = hot_spots(da.from_array(raster, chunks), radius).compute()
    np.testing.assert_allclose(scores[tuple(cells.T)], weights @ (values - values.mean()) / spread)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize("options", [{}, {"masked": True}, {"chunks": 8}])
def test_rasters_opened_by_rioxarray_keep_their_crs(tmp_path, options):
    raster = field((20, 30))
    with rioxarray.open_rasterio(write(tmp_path / "height.tif", raster), **options) as opened:
        scores = hot_spots(opened.sel(band=[2]))
        np.testing.assert_allclose(scores[0], hot_spots(raster))
    assert scores.rio.crs.to_epsg() == 32619


def test_hot_spots_of_a_tall_array_have_no_seam():
    raster = field((surface.BLOCK_SIZE + 50, 6))
    np.testing.assert_allclose(hot_spots(raster, 2), hot_spots(da.from_array(raster, -1), 2))


def test_hot_spots_stay_lazy_and_keep_their_place(tmp_path):
    path = write(tmp_path / "height.tif", field((20, 30)))
    scores = hot_spots(path, band=2)
    assert scores.odc.geobox.transform == rasterio.Affine(30, 0, 3e5, 0, -30, -9e5)
    assert scores.odc.crs.epsg == 32619
    path.unlink()
    again = hot_spots(scores)  # reads nothing yet
    with pytest.raises(CanopyscaleError, match=r"height\.tif"):
        again.compute()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: correlogram(np.ones((3, 4, 5))), "one band and one date"),
        (lambda: correlogram(np.ones((4, 4)), lags=0), "from 1 to 100"),
        (lambda: correlogram(xr.Dataset({"height": ("x", [1])})), "variables: height"),
        (lambda: correlogram("absent.tif"), "absent.tif"),
        (lambda: correlogram(da.ones((6000, 6000)), permutations=9), "can be shuffled"),
        (
            lambda: band_correlogram(np.ones((200_000, 2)), np.ones(200_000), [0, 1]),
            "shorter bands",
        ),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(CanopyscaleError, match=message):
        call()
