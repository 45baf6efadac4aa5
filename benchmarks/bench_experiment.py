"""The default experiment on 17,212 simulated samples and three products, projected from a slice.

The slice is one product's first run of every split, coordinate option and size, with 500 trees,
from the stored samples to the stored tables. The whole design is 900 times that.
"""

import tempfile
from collections.abc import Iterator
from functools import partial

import dask
import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestRegressor

from benchmarks.forest_samples import simulated_metrics
from benchmarks.harness import Row, cpu_seconds
from canopyscale.core.folder import Folder
from canopyscale.core.units import Ledger
from canopyscale.validation.experiment import (
    ExperimentSettings,
    estimate_core_hours,
    experiment_unit,
)
from canopyscale.validation.experiment.draws import Draws
from canopyscale.validation.samples import SampleSet
from canopyscale.validation.scores import score

SAMPLES, FEATURES, TRANSECTS, PRODUCTS = 17_212, 30, 20, 3
PEER_TREES = 40
WHOLE = ExperimentSettings()


def rows() -> Iterator[Row]:
    features, heights = simulated_metrics(SAMPLES, FEATURES)
    transects = np.arange(SAMPLES) * TRANSECTS // SAMPLES
    names = tuple(f"metric_{number}" for number in range(FEATURES))
    offsets = np.random.default_rng(0).uniform(0, 0.1, (2, SAMPLES))
    table = pd.DataFrame(features, columns=names).assign(
        height=heights,
        group=[f"{number:02}" for number in transects],
        lon=-72 + transects % 5 + offsets[0],
        lat=-11 + transects // 5 + offsets[1],
    )
    samples = SampleSet(
        ("hls",), {"hls": "samples.parquet"}, {"hls": names}, ("height",), {}, 90.0, None, ""
    )

    with tempfile.TemporaryDirectory() as folder, dask.config.set(scheduler="synchronous"):
        output = Folder(folder)
        output.write_table("samples.parquet", table)
        warm_up, one_run = (
            experiment_unit(output, samples, ExperimentSettings(runs=1, **changes), seed=0)
            for changes in ({"trees": 1, "sizes": [0.1]}, {})
        )
        Ledger(output).complete([warm_up])
        seconds, _ = cpu_seconds(partial(Ledger(output).complete, [one_run]), repeats=1)
        runs = output.read_table("experiment/runs.parquet")
    hours = seconds * WHOLE.runs * PRODUCTS / 3600

    seconds, rmse = cpu_seconds(partial(_peer_run, features, heights, transects), repeats=1)
    ours = runs.query("split == 'random' and not coordinates")["rmse"].iloc[-1]
    if abs(ours / rmse - 1) > 0.04:
        raise AssertionError(f"RMSE {ours:.3f} against scikit-learn's {rmse:.3f}")
    scenarios = PRODUCTS * len(WHOLE.splits) * len(WHOLE.coordinates)
    peer_hours = seconds * WHOLE.trees / PEER_TREES * WHOLE.runs * scenarios / 3600

    row = partial(Row, "The whole experiment, projected", "core-hours", hours)
    yield row("the limit", 9, 1)
    yield row("scikit-learn, without permutation importance", peer_hours)
    yield row("the estimate in `check`", estimate_core_hours(WHOLE, SAMPLES, FEATURES, PRODUCTS))


def _peer_run(features: np.ndarray, heights: np.ndarray, transects: np.ndarray) -> float:
    """Fit and score scikit-learn's forest at every size. Returns the RMSE at the largest."""
    for size in WHOLE.sizes:
        train, test = Draws(transects, seed=0, run=0).split("random", size)
        forest = RandomForestRegressor(
            PEER_TREES, max_features=FEATURES // 3, min_samples_split=6, random_state=0
        )
        predicted = forest.fit(features[train], heights[train]).predict(features[test])
    return score(heights[test], predicted)["rmse"]
