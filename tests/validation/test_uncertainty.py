import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.linear_model import LinearRegression

from benchmarks.tables import CELL, simulate_cells
from canopyscale.validation.applicability import Applicability
from canopyscale.validation.intervals import Intervals
from canopyscale.validation.zonal_error import ErrorModel


def skewed_errors(rng, count):
    predicted, distances = rng.uniform(0, 30, count), rng.uniform(0, 500, count)
    features = rng.normal(size=(count, 20))
    sizes = (1 + predicted / 10) * (1 + distances / 250) * np.exp(0.4 * features[:, 7])
    return sizes * (rng.exponential(size=count) - 1), predicted, distances, features


@pytest.mark.parametrize(("count", "repeats"), [(30, 150), (2000, 5)])
@pytest.mark.parametrize("level", [0.8, 0.9])
def test_intervals_cover_new_errors_at_their_level(count, repeats, level):
    rng, covered = np.random.default_rng(0), []
    for _ in range(repeats):
        errors, *known = skewed_errors(rng, count)
        intervals = Intervals.calibrate(level, errors, np.arange(count) % 5, *known)
        errors, *known = skewed_errors(rng, 2000)
        covered.append(np.mean(np.abs(errors) <= intervals.half_width(*known)))
    assert np.mean(covered) == pytest.approx(level, abs=0.03)
    assert list(intervals.columns[:1]) == ([7] if count > 100 else [])


def test_applicability_follows_the_published_definition():
    rng = np.random.default_rng(0)
    features, folds = rng.normal(size=(200, 3)) * [1, 50, 1], np.arange(200) % 4
    model = LinearRegression().fit(features, features @ [3, 0.02, 0])
    area = Applicability.of(model, features, folds, seed=0)
    assert list(area.columns) == [0, 1, 2]
    assert area.weights * features.std(axis=0) == pytest.approx([1, 1 / 3, 0], abs=0.08)
    weighted = features * area.weights
    nearest = np.where(folds[:, None] == folds, np.inf, cdist(weighted, weighted)).min(axis=1)
    low, high = np.quantile(nearest, [0.25, 0.75])
    assert area.threshold == pytest.approx(high + 1.5 * (high - low))
    new = rng.normal(size=(1000, 3)) * [2, 100, 1000]
    inside = cdist(new * area.weights, weighted).min(axis=1) <= area.threshold
    assert 0.1 < inside.mean() < 0.9
    assert np.array_equal(area.includes(new, np.ones(1000, bool)), inside)


def test_a_zones_margin_equals_the_sum_over_all_pairs():
    rng = np.random.default_rng(0)
    xy, scales = rng.uniform(0, 500, (80, 2)), rng.uniform(1, 3, 80)
    model = ErrorModel(0.9, np.array([0.2, 0.1]), np.array([50.0, 400.0]), shared=0.0)
    covariance = 0.2 * np.exp(-cdist(xy, xy) / 50) + 0.1 * np.exp(-cdist(xy, xy) / 400)
    expected = 1.6448536 * np.sqrt(scales @ covariance @ scales) / 80
    assert model.margin(xy, scales, 80) == pytest.approx(expected)


def test_zonal_intervals_cover_where_independent_pixels_would_not():
    hits, naive_hits = [], []
    for seed in range(8):
        cells = simulate_cells(160, seed)
        errors = cells["height"] - 28 - 7 * np.tanh(cells["a"]) - 3 * cells["b"]
        cells["error"] = errors - errors[cells["x"] < 50 * CELL].mean()  # as fitting would do
        known, mapped = cells[cells["x"] < 50 * CELL], cells[cells["x"] >= 60 * CELL]
        folds = known["y"].to_numpy() // (20 * CELL) % 4
        xy = known[["x", "y"]].to_numpy()
        model = ErrorModel.fit(0.9, known["error"].to_numpy(), xy, folds, CELL, seed)
        zones = list(mapped.groupby([mapped["x"] // (10 * CELL), mapped["y"] // (10 * CELL)]))
        for _, zone in zones[::3]:
            error = abs(zone["error"].mean())
            hits.append(error <= model.margin(zone[["x", "y"]].to_numpy(), np.ones(100), 100))
            naive_hits.append(error <= 1.645 * known["error"].std() / 10)
    assert len(hits) > 400
    assert 0.85 <= np.mean(hits) <= 0.95
    assert np.mean(naive_hits) < 0.4
