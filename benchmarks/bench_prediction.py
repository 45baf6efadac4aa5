"""What a map's cell costs: each kind of model through `predict`, and each further band."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import dask
import numpy as np
import pandas as pd
import xarray as xr
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR

import canopyscale as cs
from benchmarks.forest_samples import simulated_metrics
from benchmarks.harness import Row, cpu_seconds
from benchmarks.tables import fit_table, simulate_cells, transects
from canopyscale.models.boosting import BoostingRegressor
from canopyscale.models.scaled import SupportVectorRegressor

SIDE, SAMPLES, FEATURES = 300, 3000, 30


def models() -> Iterator[Row]:
    values, heights = simulated_metrics(SAMPLES + SIDE**2, FEATURES, None)
    table = pd.DataFrame(values).add_prefix("f")
    heights = (heights - heights.mean()) / heights.std()
    layers = {name: (("y", "x"), table[name].values[SAMPLES:].reshape(SIDE, -1)) for name in table}
    pairs = {
        "boosting": (BoostingRegressor(random_state=0), HistGradientBoostingRegressor()),
        "SVM": (
            SupportVectorRegressor(gamma=0.01),
            make_pipeline(StandardScaler(), SVR(gamma=0.01)),
        ),
    }
    for name, pair in pairs.items():
        costs, errors = [], []
        for model in pair:
            lazy = cs.predict(model.fit(table[:SAMPLES], heights[:SAMPLES]), xr.Dataset(layers))
            seconds, predicted = cpu_seconds(lazy.compute, 2)
            costs.append(1e6 * seconds / SIDE**2)
            errors.append(np.std(predicted.values.ravel() - heights[SAMPLES:]))
        assert errors[0] < 1.05 * errors[1], errors
        yield Row(f"`predict` with {name}", "µs/cell", costs[0], "scikit-learn", costs[1])


def bands() -> Iterator[Row]:
    """Every cell is within reach of the samples, which is the dearest case."""
    cells = simulate_cells(SIDE, seed=0)
    noise = np.random.default_rng(0).random((len(cells), FEATURES - 4), np.float32)
    cells = cells.join(pd.DataFrame(noise).add_prefix("f"))
    names = list(cells.columns.difference(["x", "y", "epsg", "height"]))
    with tempfile.TemporaryDirectory() as folder:
        model = {"kinds": ["forest"], "kriging": "simple"}
        samples = transects(cells, 25, seed=0)
        predictor = fit_table(
            folder, samples, features=names, model=model, importance="none"
        ).predictor
    predictor = replace(predictor, reach=1e5)
    features, places = np.asfortranarray(cells[names], np.float32), cells[["x", "y"]].to_numpy()
    everywhere = np.ones(len(cells), bool)

    def cost(work) -> float:
        return 1e6 * cpu_seconds(work)[0] / len(cells)

    forest = cost(partial(predictor.fit.estimator.predict, features))
    for name, work in {
        "Residual kriging": partial(predictor.fit.krigings["simple"].at, places),
        "Intervals": partial(
            predictor.intervals.half_width, features[:, 0], places[:, 0], features
        ),
        "Applicability": partial(predictor.applicability.includes, features, everywhere),
    }.items():
        yield Row(name, "µs/cell", cost(work), "the forest's prediction", forest, 1)


def rows() -> list[Row]:
    with dask.config.set(scheduler="synchronous"):
        return [*models(), *bands()]
