"""Accuracy on real and simulated data: `python -m benchmarks.accuracy [NAME ...]`.

The real data are read from the folder that CANOPYSCALE_TEST_DATA names. Each check prints its
figure beside the range that it should lie in, and a miss makes the exit status non-zero.
"""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import canopyscale as cs
from benchmarks.tables import Fitted, fit_table, simulate_cells, transects, zone_hits
from canopyscale.core.folder import Folder

Check = tuple[str, float, float, float]  # what, the figure, and the least and most acceptable

FOSTER_STUDY = """
output = "{output}"
[imagery.composites]
source = "{data}/Landsat_BAP_*.tif"
bands = ["blue", "green", "red", "nir", "swir1", "swir2"]
scale = 0.0001
[reference]
source = "{data}/ALS_metrics_p95.tif"
[validation]
split = "given"
folds = "{data}/folds.tif"
"""
PAPERS_METHOD = """
[features]
preset = "amazon"
[model]
kinds = ["forest"]
kriging = "none"
"""


def field_data(name: str) -> Path:
    return Path(os.environ["CANOPYSCALE_TEST_DATA"]).resolve() / "data/field" / name


def foster(folder: Path) -> Iterator[Check]:
    """Lidar height from Landsat composites, on five given folds of 600 m blocks."""

    def validated(name: str, settings: str = "") -> Fitted:
        study = FOSTER_STUDY.format(output=name, data=field_data("foster-afrf").as_posix())
        (folder / f"{name}.toml").write_text(study + settings)
        cs.Study.from_file(folder / f"{name}.toml").run(until="validation")
        return Fitted(Folder(str(folder / name)), "height")

    scores = validated("paper", PAPERS_METHOD).table("scores").query("model == 'forest'")
    for rmse, split, expected in zip(scores["rmse"], scores["split"], (5.79, 4.79), strict=True):
        yield f"the paper's method, {split} folds: RMSE", rmse, 0.98 * expected, 1.02 * expected
    fitted = validated("defaults")
    yield "defaults, no kriging: RMSE", fitted.score(fitted.summary["model"], "none"), 0, 4.8
    yield "defaults, auto: RMSE", fitted.score("auto", "auto"), 0, 4.6
    yield "coverage", fitted.score("auto", "auto", "coverage"), 0.87, 0.93
    held_out = fitted.table("held_out").query("model == 'auto' and split == 'given'")
    yield "mean width", (held_out["upper"] - held_out["lower"]).mean(), 0, 18


def bartlett(folder: Path) -> Iterator[Check]:
    """Basal area of 437 plots, against scikit-learn's results on the systematic split."""
    plots = pd.read_csv(field_data("bartlett") / "BEF.csv")
    features = [*plots.filter(like="_TC"), "ELEV", "SLOPE"]
    baselines = {"linear": 11.50, "forest": 11.08, "svm": 10.59, "neural": 10.93}
    for kind, baseline in baselines.items():
        rmse = cs.validate(kind, plots, "BAREA02_TOT", features, "systematic")["rmse"][0]
        yield f"{kind}: RMSE", rmse, 0, 1.03 * baseline


def bcef(folder: Path) -> Iterator[Check]:
    """188,717 lidar heights, whose holdout lies beyond the range of the residuals' variogram."""
    table = pd.read_csv(field_data("bcef") / "BCEF.csv.gz")
    table[["x", "y"]] *= 1000
    folds = table["holdout"].where(table["holdout"] == 1)
    for kind in "linear", "boosting":
        scores = cs.validate(kind, table, "FCH", ["PTC"], folds=folds, kriging="auto")
        rmse = scores.query("split == 'given'").set_index("kriging")["rmse"]
        yield f"{kind}, auto: RMSE, at most that without kriging", rmse["auto"], 0, rmse["none"]


def simulated(folder: Path) -> Iterator[Check]:
    """Intervals against the truth of whole simulated landscapes, sampled in two ways."""
    designs = {
        "12 transects": lambda cells, seed: transects(cells, 12, seed),
        "600 plots": lambda cells, seed: cells.sample(600, random_state=seed),
    }
    for design, sample in designs.items():
        covered, hits = [], {3: [], 10: [], 30: []}
        for seed in range(20):
            cells = simulate_cells(240, seed)
            options = {"model": {"kinds": ["linear", "boosting"]}, "importance": "none"}
            fitted = fit_table(
                folder / design / str(seed), sample(cells, seed), cells=cells, **options
            )
            bands = fitted.map(cells)
            covered.append(cells["height"].between(bands["lower"], bands["upper"]).mean())
            for side, zones in hits.items():
                zones.extend(zone_hits(fitted, cells, bands, side))
        yield f"{design}: coverage of cells", np.mean(covered), 0.87, 0.93
        for side, zones in hits.items():
            what = f"{design}: coverage of {len(zones)} zones of {side} x {side} cells"
            yield what, np.mean(zones), 0.85, 0.95


def main() -> int:
    cases, misses = {case.__name__: case for case in (foster, bartlett, bcef, simulated)}, 0
    print("| Data | Check | Figure | Range | Met |\n|---|---|---|---|---|")
    for name in sys.argv[1:] or cases:
        with TemporaryDirectory() as folder:
            for what, figure, least, most in cases[name](Path(folder)):
                is_met = least <= figure <= most
                misses += not is_met
                verdict = f"{least:.4g} to {most:.4g} | {'yes' if is_met else 'no'}"
                print(f"| {name} | {what} | {figure:.4g} | {verdict} |", flush=True)
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
