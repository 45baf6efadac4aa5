import os
import shutil

import numpy as np
import pandas as pd
import pytest
import rasterio
import xarray as xr
from rio_cogeo.cogeo import cog_validate
from scipy.spatial import KDTree

import canopyscale as cs
from canopyscale.core.frame import Frame
from tests.study.helpers import assert_same_results, edit

pytestmark = pytest.mark.usefixtures("client")
FROM_SAMPLES = {"samples", "validation", "experiment", "diagnostics", "model", "maps", "report"}


def run(path, *arguments):
    return cs.Study.from_file(path).run(*arguments, quiet=True)


def test_a_study_across_two_zones_samples_each_place_once_and_maps_it(finished):
    out = finished / "out"
    samples = pd.read_parquet(out / "samples/hls.parquet")
    assert list(samples)[:9] == "cell_id x y epsg lon lat tile group height".split()  # noqa: SIM905
    assert set(samples["epsg"]) == {32618, 32619}
    assert samples["cell_id"].is_unique
    assert 1650 < len(samples) <= 1800
    positions = Frame.of(samples).locate_samples(samples)
    # Two lattices cannot meet evenly, so cells are close along the seam, and only there.
    close = KDTree(positions).query_pairs(29, output_type="ndarray")
    assert samples["epsg"].to_numpy()[close].sum(axis=1).tolist() == [32618 + 32619] * len(close)
    assert len(np.unique(close)) <= 2 * (30 + 60)  # the seam is no longer than the raster's sides

    scores = pd.read_csv(out / "scores.csv").query("selected").set_index("split")
    assert scores.loc["random", "rmse"] < scores.loc["blocks", "rmse"] < samples["height"].std()
    for tile, rows in samples.groupby("tile"):
        assert cog_validate(out / f"maps/height/{tile}.tif", quiet=True)[0]
        with rasterio.open(out / f"maps/height/{tile}.tif") as raster:
            mapped = np.ravel(list(raster.sample(rows[["x", "y"]].to_numpy(), 1)))
        assert np.sqrt(np.mean((mapped - rows["height"]) ** 2)) < scores.loc["blocks", "rmse"]
    assert 0.1 < xr.open_zarr(out / "cubes/hls/19LBJ.zarr")["nir"].mean().compute() < 0.5


def test_a_second_run_recomputes_nothing_even_after_a_move(done):
    files = [path for path in (done / "out").rglob("*") if path.is_file()]
    before = [path.stat().st_mtime_ns for path in files]
    result = run(done / "study.toml")
    assert result.computed == {}
    assert [path.stat().st_mtime_ns for path in files] == before
    assert "expect an RMSE" in str(result)
    assert all(map(os.path.exists, [*result.maps["height"], result.report]))


@pytest.mark.parametrize(
    ("old", "new", "stages"),
    [
        ("EPSG:32719", "EPSG:4326", {"maps", "report"}),
        ("runs = 3", "runs = 4", {"experiment", "diagnostics", "report"}),
        ("n_estimators = 20", "n_estimators = 21", {"validation", "model", "maps", "report"}),
        ('"full"', '"full"\ncoordinates = true', FROM_SAMPLES),
        ('"height.tif"', '"height.tif"\nmin_coverage = 0.5', {"reference", *FROM_SAMPLES}),
        ('"full"', '"amazon"', {"features", *FROM_SAMPLES}),
    ],
)
def test_a_setting_makes_stale_only_what_depends_on_it(done, old, new, stages):
    status = cs.Study.from_file(edit(done, old, new)).status()
    assert set(status.query("stale > 0")["stage"]) == stages


def test_a_changed_scene_redoes_its_own_tile_and_gives_the_same_results(done, finished):
    os.utime(next((done / "scenes").rglob("*T18LZP*B04.tif")))
    computed = run(done / "study.toml").computed
    assert (computed["cubes"], computed["features"], "reference" in computed) == (1, 1, False)
    assert_same_results(finished / "out", done / "out")


def test_a_deleted_map_is_made_again(done):
    (done / "out/maps/height/19LBJ.tif").unlink()
    assert run(done / "study.toml").computed == {"maps": 1}


