import pickle
import signal
import subprocess
import sys

import dask
import numpy as np
import pandas as pd
import pytest

from canopyscale import CanopyscaleError, Study
from canopyscale.core.folder import Folder
from canopyscale.core.units import Ledger
from canopyscale.spatial.correlogram import correlogram
from canopyscale.spatial.hot_spots import hot_spots
from canopyscale.validation.experiment import (
    ExperimentSettings,
    experiment,
    experiment_unit,
    residual_diagnostics_unit,
)
from canopyscale.validation.experiment.stage import TABLES
from canopyscale.validation.experiment.summaries import cell_spread, paired_differences

pytestmark = pytest.mark.filterwarnings("error")
SMALL = {"sizes": [0.1, 0.5], "runs": 5, "trees": 20}
KILLED_AT_THE_TENTH_RUN = """
import itertools, os, pickle, signal, sys
import dask
from canopyscale.core.units import Ledger
from canopyscale.validation.experiment import experiment, experiment_unit

calls, fit_run = itertools.count(1), experiment.fit_run
def fit_or_die(*arguments):
    if next(calls) == 10:
        os.kill(os.getpid(), signal.SIGKILL)
    return fit_run(*arguments)
experiment.fit_run = fit_or_die
output, samples, settings = pickle.load(sys.stdin.buffer)
with dask.config.set(scheduler="synchronous"):
    Ledger(output).complete([experiment_unit(output, samples, settings, 0)])
"""


def run(output, samples, diagnose=False, **changes):
    unit = experiment_unit(output, samples, ExperimentSettings(**SMALL | changes), seed=0)
    with dask.config.set(scheduler="synchronous"):
        Ledger(output).complete([unit])
        if diagnose:
            Ledger(output).complete([residual_diagnostics_unit(output, samples, unit)])
    return Ledger(output).summary(unit)


def read(output, name, **levels):
    table = output.read_table(f"{name}.parquet")
    for factor, level in levels.items():
        table = table[table[factor] == level]
    return table


def stored(output):
    return {name: output.read_bytes(f"experiment/{name}.parquet") for name in TABLES}


@pytest.fixture
def fitted_runs(monkeypatch):
    numbers, fit_run = [], experiment.fit_run

    def counted(*arguments):
        numbers.append(arguments[-1])
        return fit_run(*arguments)

    monkeypatch.setattr(experiment, "fit_run", counted)
    return numbers


def test_the_tables_tell_what_was_simulated(store, transects):
    output, samples = store(transects)
    summary = run(output, samples, diagnose=True)
    runs = read(output, "experiment/runs")
    assert (
        ", ".join(runs) == "imagery, size, split, coordinates, run, n_train, n_test, rmse, me, r2"
    )
    assert len(runs) == 2 * 2 * 2 * 2 * 5
    assert (runs.groupby(["size", "split", "run"]).n_test.nunique() == 1).all()
    assert (summary["grouping"], summary["groups"]) == ("groups", 10)
    assert read(output, "experiment/sizes").to_numpy().tolist() == [
        [0.1, 80, 64, 16],
        [0.5, 400, 320, 80],
    ]
    assert read(output, "experiment/groups")["count"].tolist() == [80] * 10 + [800]

    products = read(output, "experiment/differences", factor="imagery", metric="rmse", size=0.5)
    assert set(products.second) == {"blurred"} and set(products.verdict) == {"higher"}
    scenario = {"imagery": "sharp", "split": "random", "coordinates": False}
    importance = read(output, "experiment/importance", **scenario).set_index("feature")
    assert importance.impurity_mean.idxmax() == importance.permutation_mean.idxmax() == "signal"
    assert {"lon", "lat"} < set(read(output, "experiment/importance", coordinates=True).feature)

    example = read(output, "experiment/example", **scenario)
    first = read(output, "experiment/runs", size=0.5, run=0, **scenario)
    assert (example.predicted - example.observed).mean() == pytest.approx(first.me.item(), abs=1e-6)
    assert set(read(output, "experiment/cells", split="spatial").runs) == {1}
    cells = read(output, "experiment/cells", **scenario)
    assert cells.residual.std() > 1.9  # the unexplained 2 m, which in-bag predictions would hide

    raster = cells.residual.to_numpy()[:80].reshape(4, 20)
    lags = read(output, "diagnostics/residual_correlograms", group="T0", **scenario)
    assert set(lags.method) == {"contiguity"}
    np.testing.assert_allclose(lags.moran_i, correlogram(raster).moran_i)
    spots = read(output, "diagnostics/residual_hot_spots", group="T0", **scenario)
    np.testing.assert_allclose(spots.gi_star, hot_spots(raster).ravel())


def test_two_workers_give_the_same_files_as_one(store, transects, request):
    alone, shared = store(transects, "alone"), store(transects, "shared")
    run(*alone, runs=2)
    request.getfixturevalue("client")
    run(*shared, runs=2)
    assert stored(alone[0]) == stored(shared[0])


