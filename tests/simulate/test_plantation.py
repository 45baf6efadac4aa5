import tomllib

import geopandas as gpd
import numpy as np
import pytest
import rasterio
from scipy.spatial.distance import cdist

from canopyscale import StepwiseRegressor
from canopyscale.reference.inventory import summarise_plots
from canopyscale.reference.plots import read_plots
from canopyscale.simulate.plantation import write_plantation


def test_the_files_make_a_study_with_correlated_residuals(tmp_path):
    study = tomllib.loads(write_plantation(tmp_path, seed=0).read_text())
    reference = study["reference"]
    plots = read_plots(tmp_path / reference["source"], reference["target"], crs=reference["crs"])
    stands = gpd.read_file(tmp_path / study["map"]["zones"])
    assert (len(stands), len(plots), len(plots.sjoin(stands))) == (20, 35, 35)
    from_trees = summarise_plots(tmp_path / "trees.csv", form_factor=0.45)
    assert list(plots["volume"]) == pytest.approx(list(from_trees["volume"]), abs=1e-3)

    xy = plots.get_coordinates().to_numpy()
    with rasterio.open(tmp_path / study["imagery"]["landsat"]["source"]) as image:
        bands = np.array(list(image.sample(xy)))
    model = StepwiseRegressor().fit(bands, plots["volume"])
    residuals = model.predict(bands) - plots["volume"].to_numpy()
    first, second = np.nonzero(np.triu(cdist(xy, xy) < 400, 1))
    assert model.r2_ > 0.5
    assert np.corrcoef(residuals[first], residuals[second])[0, 1] > 0.2


def test_a_seed_gives_the_same_plantation_again(tmp_path):
    written = []
    for seed in (1, 2, 1):
        write_plantation(tmp_path, seed)
        written.append((tmp_path / "trees.csv").read_bytes())
    assert written[0] == written[2] != written[1]