def test_a_run_can_stop_early_and_drop_its_cubes(fresh, finished):
    path = edit(fresh, 'output = "out"', 'output = "out"\nkeep_cubes = false')
    assert run(path, "features").computed == {"features": 4}
    assert not list((fresh / "out").glob("cubes/*/*"))
    assert run(path, "samples").computed == {"reference": 1, "samples": 1}
    assert not (fresh / "out/scores.csv").exists()
    first, second = (pd.read_parquet(f / "out/samples/hls.parquet") for f in (fresh, finished))
    pd.testing.assert_frame_equal(first, second)


def test_a_saved_model_maps_without_a_reference_and_refuses_other_features(fresh, finished):
    shutil.copytree(finished / "out/models/height", fresh / "saved")
    path = fresh / "study.toml"
    path.write_text('output = "out"\nimagery.other.source = "scenes"\nmodel.from = "saved"\n')
    for url in run(path).maps["height"]:
        original = finished / "out/maps/height" / os.path.basename(url)
        with rasterio.open(url) as again, rasterio.open(original) as first:
            np.testing.assert_array_equal(again.read(), first.read())
    path.write_text(path.read_text() + "area.resolution = 90")
    with pytest.raises(cs.CanopyscaleError, match="fitted on 30 m cells"):
        run(path)


def test_a_table_with_its_own_predictors_needs_no_imagery(finished, tmp_path):
    table = pd.read_parquet(finished / "out/samples/hls.parquet")[::10]
    table = table[["lon", "lat", "height", "red_p50", "nir_p50"]]
    table.assign(side=np.where(table["lat"] > -10.4, "north", "south")).to_csv(
        tmp_path / "plots.csv"
    )
    reference = {"source": tmp_path / "plots.csv", "predictors": ["red_p50", "nir_p50"]}
    result = cs.Study(
        {
            "output": tmp_path / "out",
            "reference": reference | {"crs": "EPSG:4326"},
            "model": {"kinds": "linear"},
            "validation": {"split": "given", "folds": "side"},
        }
    ).run(quiet=True)
    assert set(result.scores["split"]) == {"given", "random"}
    assert set(result.scores["n"]) == {len(table)}
    assert result.maps == {}


def test_plots_with_eigenvectors_are_mapped_and_reported(done, client):
    samples = pd.read_parquet(done / "out/samples/hls.parquet")[::25]
    samples[["lon", "lat", "height"]].to_csv(done / "plots.csv", index=False)
    edit(
        done, '"height.tif"', '"plots.csv"\ncrs = 4326', '"full"', '"eucalyptus"\neigenvectors = 3'
    )
    result = cs.Study.from_file(done / "study.toml").run(quiet=True)
    assert result.computed.keys() >= {"maps", "report"}
    assert (done / "out/models/height/eigenvectors.npz").exists()


def test_a_users_file_in_the_output_is_never_replaced(fresh):
    (fresh / "out").mkdir()
    (fresh / "out/scores.csv").write_text("mine")
    with pytest.raises(cs.CanopyscaleError, match=r"scores\.csv is in the way"):
        run(fresh / "study.toml")
    assert (fresh / "out/scores.csv").read_text() == "mine"
    assert not (fresh / "out/cubes").exists()


def test_check_writes_nothing_and_counts_the_inputs(fresh):
    overview = cs.Study.from_file(fresh / "study.toml").check()
    assert (overview.tiles, overview.scenes) == (2, 20)
    assert not (fresh / "out").exists()


def test_real_landsat_and_lidar_score_as_scikit_learn_does(shared, tmp_path):
    data = shared / "data/field/foster-afrf"
    bands = ["blue", "green", "red", "nir", "swir1", "swir2"]
    result = cs.Study(
        {
            "output": tmp_path,
            "imagery": {
                "bap": {"source": data / "Landsat_BAP_*.tif", "bands": bands, "scale": 1e-4}
            },
            "features": {"preset": "amazon"},
            "reference": {"source": data / "ALS_metrics_p95.tif"},
            "model": {"kinds": ["forest"], "kriging": "none"},
            "validation": {"split": "given", "folds": data / "folds.tif"},
        }
    ).run("validation", quiet=True)
    scores = result.scores.query("selected").set_index("split")
    assert scores.loc["given", "n"] == pytest.approx(3458, abs=10)
    assert scores["rmse"].to_dict() == pytest.approx({"given": 5.79, "random": 4.79}, rel=0.02)
