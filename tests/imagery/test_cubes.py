import tarfile

import fsspec
import pandas as pd
import pytest
import xarray as xr

from canopyscale import CanopyscaleError, load_imagery
from canopyscale.core.mgrs import tile_grid
from canopyscale.imagery import cubes


def assert_same(stored, loaded):
    xr.testing.assert_allclose(stored.drop_vars("spatial_ref"), loaded.drop_vars("spatial_ref"))


@pytest.mark.parametrize("resolution", [30, 90])
def test_cubes_made_on_a_cluster_equal_loaded_imagery(products, stage, client, resolution):
    cube = stage.run({"resolution": resolution}, source=products / "l1", angles=True)["19LBJ"]
    assert_same(cube, load_imagery(products / "l1", resolution, angles=True))
    assert (cube.red.encoding["dtype"], cube.red.encoding["scale_factor"]) == ("int16", 1e-4)
    assert cube.odc.geobox == stage.tiles[0].grid


def test_cubes_do_not_depend_on_their_blocks(products, stage, monkeypatch):
    whole = load_imagery(products / "l2", 90).load()
    monkeypatch.setattr(cubes, "_WIDEST_BLOCK", 64)
    monkeypatch.setattr(cubes, "_DATES_PER_CHUNK", 2)
    assert_same(stage.run({"resolution": 90}, source=products / "l2")["19LBJ"], whole)


def test_our_own_cube_is_a_source(products, stage):
    stage.run(source=products / "hls", angles=True)
    again = load_imagery(stage.output.url("cubes/imagery/19LBJ.zarr"), 90, angles=True)
    assert_same(again, load_imagery(products / "hls", 90, angles=True))
    assert again.attrs["canopyscale_level"] == "nbar"


@pytest.mark.parametrize("dates, factor", [(1, 1), (230, 1), (230, 3), (5000, 1), (100, 33)])
def test_blocks_and_chunk_columns_stay_small(dates, factor):
    class Granules:
        dates_per_chunk, is_cube = 1, False

    layout = cubes.Layout.of(Granules, dates, factor)
    assert layout.block % layout.chunk == 0
    assert 12 * layout.chunk**2 * dates < 320e6
    assert 12 * layout.block**2 * (layout.slab + factor**2) < 350e6


def test_new_scenes_redo_only_their_own_tile_and_slab(scenes, stage, monkeypatch):
    dates = pd.date_range("2020-01-01", periods=10, freq="16D")
    here, there = (tile_grid(tile)[900:930, 900:930] for tile in ("19LBJ", "19LCJ"))
    source = scenes("hls", dates[:9], here)[0].parent
    scenes("hls", dates[:1], there)
    stage.run(source=source)
    assert stage.ledger.complete(stage.plan(source=source, skip_unreadable=True).values()) == 0

    scenes("hls", dates[9:], here)
    states = {name: stage.ledger.state(unit) for name, unit in stage.plan(source=source).items()}
    assert states == {"19LBJ": "stale", "19LCJ": "done"}
    written, real = [], cubes._write_block
    monkeypatch.setattr(cubes, "_write_block", lambda *call: written.append(call[4]) or real(*call))
    assert_same(stage.run(source=source)["19LBJ"], load_imagery(source, tile="19LBJ"))
    assert written == [8]


@pytest.mark.parametrize("keep", [0, 0.6])
def test_a_damaged_scene_stops_the_run_unless_skipping_is_allowed(scenes, stage, grid, keep):
    good, bad = scenes("l2", ["2020-01-05", "2020-01-21"], grid, cloud_cover=0)
    file = next(bad.glob("*SR_B6.TIF"))
    content = file.read_bytes()
    file.write_bytes(content[: int(keep * len(content))])
    with pytest.raises(CanopyscaleError, match=f"{bad.name}.*SR_B6.*skip_unreadable"):
        stage.run(source=good.parent)
    cube = stage.run(source=good.parent, skip_unreadable=True)["19LBJ"]
    assert cube.blue.count(["y", "x"]).values.tolist() == [300 * 330, 0]
    assert stage.ledger.summary(stage.units["19LBJ"]) == {"skipped": [bad.name]}


def test_an_incomplete_scene_is_named_while_planning(scenes, stage):
    first, second, _ = scenes("l1")
    next(second.glob("*MTL.txt")).unlink()
    with pytest.raises(CanopyscaleError, match=f"{second.name}.*lacks MTL"):
        stage.plan(source=first.parent)
    assert stage.run(source=first.parent, skip_unreadable=True)["19LBJ"].sizes["time"] == 2
    assert stage.ledger.summary(stage.units["19LBJ"]) == {"skipped": [second.name]}


def test_scenes_and_bundles_behind_fsspec(products, tmp_path):
    first, *others = sorted((products / "l1").iterdir())
    with tarfile.open(tmp_path / "first.tar", "w") as bundle:
        bundle.add(first, ".")
    memory = fsspec.filesystem("memory")
    memory.put(str(tmp_path / "first.tar"), "/my bucket/first.tar")
    for scene in others:
        memory.put(str(scene), f"/my bucket/{scene.name}", recursive=True)
    try:
        xr.testing.assert_identical(
            load_imagery("memory://my bucket"), load_imagery(products / "l1")
        )
    finally:
        memory.rm("/my bucket", recursive=True)
