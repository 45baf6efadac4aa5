"""Granules to a validated 90 m map of a full tile, beside a script of the usual libraries."""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import rioxarray

from benchmarks.harness import Row
from benchmarks.whole_runs import CANOPYSCALE, INPUTS, TILE, granules, measure, write_study

DATES = 48
AMAZON = (
    "area.resolution = 90",
    'features.preset = "amazon"',
    'model = { kinds = ["forest"], kriging = "none" }',
)
FOUR_BANDS = 'imagery.hls.bands = ["red", "nir", "swir1", "swir2"]'  # a cube has six by default


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "study"
        study = write_study(folder, DATES, *AMAZON)
        ours = measure(*CANOPYSCALE, "run", study, "--workers", 2)
        script = Path(__file__).with_name("peer_script.py")
        theirs = measure(sys.executable, script, granules(DATES), INPUTS / "height.tif", scratch)
        _require_agreement(folder / "out", Path(scratch), float(theirs.log.split()[-1]))
        work = f"Granules to validated map, {DATES} dates"
        yield Row(work, "s wall", ours.wall, "script", theirs.wall, 4)
        yield Row(f"{work}, peak memory", "GB", ours.memory, "script", theirs.memory, 1)

        again = measure(*CANOPYSCALE, "run", study)
        yield Row("The same, run again", "s wall", again.wall, "first run", ours.wall)

        fewer = write_study(folder, DATES, *AMAZON, FOUR_BANDS)
        seconds = measure(*CANOPYSCALE, "run", fewer, "--workers", 2).wall
        yield Row(
            "The same, with the script's four bands", "s wall", seconds, "script", theirs.wall, 4
        )


def _require_agreement(ours: Path, theirs: Path, their_rmse: float) -> None:
    scores = pd.read_csv(ours / "scores.csv").query("selected and split == 'groups'")
    np.testing.assert_allclose(scores["rmse"].item(), their_rmse, rtol=0.1)
    first = rioxarray.open_rasterio(ours / f"maps/height/{TILE}.tif")[0]
    second = rioxarray.open_rasterio(theirs / "height.tif")[0]
    second = second.reindex_like(first, method="nearest", tolerance=1)
    assert float(abs(first - second).mean()) < 0.15 * their_rmse
