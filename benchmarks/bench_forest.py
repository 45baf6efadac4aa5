"""The forest's fit, prediction and stored size beside scikit-learn, its Intel extension and YDF.

All tables are simulated. The peers draw a bootstrap sample, whose distinct rows are as many as
the 63.2% that canopyscale draws without replacement.
"""

import io
import pickle
from collections.abc import Iterator
from functools import partial
from typing import Any

import dask
import numpy as np
import ydf
from sklearn.ensemble import RandomForestRegressor
from sklearnex.ensemble import RandomForestRegressor as IntelForestRegressor

from benchmarks.forest_samples import simulated_metrics
from benchmarks.harness import Row, cpu_seconds
from canopyscale import ForestRegressor

# Rows, features, distinct values per feature (None: no ties), our trees, the peers' trees.
# Ours are more because we rank the features and encode the pixels once per forest, which usually
# has 500 trees. The peers' costs are per tree.
TABLES = [
    (6_884, 30, None, 200, 40),
    (688, 30, None, 500, 200),
    (6_884, 30, 60, 200, 40),
    (3_000, 120, None, 100, 20),
    (100_000, 30, None, 20, 3),
]
PIXELS = 30_000


def rows() -> Iterator[Row]:
    ydf.verbose(0)
    with dask.config.set(scheduler="synchronous"):
        for table in TABLES:
            yield from _compare(*table)


def _compare(
    count: int, features: int, levels: int | None, trees: int, peer_trees: int
) -> Iterator[Row]:
    table, heights = simulated_metrics(count + PIXELS, features, levels)
    x, y, pixels, truth = table[:count], heights[:count], table[count:], heights[count:]
    shape = f"{count:,} x {features}" + (f", {levels} distinct values" if levels else "")
    settings: dict[str, Any] = {
        "max_features": features // 3,
        "min_samples_split": 6,
        "random_state": 0,
    }

    small = ForestRegressor(peer_trees, **settings).fit(x, y)  # compiles, too
    seconds, forest = cpu_seconds(partial(ForestRegressor(trees, **settings).fit, x, y), 2)
    peers = {
        "scikit-learn": RandomForestRegressor(peer_trees, n_jobs=1, **settings),
        "intelex": IntelForestRegressor(peer_trees, n_jobs=1, **settings),
    }
    for (name, peer), target in zip(peers.items(), (10, 3), strict=True):
        theirs, _ = cpu_seconds(partial(peer.fit, x, y), 1 if name == "scikit-learn" else 2)
        yield Row(
            f"Forest fit, {shape}",
            "ms/tree",
            1e3 * seconds / trees,
            name,
            1e3 * theirs / peer_trees,
            target,
        )

    predictors = {name: partial(peer.predict, pixels) for name, peer in peers.items()}
    predictors["YDF"] = _ydf_predictor(x, y, pixels, peer_trees)
    timed = {name: cpu_seconds(predict, 2) for name, predict in predictors.items()}
    fastest = min(timed, key=lambda name: timed[name][0])
    theirs = 1e9 * timed[fastest][0] / peer_trees / PIXELS
    for order, layout in (("C", "pixel by pixel"), ("F", "feature by feature")):
        seconds, _ = cpu_seconds(partial(forest.predict, np.asarray(pixels, order=order)))
        work = f"Forest prediction, {shape}, stored {layout}"
        yield Row(work, "ns/tree/pixel", 1e9 * seconds / trees / PIXELS, fastest, theirs, 5)
    predicted = small.predict(pixels)  # as many trees as the peer, so as much noise
    ours, theirs = (np.std(values - truth) for values in (predicted, timed["scikit-learn"][1]))
    if abs(ours / theirs - 1) > 0.03:
        raise AssertionError(f"{shape}: error {ours:.3f} against scikit-learn's {theirs:.3f}")

    if (count, features, levels) == TABLES[0][:3]:
        stored = io.BytesIO()
        np.savez(stored, **forest.set_params(n_estimators=500).fit(x, y).to_arrays())
        work, size = f"Stored forest, 500 trees on {shape}", stored.tell() / 1e6
        yield Row(work, "MB", size, "the limit", 20, 1)
        pickled = len(pickle.dumps(peers["scikit-learn"])) / 1e6 * 500 / peer_trees
        yield Row(work, "MB", size, f"scikit-learn, scaled from {peer_trees} trees", pickled)


def _ydf_predictor(x: np.ndarray, y: np.ndarray, pixels: np.ndarray, trees: int) -> Any:
    """A YDF forest grown as deep as the others, ready to predict the pixels."""
    model = ydf.RandomForestLearner(
        label="y",
        task=ydf.Task.REGRESSION,
        num_trees=trees,
        max_depth=-1,
        min_examples=3,
        num_candidate_attributes=x.shape[1] // 3,
        compute_oob_performances=False,
        num_threads=1,
    ).train({"x": x, "y": y})
    return partial(model.predict, {"x": pixels}, num_threads=1)
