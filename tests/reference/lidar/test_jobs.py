import tracemalloc

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from affine import Affine
from odc.geo.geobox import GeoBox

from canopyscale import canopy_height
from canopyscale.core.files import find_files
from canopyscale.core.folder import Folder
from canopyscale.core.units import Ledger
from canopyscale.reference.lidar import blocks, jobs
from canopyscale.reference.lidar.heights import heights_on_grids
from canopyscale.reference.lidar.stage import LIDAR_TABLE, survey_unit
from canopyscale.reference.lidar.survey import open_survey

GRIDS = {
    "west": GeoBox((9, 12), Affine(90, 0, 499_950, 0, -90, -1_099_440), 32619),
    "east": GeoBox((9, 99), Affine(90, 0, 500_850, 0, -90, -1_099_440), 32619),
}


@pytest.fixture
def strip(forest):
    return forest(1800, 70, 1, lambda x, y: 200 + 9 * np.sin(x / 50) + 0.2 * y)


@pytest.fixture
def tiles(strip, write, tmp_path):
    for tile in range(38):
        write(strip, f"tiles/{tile:02}.las", strip["x"] // 47.7 == tile)
    return tmp_path / "tiles"


@pytest.fixture
def decoded(monkeypatch):
    """The names of the files whose points were read."""
    names, read_points = [], jobs.read_points
    monkeypatch.setattr(
        jobs, "read_points", lambda *given: names.append(given[0].file.name) or read_points(*given)
    )
    return names


@pytest.mark.parametrize("ground", ["provided", "classify"])
def test_files_jobs_and_spilling_change_nothing(strip, tiles, write, decoded, monkeypatch, ground):
    merged = canopy_height(write(strip), ground=ground)
    xr.testing.assert_equal(canopy_height(tiles, ground=ground), merged)
    assert len(decoded) == 1 + 38

    monkeypatch.setattr(jobs, "_SMALL_JOB", 0)
    monkeypatch.setattr(jobs, "_LARGE_JOB", 0)
    monkeypatch.setattr(blocks, "_MEMORY_BYTES", 100_000)
    xr.testing.assert_equal(canopy_height(tiles, ground=ground), merged)
    assert len(decoded) > 1 + 2 * 38


def test_overlapping_flight_lines_equal_one_file(strip, write):
    is_odd = np.arange(len(strip["x"])) % 2 == 1
    lines = [write(strip, "odd.las", is_odd), write(strip, "even.las", ~is_odd)]
    xr.testing.assert_equal(canopy_height(lines), canopy_height(write(strip)))


def test_cuts_decode_little_twice():
    column, row = np.divmod(np.arange(100 * 3), 3)
    corners = 1000 * np.column_stack([column, row, column + 1, row + 1])
    reaches, sizes = blocks.blocks_reached(corners), np.full(300, 5_000_000)
    whole = np.concatenate([reaches[0, :2], reaches[-1, 2:]])
    pieces = list(jobs._divide(whole, np.arange(300), reaches, sizes))
    assert len(pieces) >= 8
    assert sum(len(members) for _, members in pieces) <= 1.11 * 300
    assert sum(np.prod(r[2:] - r[:2] + 1) for r, _ in pieces) == np.prod(whole[2:] - whole[:2] + 1)


def test_memory_does_not_grow_with_the_files(forest, write):
    points = forest(240, 30, 8)
    paths = [write(points, f"{i}.las", corner=(500_010 + 240 * i, 8_900_010)) for i in range(40)]
    peaks = []
    with dask.config.set(scheduler="synchronous"):
        for count in (1, 8, 40):  # the first loads the kernels
            tracemalloc.start()
            canopy_height(paths[:count])
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]


def test_the_cluster_gives_the_same_cells(tiles, request):
    survey = open_survey(find_files(tiles), pattern=r"^\d")
    alone = heights_on_grids(survey, GRIDS)
    request.getfixturevalue("client")
    pd.testing.assert_frame_equal(heights_on_grids(survey, GRIDS), alone)
    assert set(alone["tile"]) == {"west", "east"}
    assert alone.query("tile == 'east'").sort_values("column")["group"].unique().tolist() == [
        *"123"
    ]


def test_grids_out_of_reach_decode_nothing(tiles, decoded):
    far = {"far": GeoBox((9, 9), Affine(90, 0, 600_000, 0, -90, 0), 32619)}
    table = heights_on_grids(open_survey(find_files(tiles)), far)
    assert list(table) == ["tile", "row", "column", "height", "count", "coverage", "group"]
    assert table.empty
    assert not decoded


def test_a_new_transect_leaves_finished_ones_alone(forest, write, tmp_path, decoded):
    output, points = Folder(str(tmp_path / "out")), forest()
    for name, east in {"b": 500_010, "a": 505_000}.items():
        write(points, f"lidar/{name}.las", corner=(east, 8_900_010))
        survey = open_survey(find_files(tmp_path / "lidar"))
        assert Ledger(output).complete([survey_unit(output, survey, GRIDS)]) == 1
    assert decoded == ["b.las", "a.las"]
    assert Ledger(output).state(survey_unit(output, survey, GRIDS)) == "done"
    assert Ledger(output).state(survey_unit(output, survey, GRIDS, percentile=90)) == "stale"
    pd.testing.assert_frame_equal(output.read_table(LIDAR_TABLE), heights_on_grids(survey, GRIDS))
