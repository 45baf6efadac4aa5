import dask
import numpy as np
import pandas as pd
import pytest

from benchmarks.tables import FEATURES, fit_table, simulate_cells, transects
from canopyscale import CanopyscaleError
from canopyscale.validation import jobs
from canopyscale.validation.predictor import Predictor

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")

CELLS = simulate_cells(100, seed=0)
SAMPLES = CELLS.sample(600, random_state=0)
QUICK = {"forest": {"n_estimators": 30}, "boosting": {"n_estimators": 60}}
LINEAR = {"kinds": ["linear"]}


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fitted")
    return fit_table(folder, SAMPLES, cells=CELLS, model=QUICK, importance="permutation")


def test_an_interrupted_validation_keeps_its_fits_and_gives_the_same(fitted, tmp_path, monkeypatch):
    fit_fold, started, limit = jobs.fit_fold, [], 40

    def counted(job, dataset, seed):
        if len(started) == limit:
            raise OSError("The storage is gone")
        started.append(job)
        return fit_fold(job, dataset, seed)

    monkeypatch.setattr(jobs, "fit_fold", counted)
    options = {"cells": CELLS, "model": QUICK, "importance": "permutation"}
    with dask.config.set(scheduler="synchronous"), pytest.raises(OSError, match="is gone"):
        fit_table(tmp_path, SAMPLES, **options)
    limit = None
    resumed = fit_table(tmp_path, SAMPLES, **options)
    assert len({(job.model.recipe.name, job.train.tobytes()) for job in started}) == len(started)
    assert resumed.summary == fitted.summary
    for name in (fitted.output / "validation/height").names():
        if name.endswith(".parquet"):
            tables = (each.table(name.removesuffix(".parquet")) for each in (fitted, resumed))
            pd.testing.assert_frame_equal(*tables, check_exact=True)


