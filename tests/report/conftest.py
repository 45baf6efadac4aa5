"""Small studies of simulated data, each run once."""

import numpy as np
import pandas as pd
import pytest
import rasterio

from canopyscale import Study
from canopyscale.simulate.plantation import write_plantation
from tests.report.pages import AWKWARD, BANDS, QUICK_MODELS, run_table


@pytest.fixture(scope="session")
def inputs(tmp_path_factory):
    """The simulated plantation, with an awkwardly named copy of its volume."""
    folder = write_plantation(tmp_path_factory.mktemp("plantation")).parent
    plots = pd.read_csv(folder / "plots.csv")
    plots.assign(**{AWKWARD: plots["volume"]}).to_csv(folder / "plots.csv", index=False)
    return folder


@pytest.fixture(scope="session")
def run(inputs, scheduler, tmp_path_factory):
    """Runs a study on the plantation's image, or on none, and returns its output folder."""
    (image,) = inputs.glob("landsat*.tif")
    imagery = {"landsat": {"source": str(image), "bands": BANDS, "scale": 0.0001}}

    def run(**tables):
        output = tmp_path_factory.mktemp("out")
        usual = {"output": str(output), "imagery": imagery, "features": {"preset": "eucalyptus"}}
        Study(usual | tables).run(scheduler=scheduler, quiet=True)
        return output

    run.imagery = imagery
    return run


@pytest.fixture(scope="session")
def plantation(inputs, run):
    """Plots, two targets, stands, and a map for every candidate."""
    crs = Study.from_file(inputs / "study.toml").settings.reference.crs
    plots = {"source": str(inputs / "plots.csv"), "crs": crs, "plot_area": 400}
    return run(
        reference=plots | {"target": ["basal_area", AWKWARD]},
        model=QUICK_MODELS | {"kriging": "ordinary"},
        validation={"split": "systematic", "importance": "permutation"},
        map={"zones": str(inputs / "stands.gpkg"), "candidates": True},
        report={"title": AWKWARD, "units": {AWKWARD: "$\\x$/ha"}},
    )


@pytest.fixture(scope="session")
def transects(inputs, run):
    """A raster of five transects, two products and an experiment."""
    with rasterio.open(run.imagery["landsat"]["source"]) as image:
        nir, profile = image.read(4).astype("float32"), image.profile
    rows = np.arange(len(nir))[:, None]
    heights = np.where((rows % 12 < 3) & (rows < 60), nir / 100 + 4 * np.sin(rows / 5), np.nan)
    profile.update(count=1, dtype="float32", nodata=np.nan)
    for name, values in {"height": heights, "ids": 0 * nir + rows // 12}.items():
        with rasterio.open(inputs / f"{name}.tif", "w", **profile) as file:
            file.write(values.astype("float32"), 1)
    return run(
        imagery=run.imagery | {AWKWARD: run.imagery["landsat"]},
        reference={"source": str(inputs / "height.tif"), "group": str(inputs / "ids.tif")},
        model={"kinds": ["linear"], "kriging": "none"},
        experiment={"sizes": [0.3, 0.6], "runs": 6, "trees": 5},
    )


@pytest.fixture(scope="session")
def unlocated(run, tmp_path_factory):
    """A table with neither imagery nor coordinates."""
    a, b, noise = np.random.default_rng(0).normal(size=(3, 60))
    table = pd.DataFrame({"a": a, AWKWARD: b, "carbon": 5e4 + 1e4 * (a + b + noise)})
    return run_table(run, tmp_path_factory.mktemp("table"), table, ["a", AWKWARD])
