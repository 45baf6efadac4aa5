import io
import json

import dask
import numpy as np
import pandas as pd
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from canopyscale import CanopyscaleError, ForestRegressor
from canopyscale.models.forest import growing, regressor

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture
def table():
    random = np.random.default_rng(0)
    x = pd.DataFrame(random.normal(size=(300, 4)), columns=["a", "b", "c", "ç"])
    return x, 3 * x["a"].to_numpy() + random.normal(size=300)


@parametrize_with_checks([ForestRegressor(20)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_agrees_with_r(shared):
    folder = shared / "answers/forest"
    data = pd.read_csv(folder / "input.csv").set_index("split")
    (x, y), (new_x, new_y) = (
        (data.loc[part].iloc[:, 1:], data.loc[part, "TopHt"]) for part in ("train", "test")
    )
    forest = ForestRegressor(2000, random_state=0, permutation_importance=True).fit(x, y)
    ours = {
        "oob_rmse": np.sqrt(np.mean((forest.oob_prediction_ - y) ** 2)),
        "test_rmse": np.sqrt(np.mean((forest.predict(new_x) - new_y) ** 2)),
        "leaves_per_tree": forest.trees_.leaf_counts.mean(),
    }
    assert ours == pytest.approx(
        json.loads((folder / "expected.json").read_text())["mean"], rel=0.01
    )
    theirs = pd.read_csv(folder / "expected_importance.csv")
    for name, values in (
        ("inc_mse", forest.permutation_importances_),
        ("node_purity", forest.impurity_decrease_),
    ):
        assert (abs(values - theirs[f"{name}_mean"]) < 3 * theirs[f"{name}_sd"]).all()


def test_the_forest_is_the_same_however_it_is_spread(table, monkeypatch, request):
    def fit():
        forest = ForestRegressor(21, random_state=1, permutation_importance=True).fit(*table)
        return [
            *forest.to_arrays().values(),
            forest.oob_prediction_,
            forest.permutation_importances_,
        ]

    in_one_batch = fit()
    monkeypatch.setattr(growing, "_BATCH_WORK", 1000)
    with dask.config.set(scheduler="threads"):
        np.testing.assert_equal(fit(), in_one_batch)
    request.getfixturevalue("client")
    np.testing.assert_equal(fit(), in_one_batch)


def test_out_of_bag_predictions_have_not_seen_their_row(table):
    x, _ = table
    noise = np.random.default_rng(1).normal(size=len(x))
    forest = ForestRegressor(100, random_state=0).fit(x, noise)
    assert np.corrcoef(forest.predict(x), noise)[0, 1] > 0.8
    assert abs(np.corrcoef(forest.oob_prediction_, noise)[0, 1]) < 0.2
    assert np.isnan(ForestRegressor(1).fit(x, noise).oob_prediction_).sum() == 190


@pytest.mark.parametrize(
    ("offset", "step"), [(8_900_000, 0.01), (1, 1e-12), (1e300, 1e290), (0, 1e-300)]
)
def test_values_that_float32_merges_are_told_apart(offset, step):
    index = np.arange(200.0)
    x, y = (offset + step * index)[:, None], index // 10 % 2
    forest = ForestRegressor(1, max_samples=None, min_samples_split=2).fit(x, y)
    assert np.array_equal(forest.predict(x), y)


@pytest.mark.parametrize("offset", [0, 1e10])
def test_a_cut_lies_halfway(offset):
    forest = ForestRegressor(1, max_samples=None, min_samples_split=2)
    forest.fit([[offset - 1], [offset + 7]], [0, 1])
    assert forest.predict([[offset + 3], [offset + 3.001]]).tolist() == [0, 1]


def test_a_large_offset_in_the_response_costs_no_precision(table):
    x, y = table
    plain, shifted = (
        ForestRegressor(5, random_state=0).fit(x, np.rint(y) + add) for add in (0, 1e9)
    )
    np.testing.assert_allclose(shifted.predict(x) - 1e9, plain.predict(x), atol=1e-6)


def test_constant_columns_and_responses(table):
    x, y = table
    padded = np.column_stack([np.ones((len(x), 20)), x["a"]])
    forest = ForestRegressor(20, random_state=0).fit(padded, y)
    assert forest.feature_importances_.tolist() == [0] * 20 + [1]
    assert forest.score(padded, y) > 0.9
    flat = ForestRegressor(3).fit(x, np.full(len(x), 0.1))
    assert set(flat.predict(x)) == {0.1} and not flat.feature_importances_.any()


def test_prediction_ignores_layout_and_company(table):
    x, y = table[0].to_numpy(np.float32), table[1]
    forest = ForestRegressor(10, random_state=0).fit(x, y)
    expected = forest.predict(np.ascontiguousarray(x))
    assert np.array_equal(forest.predict(np.asfortranarray(x, float)), expected)
    assert np.array_equal(forest.predict(np.tile(x, (100, 1))[::-1]), np.tile(expected, 100)[::-1])
    assert forest.predict(x[7:8]) == expected[7]


def test_the_stored_form_needs_no_pickle(table):
    forest, file = ForestRegressor(10).fit(*table), io.BytesIO()
    np.savez(file, **forest.to_arrays())
    file.seek(0)
    loaded = ForestRegressor.from_arrays(np.load(file, allow_pickle=False))
    assert np.array_equal(loaded.predict(table[0]), forest.predict(table[0]))
    assert np.array_equal(loaded.feature_importances_, forest.feature_importances_)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("nodes", lambda nodes: nodes | np.uint64(1 << 60)),  # children beyond the tree
        ("nodes", lambda nodes: nodes | np.uint64(7 << 32)),  # a feature beyond the table
        ("nodes", np.zeros_like),  # a loop
        ("nodes", lambda nodes: nodes.astype(float)),
        ("tree_starts", lambda starts: starts + 1),
        ("tree_starts", lambda starts: starts[:0]),
        ("fine_cut_starts", lambda starts: starts + np.array([0, 9, 0, 0, 0])),
        ("response_scale", lambda scale: scale * np.nan),
        ("feature_names", lambda names: names[1:]),
    ],
)
def test_damaged_arrays_are_refused(table, name, damage):
    arrays = ForestRegressor(2).fit(*table).to_arrays()
    with pytest.raises(CanopyscaleError, match=f"damaged: its array '{name}'"):
        ForestRegressor.from_arrays(arrays | {name: damage(arrays[name])})


@pytest.mark.parametrize(
    "given",
    [
        {"n_estimators": 0},
        {"max_features": 1.5},
        {"max_features": "all"},
        {"max_samples": 0},
        {"min_samples_split": 1},
        {"min_samples_leaf": 0.5},
    ],
)
def test_bad_settings_are_named(table, given):
    with pytest.raises(CanopyscaleError, match=next(iter(given))):
        ForestRegressor(**given).fit(*table)


def test_gaps_and_oversized_tables_are_refused(table, monkeypatch):
    x, y = table
    with pytest.raises(CanopyscaleError, match=r"contains NaN\. Drop or fill"):
        ForestRegressor().fit(x.where(x < 2), y)
    monkeypatch.setattr(regressor, "MAX_ROWS", 299)
    with pytest.raises(CanopyscaleError, match="at most 299 rows"):
        ForestRegressor().fit(x, y)
