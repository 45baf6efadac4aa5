"""Each mistake gives one message that names its cause, before any work starts."""

import shutil
import subprocess
import sysconfig

import numpy as np
import pytest
from affine import Affine
from odc.geo.geobox import GeoBox

import canopyscale as cs
from canopyscale.study.settings import read_settings
from canopyscale.study.template import TEMPLATE
from tests.study.helpers import command, edit, write_raster

ELSEWHERE = GeoBox((9, 9), Affine(30, 0, 600_000, 0, -30, 5_000_000), "EPSG:32610")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("height.tif", "heigth.tif", r"heigth\.tif does not exist"),
        ("preset =", "presets =", "features: unknown key 'presets'. Did you mean 'preset'"),
        ("[validation]", "[Validation]", "Did you mean 'validation'"),
        ("[imagery.hls]", "[imagery]", "needs a name"),
        ('output = "out"', "", "output is missing"),
        ('output = "out"', 'output = "scenes"', "also a source"),
        ('"scenes"', r'"C:\Users\me"', "Write paths with /"),
        ('output = "out"', 'output = "height.tif"', "is a file"),
        ("[map]", '[map]\ncandidates = "forrest"', "Did you mean 'forest'"),
        ('"scenes"', "scenes", "Put text in"),
        ("[false]", "[False]", "not valid TOML.*line"),
        ("folds = 3", "folds = 1", "folds = 1 is out of range"),
        ("runs = 3", 'runs = "many"', "experiment.runs = 'many'"),
        ('"height.tif"', '"height.tif"\nground = "classify"', "does not apply to raster"),
        ('"height.tif"', '"height.tif"\ntarget = "red_p50"', "also a feature"),
        ('"height.tif"', '"elsewhere.tif"', "no data that overlap.*longitudes -121"),
        ('"full"', '"full"\ncovariates.dem = "elsewhere.tif"', "dem.*does not overlap"),
    ],
)
def test_a_mistake_is_named(fresh, old, new, message):
    write_raster(fresh / "elsewhere.tif", np.ones((9, 9)), ELSEWHERE)
    with pytest.raises(cs.CanopyscaleError, match=message) as raised:
        cs.Study.from_file(edit(fresh, old, new)).run()
    assert "\n" not in str(raised.value)
    assert not (fresh / "out").exists()


def test_the_command_line_refuses_unscaled_reflectance_without_a_traceback(fresh):
    write_raster(fresh / "image_2020.tif", np.full((6, 9, 9), 2400, "int16"), ELSEWHERE)
    write_raster(fresh / "height.tif", np.ones((9, 9)), ELSEWHERE)
    bands = '["blue", "green", "red", "nir", "swir1", "swir2"]'
    ended = command("run", edit(fresh, '"scenes"', f'"image_*.tif"\nbands = {bands}'))
    assert ended.returncode == 1
    assert len(ended.stderr.splitlines()) == 1
    assert "scale" in ended.stderr


def test_keywords_in_any_case_and_paths_from_windows_mean_the_same(fresh):
    clean = read_settings(fresh / "study.toml")
    edit(fresh, '"full"', '"Full"', '["forest"]', '"FOREST"', '"blocks"', '"Blocks "')
    assert read_settings(edit(fresh, '"height.tif"', r"'.\scenes\..\height.tif'")) == clean


def test_init_writes_a_valid_study_once(tmp_path):
    path = tmp_path / "study.toml"
    assert command("init", path).returncode == 0
    assert read_settings(path).output == str(tmp_path / "out")
    assert "exists already" in command("init", path).stderr


def test_every_setting_that_init_shows_is_known(tmp_path):
    shown = [line.removeprefix("# ") for line in TEMPLATE.splitlines()[1:]]
    (tmp_path / "study.toml").write_text("\ufeff" + "\r\n".join(shown), encoding="utf-8")
    assert read_settings(tmp_path / "study.toml").experiment.runs == 300


def test_workers_import_nothing_from_the_working_folder(tmp_path):
    (tmp_path / "pandas.py").write_text("open('imported', 'w').close()")
    installed = shutil.which("canopyscale", path=sysconfig.get_path("scripts"))
    ended = subprocess.run([installed, "run"], cwd=tmp_path, capture_output=True, text=True)
    assert "Cannot read the study file" in ended.stderr
    assert not (tmp_path / "imported").exists()
