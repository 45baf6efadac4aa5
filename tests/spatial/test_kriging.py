import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from canopyscale import CanopyscaleError, Variogram, krige
from canopyscale.spatial import kriging
from canopyscale.spatial.kriging import Kriger, cross_validate
from canopyscale.spatial.nearest import nearest
from canopyscale.spatial.point_tree import PointTree
from canopyscale.spatial.points import as_axes

EXPONENTIAL = Variogram("exponential", nugget=0.2, partial_sill=1, range=200)


def samples(count, seed=0, dimensions=2):
    random = np.random.default_rng(seed)
    xy = random.uniform(0, 1000, (count, dimensions))
    return xy, np.sin(xy[:, 0] / 150) + random.normal(0, 0.4, count)


def grid(side, step):
    return np.indices((side, side)).reshape(2, -1).T * float(step)


def textbook(xy, values, target, variogram, neighbors, mean):
    near = np.argsort(np.linalg.norm(xy - target, axis=1))[:neighbors]
    matrix = variogram.sill - variogram(cdist(xy[near], xy[near]))
    side = variogram.sill - variogram(cdist(xy[near], [target])[:, 0])
    if mean is None:
        matrix, side = np.pad(matrix, (0, 1), constant_values=1), np.append(side, 1)
        matrix[-1, -1] = mean = 0
    weights = np.linalg.solve(matrix, side)
    return mean + weights[: len(near)] @ (values[near] - mean), variogram.sill - weights @ side


@pytest.mark.parametrize("case", ["kriging_a", "kriging_b"])
@pytest.mark.parametrize("nmax", ["all", "16"])
def test_matches_gstat(shared, case, nmax):
    def read(name):
        return pd.read_csv(shared / "answers" / case / f"{name}.csv")

    data, neighbors = read("input"), None if nmax == "all" else 16
    for model, *parameters in read("models").itertuples(index=False):
        variogram = Variogram(model, *parameters)
        chosen = f"model == '{model}' and nmax == '{nmax}'"
        expected = read("expected_kriging").query(chosen)
        result = krige(data[["x", "y"]], data.value, expected[["x", "y"]], variogram, neighbors)
        np.testing.assert_allclose(result, expected[["pred", "var"]].T, rtol=1e-8, atol=1e-8)
        expected = read("expected_cv").query(chosen)
        if len(expected):
            table = cross_validate(data[["x", "y"]], data.value, variogram, neighbors)
            np.testing.assert_allclose(
                table[["estimate", "variance", "reduced_error"]],
                expected[["pred", "var", "zscore"]],
                rtol=1e-8,
                atol=1e-8,
            )


@given(
    count=st.integers(1, 90),
    neighbors=st.none() | st.integers(1, 50),
    model=st.sampled_from(["spherical", "exponential", "gaussian", "nugget"]),
    mean=st.sampled_from([None, 0.0, 2.5]),
    dimensions=st.sampled_from([2, 3]),
)
def test_matches_the_textbook_system(count, neighbors, model, mean, dimensions):
    xy, values = samples(count, count, dimensions)
    targets = np.vstack([3 * samples(20, 99, dimensions)[0] - 1000, xy[:1], xy[:1] + 1])
    variogram = Variogram(model, 0.1, 2, 400)
    expected = [textbook(xy, values, target, variogram, neighbors, mean) for target in targets]
    result = krige(xy, values, targets, variogram, neighbors, mean)
    np.testing.assert_allclose(result, np.transpose(expected), atol=1e-9)


@given(count=st.integers(2, 400), wanted=st.integers(1, 40), spread=st.sampled_from([3, 30, 3000]))
def test_the_tree_finds_the_nearest_points_and_breaks_ties_by_index(count, wanted, spread):
    random = np.random.default_rng(count)
    tree = PointTree.of(random.integers(spread, size=(count, 2)).astype(float))
    targets = as_axes(np.vstack([grid(12, 1), random.integers(-spread, 2 * spread, (60, 2))]))
    wanted, excluded = min(wanted, count - 1), np.full(targets.shape[1], -1)
    if count % 2:
        targets, excluded = tree.axes, np.arange(count)
    distances = cdist(targets.T, tree.axes.T, "sqeuclidean")
    distances[excluded[:, None] == np.arange(count)] = np.inf
    expected = np.sort(np.argsort(distances, kind="stable")[:, :wanted])
    np.testing.assert_array_equal(nearest(tree, targets, wanted, excluded), expected)