@pytest.mark.parametrize(
    ("split", "folds"), [("given", 5), ("given", 2), ("given", 7), ("random", 3), ("systematic", 5)]
)
def test_no_held_out_response_reaches_its_own_prediction(tmp_path, split, folds):
    """Tuning, fitting, kriging, selection and calibration all ignore a fold's own responses."""
    table = SAMPLES[:200].assign(fold=(SAMPLES["x"] // 150 % folds).astype(int))
    model = {
        "kinds": ["linear", "forest", "svm"],
        "forest": {"n_estimators": 25},
        "svm": {"C": [0.1, 10], "gamma": 0.1},
    }

    def held_out(name, table):
        options = {"split": split, "folds": folds, "importance": "none"}
        rows = fit_table(tmp_path / name, table, model=model, **options).table("held_out")
        return rows[rows["split"] == split].reset_index(drop=True)

    before = held_out("before", table)
    is_own = before["fold"] == 0
    spoiled = table.copy()
    rows = before.loc[is_own, "row"].unique()
    spoiled.iloc[rows, spoiled.columns.get_loc("height")] = 1000 * np.abs(table["d"].iloc[rows])
    after = held_out("after", spoiled)

    columns = ["predicted", "lower", "upper"]
    assert before.loc[is_own & (before["model"] == "auto"), columns].notna().all(axis=None)
    pd.testing.assert_frame_equal(before[is_own][columns], after[is_own][columns], rtol=1e-10)
    assert (before[~is_own]["predicted"] != after[~is_own]["predicted"]).all()


def test_scores_show_every_candidate_on_both_splits(fitted):
    scores = pd.read_csv(fitted.output.url("scores.csv"))
    assert set(scores["model"]) == {"mean", "linear", "forest", "boosting", "auto"}
    assert scores.groupby(["model", "kriging"])["split"].agg(" ".join).eq("knndm random").all()
    selected = scores[scores["selected"]]
    assert list(selected["split"]) == ["knndm", "random"]
    assert tuple(selected.iloc[0][["imagery", "model", "kriging"]]) == fitted.predictor.candidate
    assert fitted.summary["kriging"] != "none"
    assert fitted.score("auto", "auto") < fitted.score("mean", "ordinary")


def test_the_map_is_as_good_as_its_scores_say(fitted):
    unseen = CELLS.drop(SAMPLES.index)
    bands = fitted.map(unseen)
    error = np.sqrt(np.mean((bands["prediction"] - unseen["height"]) ** 2))
    assert error == pytest.approx(fitted.score("auto", "auto"), rel=0.12)
    assert 0.87 <= unseen["height"].between(bands["lower"], bands["upper"]).mean() <= 0.93
    width = bands["upper"] - bands["lower"]
    assert width[unseen["c"] > 1].mean() > 1.3 * width[unseen["c"] < -1].mean()


def test_rows_do_not_depend_on_their_batch(fitted):
    parts = pd.concat(fitted.map(CELLS[start : start + 777]) for start in range(0, 10_000, 777))
    pd.testing.assert_frame_equal(parts, fitted.map(CELLS), check_exact=True)
    assert list(fitted.map(CELLS[:0])) == ["prediction", "lower", "upper", "applicable"]


def test_strange_features_and_far_places_are_not_applicable(fitted):
    assert fitted.map(CELLS)["applicable"].mean() > 0.85
    assert not fitted.map(CELLS.assign(a=CELLS["a"] + 20))["applicable"].any()
    far = fitted.map(CELLS.assign(x=CELLS["x"] + 1e6))
    assert not far["applicable"].any()
    pd.testing.assert_frame_equal(far, fitted.map(CELLS.assign(x=np.inf)))
    unkriged = fitted.predictor.fit.estimator.predict(CELLS[FEATURES].to_numpy(np.float32))
    assert far["prediction"].to_numpy() == pytest.approx(unkriged, rel=1e-6)


def test_the_reports_tables(fitted):
    deciles = fitted.table("by_decile")
    assert deciles["n"].sum() == 600
    assert deciles["me"].iloc[0] > 0 > deciles["me"].iloc[-1]
    assert fitted.table("by_distance")["n"].sum() == 600
    assert len(fitted.table("map_distances")) == 2000
    strongest = fitted.table("importance").groupby("model").first()
    assert set(strongest["feature"]) == {"a"}
    assert set(strongest["importance"]) == {100}
    errors = fitted.table("errors").set_index(["model", "kriging", "set"]).loc["forest"]
    plain, kriged = errors.loc["none", "test"], errors.loc["simple", "test"]
    assert errors.loc["none", "training"]["rmse"] < plain["rmse"]
    assert plain["rmse_percent"] == pytest.approx(100 * plain["rmse"] / SAMPLES["height"].mean())
    assert kriged["relative_improvement"] == pytest.approx(
        100 - 100 * kriged["rmse"] / plain["rmse"]
    )
    r = fitted.table("correlations").set_index(["first", "second"])["r"]
    assert r["height", "b"] == pytest.approx(SAMPLES["height"].corr(SAMPLES["b"]), abs=1e-6)
    assert {"(Intercept)", "a", "b"} <= set(fitted.table("coefficients")["term"])
    assert set(fitted.table("variogram_fits")["shape"]) == {"spherical", "exponential", "gaussian"}


def test_kriging_is_dropped_between_distant_transects(tmp_path):
    table = transects(simulate_cells(100, seed=1), 8, seed=1)
    table["x"] += 1e5 * table["group"].str[1:].astype(int)
    summary = fit_table(tmp_path, table, model=LINEAR).summary
    assert (summary["split"], summary["kriging"]) == ("groups", "none")


def test_the_eucalyptus_papers_settings(tmp_path):
    model = {
        "kinds": ["linear", "forest", "svm", "neural"],
        "kriging": "ordinary",
        "forest": {"n_estimators": [20, 80], "max_features": [2, 11], "bootstrap": True},
        "svm": {"C": 10, "gamma": 0.1},
        "neural": {"hidden_layer_sizes": 1, "solver": "sgd", "momentum": 0.5, "max_iter": 30},
    }
    fitted = fit_table(tmp_path, SAMPLES[:35], model=model, split="systematic")
    assert set(fitted.table("scores").query("split == 'systematic'")["n"]) == {10}
    assert fitted.summary["t_test"]["df"] == 33
    assert fitted.summary["kriging"] == "ordinary"
    importance = fitted.table("importance")
    assert set(importance["method"]) == {"removal"}
    assert importance.query("model == 'linear'")["feature"].iloc[0] == "a"
    assert "upper" in fitted.predictor.band_names


@pytest.mark.parametrize("count", [3, 4, 12])
@pytest.mark.parametrize("split", ["auto", "systematic"])
def test_a_few_plots_give_a_map_without_intervals(tmp_path, count, split):
    fitted = fit_table(tmp_path, SAMPLES[:count], cells=CELLS, model=QUICK, split=split)
    assert list(fitted.map(CELLS[:50]).dropna(axis=1)) == ["prediction", "applicable"]
    assert any("no intervals" in note for note in fitted.summary["notes"])
    assert fitted.predictor.error_model is None


@pytest.mark.parametrize("value", [0.0, 7.3])
def test_a_constant_target(tmp_path, value):
    fitted = fit_table(tmp_path, SAMPLES[:60].assign(height=value, d=1.0), model=QUICK)
    assert fitted.predictor.candidate == ("table", "linear", "none")
    assert fitted.map(CELLS[:50]).iloc[:, :3].to_numpy() == pytest.approx(value, abs=1e-5)
    assert any("same value" in note for note in fitted.summary["notes"])


def test_heights_stay_above_zero_and_changes_do_not(tmp_path):
    heights = SAMPLES.assign(height=np.maximum(SAMPLES["height"] - 25, 0))
    assert fit_table(tmp_path / "a", heights, model=LINEAR).map(CELLS)["lower"].min() == 0
    changes = SAMPLES.assign(height=SAMPLES["height"] - 25)
    assert fit_table(tmp_path / "b", changes, model=LINEAR).map(CELLS)["prediction"].min() < -5


def test_gaps_thinning_and_no_coordinates(tmp_path):
    table = SAMPLES.drop(columns=["x", "y"]).assign(height=SAMPLES["height"].where(SAMPLES.d < 1))
    fitted = fit_table(tmp_path, table, model={**LINEAR, "max_samples": 100})
    summary = fitted.summary
    assert (summary["n"], summary["available"]) == (100, table["height"].count())
    assert summary["split"] == "random"
    assert fitted.score("linear", "none", "r2") > 0.5
    assert fitted.map(table).notna().all(axis=None)


def test_eigenvectors_travel_with_the_model(tmp_path):
    options = {"features": ["d"], "model": {**LINEAR, "kriging": "none"}, "split": "random"}
    bands = fit_table(tmp_path, SAMPLES, eigenvectors=30, **options).map(CELLS)
    assert bands["prediction"].corr(CELLS["height"]) > 0.5


def test_a_missing_or_damaged_model_is_refused(tmp_path):
    with pytest.raises(CanopyscaleError, match=r"holds no model\.json"):
        Predictor.load(tmp_path)
    fit_table(tmp_path, SAMPLES[:40], model=LINEAR)
    (tmp_path / "models/height/intervals.npz").write_bytes(b"PK")
    with pytest.raises(CanopyscaleError, match="Cannot load the model"):
        Predictor.load(tmp_path / "models/height")
