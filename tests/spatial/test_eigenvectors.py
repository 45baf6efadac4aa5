import numpy as np
import pytest
from scipy.spatial.distance import cdist

from canopyscale import CanopyscaleError
from canopyscale.spatial.eigenvectors import MoranEigenvectors


def scatter(count, dimensions=2):
    return 5e5 + np.random.default_rng(count).uniform(0, 1, (count, dimensions)) * 1000


def exact_maps(xy, range_, count):
    weights = np.exp(-cdist(xy, xy) / range_) - np.eye(len(xy))
    centred = weights - weights.mean(0) - weights.mean(1)[:, None] + weights.mean()
    return np.linalg.eigh(centred)[1][:, ::-1][:, :count]


@pytest.mark.parametrize("dimensions", [2, 3])
def test_few_samples_get_the_exact_eigenvectors(dimensions):
    xy = scatter(120, dimensions)
    maps = MoranEigenvectors(8).fit(xy)
    agreement = maps.transform(xy).T @ exact_maps(xy, maps.range_, 8) / np.sqrt(120)
    np.testing.assert_allclose(np.abs(agreement), np.eye(8), atol=1e-8)


def test_many_samples_get_uncorrelated_maps_close_to_the_exact_ones():
    xy = scatter(1000)
    maps = MoranEigenvectors(20).fit(xy)
    values = maps.transform(xy)
    np.testing.assert_allclose(values.mean(axis=0), 0, atol=1e-9)
    np.testing.assert_allclose(values.T @ values / 1000, np.eye(20), atol=1e-9)
    explained = ((values.T @ exact_maps(xy, maps.range_, 10)) ** 2).sum(axis=0) / 1000
    assert explained.min() > 0.95


def test_maps_continue_between_samples_and_survive_storage(tmp_path):
    xy = scatter(500)
    maps = MoranEigenvectors(5).fit(xy)
    np.testing.assert_allclose(maps.transform(xy + 1), maps.transform(xy), atol=0.05)
    np.savez(tmp_path / "maps.npz", **maps.to_arrays())
    with np.load(tmp_path / "maps.npz") as arrays:
        stored = MoranEigenvectors.from_arrays(arrays)
    np.testing.assert_array_equal(stored.transform(xy[7:10]), maps.transform(xy)[7:10])
    assert np.isnan(stored.transform([[np.nan, 0]])).all()


@pytest.mark.parametrize("places", [1, 3])
def test_maps_that_the_samples_cannot_support_are_zero(places):
    xy = np.repeat(scatter(places), 4, axis=0)
    spread = MoranEigenvectors(5).fit(xy).transform(xy).std(axis=0)
    np.testing.assert_allclose(spread, np.arange(5) < places - 1)


def test_mistakes_are_named():
    with pytest.raises(CanopyscaleError, match="from 1 to 500"):
        MoranEigenvectors(0)
    with pytest.raises(CanopyscaleError, match="finite coordinates"):
        MoranEigenvectors(2).fit([[0, np.nan]])
