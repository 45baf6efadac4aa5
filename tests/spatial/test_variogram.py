import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist, pdist

from canopyscale import CanopyscaleError, Variogram, fit_variogram
from canopyscale.spatial.variogram import choose_variogram, empirical_variogram, fit_model


def simulate(variogram, count, seed=0):
    random = np.random.default_rng(seed)
    xy = random.uniform(0, 1000, (count, 2))
    covariance = variogram.sill - variogram(cdist(xy, xy))
    return xy, np.linalg.cholesky(covariance) @ random.normal(size=count)


def test_models_follow_their_formulas():
    u = np.r_[0.0, np.geomspace(1e-6, 200, 500)]
    shapes = {
        "spherical": np.where(u < 1, 1.5 * u - 0.5 * u**3, 1),
        "exponential": 1 - np.exp(-u),
        "gaussian": 1 - np.exp(-(u**2)),
    }
    for model, shape in shapes.items():
        variogram = Variogram(model, nugget=2, partial_sill=3, range=70)
        np.testing.assert_allclose(variogram(70 * u), (u > 0) * (2 + 3 * shape), atol=1e-12, rtol=0)
        assert variogram(variogram.practical_range) >= 2 + 0.95 * 3 - 1e-9


@pytest.mark.parametrize("case", ["kriging_a", "kriging_b"])
def test_matches_gstat(shared, case):
    folder = shared / "answers" / case
    data, bins = pd.read_csv(folder / "input.csv"), pd.read_csv(folder / "expected_variogram.csv")
    empirical = empirical_variogram(data[["x", "y"]], data.value, [0, *bins.upper])
    np.testing.assert_allclose(empirical, bins, rtol=1e-8)
    for fit in pd.read_csv(folder / "expected_fits.csv").itertuples():
        weights = {1: "pairs", 7: "pairs/distance^2"}[fit.fit_method]
        variogram, sse = fit_model(empirical, fit.model, weights)
        assert sse <= fit.SSErr
        assert sse == pytest.approx(fit.best_sse, rel=1e-4)
        assert variogram.range == pytest.approx(fit.best_range, rel=1e-3)


def test_bins_hold_their_upper_edge_and_no_coincident_pairs():
    random = np.random.default_rng(0)
    xy, values = random.integers(8, size=(150, 3)), random.normal(size=150)
    distance, halves = pdist(xy), pdist(values[:, None]) ** 2 / 2
    for row in empirical_variogram(xy, values, [0, 1, 2, 5]).itertuples():
        inside = (row.lower < distance) & (distance <= row.upper)
        assert row[3:] == pytest.approx(
            (inside.sum(), distance[inside].mean(), halves[inside].mean())
        )


def test_a_sample_of_pairs_agrees_with_all_pairs():
    xy, values = simulate(Variogram("exponential", 0.3, 1, 40), 1500)
    edges = [0, 10, 20, 40, 80, 160, 320]
    sampled = empirical_variogram(xy, values, edges, max_pairs=150_000)
    exact = empirical_variogram(xy, values, edges)
    np.testing.assert_allclose(sampled.semivariance, exact.semivariance, rtol=0.06)
    np.testing.assert_allclose(sampled.pairs, exact.pairs, rtol=0.15)
    assert not sampled.equals(exact)


@pytest.mark.parametrize("model", ["spherical", "exponential", "gaussian"])
def test_recovers_a_simulated_variogram(model):
    truth = Variogram(model, 1, 4, 60)
    choice = choose_variogram(*simulate(truth, 1200))
    np.testing.assert_allclose(choice.selected([15, 40, 150]), truth([15, 40, 150]), rtol=0.25)
    table = choice.table()
    assert table.selected.sum() == 1
    assert table.selected[(table.rae.abs() + (table.sre - 1).abs()).idxmin()]


def test_finds_a_short_range_among_distant_clusters():
    truth = Variogram("spherical", 0.2, 1, 150)
    clusters = [simulate(truth, 300, seed) for seed in range(6)]
    xy = np.vstack([xy + 200_000 * index for index, (xy, _) in enumerate(clusters)])
    fitted = fit_variogram(xy, np.concatenate([values for _, values in clusters]))
    assert 90 < fitted.practical_range < 300


@pytest.mark.parametrize("count", [25, 200, 2000])
def test_noise_is_a_pure_nugget(count):
    random = np.random.default_rng(count)
    fits = [
        fit_variogram(random.uniform(0, 1000, (count, 2)), random.normal(0, 3, count))
        for _ in range(30)
    ]
    assert sum(fit.is_pure_nugget for fit in fits) >= 29
    assert np.mean([fit.sill for fit in fits]) == pytest.approx(9, rel=0.15)


@pytest.mark.parametrize(
    ("xy", "values"),
    [
        ([[0, 0]], [1]),
        ([[0, 0]] * 3, [1, 2, 3]),
        ([[0, 0], [1, 0], [5, 5]], [1, 2, 4]),
        (np.indices((9, 9)).reshape(2, -1).T, [0.1] * 81),
    ],
)
def test_too_little_information_is_a_pure_nugget(xy, values):
    choice = choose_variogram(xy, values)
    assert choice.selected.is_pure_nugget
    assert choice.table().empty


def test_a_named_model_is_returned_even_for_noise():
    xy, values = simulate(Variogram("nugget", 1), 100)
    assert fit_variogram(xy, values, model="Sph").model == "spherical"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Variogram("exponental", 0, 1, 1), "Did you mean 'exponential'"),
        (lambda: Variogram("gaussian", -1, 1, 1), "nugget is -1"),
        (lambda: Variogram("gaussian", 0, 1, 0), "`range` above 0"),
        (lambda: empirical_variogram([[0, 0]], [1], [5, 1]), "rising distances"),
        (lambda: fit_variogram([[0, 0], [9, 9]], [1, 2], "gaussian"), "No pair"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(CanopyscaleError, match=message):
        call()