@pytest.mark.parametrize("neighbors", [7, 32, None])
@pytest.mark.parametrize("variogram", [EXPONENTIAL, Variogram("gaussian", 0, 1, 300)])
def test_a_target_is_unaffected_by_its_company(neighbors, variogram):
    xy, targets = grid(15, 60), grid(70, 15) - 90  # lattices, so that distances tie
    kriger = Kriger(xy, samples(len(xy))[1], variogram, neighbors)
    together = np.array(kriger.predict(targets))
    copy = pickle.loads(pickle.dumps(kriger))
    for rows in np.split(np.random.default_rng(0).permutation(len(targets)), [1, 3, 20, 900]):
        np.testing.assert_array_equal(copy.predict(targets[rows]), together[:, rows])
        np.testing.assert_array_equal(copy.estimate(targets[rows]), together[0, rows])


def test_the_cluster_gives_the_same_map(client, monkeypatch):
    expected = krige(*samples(100), grid(40, 25), EXPONENTIAL)
    monkeypatch.setattr(kriging, "_TARGETS_PER_TASK", 500)
    np.testing.assert_array_equal(krige(*samples(100), grid(40, 25), EXPONENTIAL), expected)


def test_duplicates_are_averaged_and_missing_values_left_out():
    xy, values = samples(60)
    doubled = np.vstack([xy, xy, [[np.nan, 0]]]), np.r_[values + 1, values - 1, np.nan]
    np.testing.assert_allclose(
        krige(*doubled, grid(9, 120), EXPONENTIAL), krige(xy, values, grid(9, 120), EXPONENTIAL)
    )
    table = cross_validate(*doubled, EXPONENTIAL)
    np.testing.assert_allclose(
        table.estimate[:60], cross_validate(xy, values, EXPONENTIAL).estimate
    )
    assert table.iloc[-1].isna().all()


@pytest.mark.parametrize(("count", "neighbors"), [(40, 8), (40, None), (80, None)])
@pytest.mark.parametrize("mean", [None, 0.3])
def test_cross_validation_equals_kriging_without_the_sample(count, neighbors, mean):
    xy, values = samples(count)
    table = cross_validate(xy, values, EXPONENTIAL, neighbors, mean)
    for row in range(count):
        others = np.delete(xy, row, 0), np.delete(values, row)
        expected = textbook(*others, xy[row], EXPONENTIAL, neighbors, mean)
        np.testing.assert_allclose(table.loc[row, ["estimate", "variance"]], expected)


@pytest.mark.parametrize("neighbors", [16, 32, None])
@pytest.mark.parametrize("range_", [100, 500, 5000])
def test_a_gaussian_model_without_nugget_stays_near_noisy_data(neighbors, range_):
    xy, values = samples(400)
    xy[1] = xy[0] + 1e-7
    variogram = Variogram("gaussian", 0, values.var(), range_)
    estimate, variance = krige(xy, values, grid(60, 30) - 400, variogram, neighbors)
    assert np.abs(estimate).max() < 1.5 * np.abs(values).max()
    assert (variance >= 0).all()


def test_a_gaussian_model_without_nugget_still_follows_smooth_data():
    xy, targets = samples(400)[0], grid(20, 40) + 100
    estimate, _ = krige(xy, np.sin(xy[:, 0] / 200), targets, Variogram("gaussian", 0, 1, 400))
    np.testing.assert_allclose(estimate, np.sin(targets[:, 0] / 200), atol=1e-3)


def test_targets_may_be_absent_or_lack_coordinates():
    assert krige(*samples(50), np.empty((0, 2)), EXPONENTIAL)[0].shape == (0,)
    estimate, variance = krige(*samples(50), [[np.nan, 1], [5, 5], [np.inf, -np.inf]], EXPONENTIAL)
    assert np.isnan(estimate).tolist() == np.isnan(variance).tolist() == [True, False, True]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"values": [1, 2]}, "one value for each point"),
        ({"values": [1, np.inf, 2]}, "Row 1"),
        ({"values": [np.nan] * 3}, "holds no number"),
        ({"values": ["a", "b", "c"]}, "numbers only"),
        ({"targets": [[1, 2, 3]]}, r"\(n, 2\)"),
        ({"neighbors": 0}, "count above 0"),
        ({"mean": np.nan}, "ordinary kriging"),
        ({"variogram": "spherical"}, "fit_variogram"),
        ({"xy": grid(101, 1), "values": np.ones(101**2), "neighbors": None}, "neighbors=32"),
    ],
)
def test_mistakes_are_named(change, message):
    arguments = {"xy": grid(2, 1)[:3], "values": [1, 2, 3], "targets": [[1, 1]]}
    with pytest.raises(CanopyscaleError, match=message):
        krige(**arguments | {"variogram": EXPONENTIAL} | change)
