"""The kernels against slow, obvious versions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.tree import DecisionTreeRegressor

from canopyscale import ForestRegressor
from canopyscale.models.forest import descent
from canopyscale.models.forest.chance import draw_bag, draw_to_front
from canopyscale.models.forest.encoding import Encoding
from canopyscale.models.forest.keys import NARROW_ROWS, rank_subset, rank_table
from canopyscale.models.forest.packing import feature_bits


def generator(seed=0):
    return np.array([seed], np.uint64)


def walk(tree, codes):
    """One tree's prediction for each row, a node at a time."""
    values = []
    for row in codes:
        node = 0
        while (link := divmod(int(tree["link"][node]), 2 ** feature_bits(len(row))))[0] != node:
            node = link[0] + int(row[link[1]] > tree["value"][node])
        values.append(tree["value"][node].view(np.float32))
    return np.array(values, float)


def least_squared_error(x, y, min_leaf):
    errors = [y.var() * len(y)]
    for column in x.T:
        for cut in np.unique(column)[:-1]:
            sides = y[column <= cut], y[column > cut]
            if min(map(len, sides)) >= min_leaf:
                errors.append(sum(side.var() * len(side) for side in sides))
    return min(errors)


@given(
    st.integers(2, 300), st.sampled_from([1, 2, 7, 10**6]), st.integers(1, 5), st.integers(0, 99)
)
def test_a_split_is_the_best_of_all_cuts(rows, levels, min_leaf, seed):
    random = np.random.default_rng(seed)
    x, y = random.integers(levels, size=(rows, 3)), random.normal(size=rows)
    stump = ForestRegressor(1, None, None, min_samples_split=rows, min_samples_leaf=min_leaf).fit(
        x, y
    )
    least = least_squared_error(x, y, min_leaf)
    assert np.sum((stump.predict(x) - y) ** 2) == pytest.approx(least, abs=1e-4)
    assert stump.impurity_decrease_.sum() == pytest.approx(y.var() * rows - least, abs=1e-6)


@pytest.mark.parametrize(
    ("rows", "decimals"), [(25, 3), (2000, 4), (2000, 0), (2 * NARROW_ROWS, 2)]
)
def test_a_whole_tree_is_scikit_learns(rows, decimals):
    random = np.random.default_rng(rows)
    x = random.normal(size=(rows, 4)).round(decimals).astype(np.float32)
    y = x[:, 0] * x[:, 1] + random.normal(size=rows)
    ours = ForestRegressor(1, None, None, min_samples_leaf=2).fit(x, y)
    theirs = DecisionTreeRegressor(min_samples_split=6, min_samples_leaf=2).fit(x, y)
    np.testing.assert_allclose(ours.predict(x), theirs.predict(x), atol=1e-5)


def test_a_bootstrap_tree_is_the_tree_of_its_repeated_rows():
    x, y = np.split(np.random.default_rng(0).normal(size=(400, 4)), [3], axis=1)
    ours = ForestRegressor(1, None, None, bootstrap=True, random_state=0).fit(x, y[:, 0])
    seed = np.random.RandomState(0).randint(2**64, size=1, dtype=np.uint64)
    bag, _ = draw_bag(seed, 400, 400, True)
    theirs = DecisionTreeRegressor(min_samples_split=6).fit(x[bag], y[bag, 0])
    np.testing.assert_allclose(ours.predict(x[bag]), theirs.predict(x[bag]), atol=1e-5)


@pytest.mark.parametrize("replace", [False, True])
def test_bags_are_even_draws(replace):
    state = generator()
    bags, left_out = zip(*(draw_bag(state, 20, 12, replace) for _ in range(2000)), strict=True)
    assert all(
        sorted([*set(bag), *out]) == list(range(20))
        for bag, out in zip(bags, left_out, strict=True)
    )
    assert any(len(set(bag)) < 12 for bag in bags) == replace
    np.testing.assert_allclose(np.bincount(np.ravel(bags)), 1200, rtol=0.1)


@given(arrays(float, (30, 1), elements=st.floats(allow_nan=False, allow_infinity=False)))
def test_codes_order_any_floats_as_they_are(values):
    values = np.concatenate([values, np.nextafter(values, 0)])
    codes = Encoding.of(values).encode(values)
    assert np.array_equal(codes < codes.T, values < values.T)


def test_keys_hold_ranks_and_levels():
    random = np.random.default_rng(0)
    codes = random.choice(random.integers(-(2**31), 2**31, 900, np.int32), (NARROW_ROWS + 1, 2))
    rows = random.integers(len(codes), size=500)
    whole = rank_table(codes)
    for (keys, counts), table in (whole, codes), (rank_subset(whole.keys, rows), codes[rows]):
        levels, ranks = np.divmod(keys[:, 1], 2 ** (4 * keys.itemsize))
        assert np.array_equal(levels, np.unique(table[:, 1], return_inverse=True)[1])
        assert counts[1] == len(set(table[:, 1]))
        assert np.array_equal(np.argsort(ranks), np.argsort(table[:, 1], kind="stable"))


@pytest.fixture(scope="module")
def fitted():
    random = np.random.default_rng(0)
    x = random.normal(size=(1500, 5))
    y = x[:, 0] + random.normal(size=1500)
    return ForestRegressor(3, random_state=0).fit(x[:900], y[:900]).trees_, x[900:], y[900:]


@pytest.mark.parametrize("rows", [1, 13, 256, 600])
def test_descent_ends_where_a_plain_walk_does(fitted, rows):
    trees, x, _ = fitted
    codes = trees.encoding.encode(x[:rows])
    mean = np.mean([walk(tree, codes) for tree in np.split(trees.nodes, trees.starts[1:-1])], 0)
    np.testing.assert_allclose(trees.predict(x[:rows]), trees.scale.restore(mean))


def test_permuted_errors_are_those_of_a_shuffled_column(fitted):
    trees, x, y = fitted
    tree, codes, errors = trees.nodes[: trees.starts[1]], trees.encoding.encode(x), np.zeros(5)
    tiles = descent.make_tiles(codes, np.arange(len(x)))
    descent.add_permuted_errors(tree, feature_bits(5), tiles, y, generator(), errors)
    donors = np.arange(len(x), dtype=np.uint32)
    draw_to_front(generator(), donors, 0, len(x))
    for feature in range(5):
        shuffled = np.where(np.arange(5) == feature, codes[donors], codes)
        assert errors[feature] == pytest.approx(np.mean((walk(tree, shuffled) - y) ** 2))
