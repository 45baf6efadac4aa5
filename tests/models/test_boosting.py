import numpy as np
import pytest
from sklearn.datasets import make_friedman1
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.utils.estimator_checks import check_estimator

from canopyscale import CanopyscaleError
from canopyscale.models.boosting import BoostingRegressor
from canopyscale.models.boosting_kernels import BINS, grow_trees

X, Y = make_friedman1(1600, noise=1.0, random_state=0)


def rmse(predicted, observed):
    return np.sqrt(np.mean((predicted - observed) ** 2))


def test_each_level_takes_the_best_cut():
    rng = np.random.default_rng(0)
    bins, target = rng.integers(BINS, size=(4, 200), dtype=np.uint8), rng.normal(size=200)
    offered = np.tile(np.arange(4), (1, 3, 1))
    features, cuts, values, losses = grow_trees(bins, target.copy(), 150, offered, 0.5, 2.0)

    def sums(leaf):
        return np.bincount(leaf[:150], target[:150], 8), np.bincount(leaf[:150], minlength=8) + 2

    leaf = np.zeros(200, int)
    for level in range(3):
        options = {
            (f, c): leaf + (bins[f] > c) * 2**level for f in range(4) for c in range(BINS - 1)
        }
        best = max(options, key=lambda k: np.sum(sums(options[k])[0] ** 2 / sums(options[k])[1]))
        assert (features[0, level], cuts[0, level]) == best
        leaf = options[best]
    assert values[0] == pytest.approx(0.5 * np.divide(*sums(leaf)), abs=1e-4)
    assert losses[0] == pytest.approx(np.sum((target - values[0][leaf])[150:] ** 2))


def test_prediction_is_the_sum_of_leaves_whatever_the_batch():
    model = BoostingRegressor(20, random_state=0).fit(X, Y)
    answers = X.astype(np.float32)[:, model.features_] > model.thresholds_
    leaves = answers @ 2 ** np.arange(model.max_depth)
    expected = model.values_[np.arange(len(model.values_)), leaves].sum(axis=1) + model.intercept_
    assert model.predict(X) == pytest.approx(expected, abs=1e-4)
    assert np.array_equal(model.predict(X)[700:713], model.predict(X[700:713]))


def test_it_rivals_scikit_learn_and_its_out_of_bag_error_is_honest():
    model = BoostingRegressor(random_state=0).fit(X[:1000], Y[:1000])
    peer = HistGradientBoostingRegressor(max_iter=60).fit(X[:1000], Y[:1000])
    error = rmse(model.predict(X[1000:]), Y[1000:])
    assert error < rmse(peer.predict(X[1000:]), Y[1000:])
    assert rmse(model.oob_prediction_, Y[:1000]) == pytest.approx(error, rel=0.2)


def test_noise_stops_it_early():
    noise = np.random.default_rng(0).normal(size=len(X))
    assert len(BoostingRegressor(random_state=0).fit(X, noise).values_) < 100


def test_damaged_arrays_are_refused():
    arrays = BoostingRegressor(5).fit(X, Y).to_arrays()
    with pytest.raises(CanopyscaleError, match="damaged"):
        BoostingRegressor.from_arrays({**arrays, "features": arrays["features"] + 10})


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learns_checks():
    check_estimator(BoostingRegressor(40))
