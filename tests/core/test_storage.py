import numpy as np
import pandas as pd
import pytest
import xarray as xr
from affine import Affine
from odc.geo.geobox import GeoBox

from canopyscale.core import folder
from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.files import find_files, redact
from canopyscale.core.fingerprint import fingerprint
from canopyscale.core.folder import Folder, csv_text, safe_name
from canopyscale.core.store import Layer, RasterStore


def test_plain_xarray_reads_a_store_and_we_refuse_an_unfinished_one(tmp_path):
    grid = GeoBox((5, 6), Affine(30, 0, 0, 0, -30, 0), "EPSG:32619")
    store = RasterStore(str(tmp_path / "cube.zarr"))
    times = np.datetime64("2020-01-01") + np.arange(2)
    store.declare(grid, {"red": Layer("int16", -9999, 1e-4)}, (1, 4, 4), times)
    store.write({"red": 250}, np.s_[:1, :, :])
    with pytest.raises(CanopyscaleError, match="unfinished"):
        store.open()
    store.finish()
    cube = xr.open_zarr(store.url)
    np.testing.assert_allclose(cube["red"][:, 0, 0], [0.025, np.nan])
    assert cube.odc.geobox == grid


def test_a_table_from_a_later_release_is_refused(tmp_path, monkeypatch):
    output = Folder(str(tmp_path))
    monkeypatch.setattr(folder, "FORMAT_VERSION", 99)
    output.write_table("a.parquet", pd.DataFrame({"a": [1]}))
    with pytest.raises(CanopyscaleError, match="format version 99"):
        output.read_table("a.parquet")


def test_a_failed_write_leaves_the_old_file(tmp_path):
    output = Folder(str(tmp_path))
    output.write_bytes("a", b"old")
    with pytest.raises(TypeError):
        output.write_bytes("a", "not bytes")
    assert (output.names(), output.read_bytes("a")) == (["a"], b"old")


def test_users_text_stays_text():
    table = pd.DataFrame({"=stand": ["=1+1", "@x", "A-1"], "bias": [-1.5, 0, 2]})
    assert csv_text(table) == "'=stand,bias\n'=1+1,-1.5\n'@x,0.0\nA-1,2.0\n"
    assert safe_name("../m3/ha") == "~2e~2e~2fm3~2fha"
    assert redact("at https://me:pw@host/a.tif?sig=secret now") == "at https://host/a.tif now"


def test_files_are_found_in_awkward_folders_and_fingerprints_survive_a_move(tmp_path):
    first = tmp_path / "São João [2020]"
    (first / "deep").mkdir(parents=True)
    for name in "a.TIF", "deep/b.tif", "._a.tif", "notes.txt":
        (first / name).write_text(name)
    files = find_files(first, (".tif",))
    assert [file.name for file in files] == ["a.TIF", "b.tif"]
    assert find_files(first / "*", (".tif",)) == files
    moved = first.rename(tmp_path / "moved")
    assert fingerprint(find_files(moved, (".tif",))) == fingerprint(files)
    with pytest.raises(CanopyscaleError, match="Check the path"):
        find_files(first)