def test_a_killed_experiment_resumes_to_the_same_files(store, transects, fitted_runs):
    whole, killed = store(transects, "whole"), store(transects, "killed")
    settings = ExperimentSettings(**SMALL | {"runs": 2})
    process = subprocess.run(
        [sys.executable, "-c", KILLED_AT_THE_TENTH_RUN], input=pickle.dumps((*killed, settings))
    )
    assert process.returncode == -signal.SIGKILL
    run(*killed, runs=2)
    assert len(fitted_runs) == 16 - 9
    run(*whole, runs=2)
    assert stored(whole[0]) == stored(killed[0])


def test_raising_runs_computes_only_the_new_ones(store, transects, fitted_runs):
    raised, whole = store(transects, "raised"), store(transects, "whole")
    run(*raised, runs=1)
    run(*raised, runs=2)
    assert fitted_runs == [0] * 8 + [1] * 8
    run(*whole, runs=2)
    assert stored(whole[0]) == stored(raised[0])
    fitted_runs.clear()
    run(*raised, runs=1, trees=5)
    assert len(fitted_runs) == 8


def test_sparse_samples_without_groups_get_blocks_and_distance_bands(store, transects):
    output, samples = store(transects.sample(frac=0.3, random_state=0).assign(group=None))
    summary = run(output, samples, diagnose=True, coordinates=False, sizes=[0.01, 1])
    assert (summary["grouping"], summary["sizes"]) == ("blocks", [1])
    assert "sizes = [0.01] was left out" in summary["notes"][0]
    lags = read(output, "diagnostics/residual_correlograms", imagery="sharp", split="spatial")
    assert set(lags.method) == {"distance"} and lags.moran_i.iloc[0] > 0.2
    assert read(output, "diagnostics/residual_hot_spots").gi_star.notna().all()


@pytest.mark.parametrize("counts", [[200] * 4, [600, 50, 50, 50, 50]])
def test_too_few_or_too_uneven_groups_give_way_to_blocks(store, transects, counts):
    groups = np.repeat(list("abcde"[: len(counts)]), counts)
    summary = run(*store(transects.assign(group=groups)), runs=1, coordinates=False)
    assert (summary["grouping"], summary["groups"]) == ("blocks", 20)


def test_a_table_without_places_runs_the_random_split(store, transects):
    output, samples = store(transects[["height", "signal", "noise", "other"]])
    summary = run(output, samples, diagnose=True, runs=1)
    assert summary["optimism"] == "" and "spatial" in summary["notes"][0]
    assert read(output, "diagnostics/residual_correlograms").empty
    with pytest.raises(CanopyscaleError, match=r"experiment\.splits"):
        run(output, samples, splits="spatial")


def test_the_chosen_target_uses_its_own_rows_and_coordinates_stay_a_factor(store, transects):
    table = transects.assign(volume=transects.height.where(transects.index % 2 == 1))
    output, samples = store(
        table, predictors=("signal", "lon", "lat"), targets=("height", "volume")
    )
    assert run(output, samples, runs=1, target="volume")["n"] == 400
    assert (read(output, "experiment/cells").row % 2 == 1).all()
    assert set(read(output, "experiment/importance", coordinates=False).feature) == {"signal"}
    with pytest.raises(CanopyscaleError, match="Did you mean 'volume'"):
        run(output, samples, target="volum")


def test_pairing_finds_a_small_steady_difference_and_calls_the_rest_ties():
    shared, noise = np.random.default_rng(0).normal(size=(2, 100))
    common = {"imagery": "a", "size": 0.5, "coordinates": False, "run": range(100), "r2": np.nan}
    random = pd.DataFrame({**common, "split": "random", "rmse": shared, "me": shared})
    runs = pd.concat([random, random.assign(split="spatial", rmse=shared + 0.01, me=noise)])
    assert paired_differences(runs).verdict.tolist() == ["higher", "tie", "undefined"]
    assert paired_differences(random).empty


def test_spread_is_the_standard_deviation_of_the_known_predictions():
    predictions = pd.DataFrame(np.random.default_rng(0).normal(1e6, 1, (4, 50)))
    predictions = predictions.where(predictions > 1e6)
    table = cell_spread(predictions.to_numpy(), np.zeros(50))
    np.testing.assert_allclose(table.predicted, predictions.mean())
    np.testing.assert_allclose(table.spread, predictions.std(), rtol=1e-6)


def test_a_random_split_flatters_the_forest_on_real_data(shared, tmp_path, client):
    data = shared / "data/field/foster-afrf"
    bands = ["blue", "green", "red", "nir", "swir1", "swir2"]
    study = {
        "output": tmp_path,
        "imagery": {"bap": {"source": data / "Landsat_BAP_*.tif", "bands": bands, "scale": 1e-4}},
        "features": {"preset": "amazon"},
        "reference": {"source": data / "ALS_metrics_p95.tif"},
        "model": {"kriging": "none", "forest": {"n_estimators": 5}},
        "experiment": {"sizes": 0.5, "coordinates": False, "runs": 10, "trees": 40},
    }
    Study(study).run("experiment", quiet=True)
    summary = Folder(str(tmp_path)).read_json("experiment/summary.json")
    rmse = pd.read_parquet(tmp_path / "experiment/summary.parquet").set_index("split").rmse_mean
    assert rmse["spatial"] > 1.05 * rmse["random"]
    assert summary["grouping"] == "blocks" and "understates the error" in summary["optimism"]
