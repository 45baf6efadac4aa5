"""Timing whole commands, with their child processes, on a full tile of simulated granules."""

import datetime
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
import rasterio
from scipy.ndimage import zoom

from benchmarks.harness import Row
from canopyscale.core.grid import cell_centres
from canopyscale.core.mgrs import tile_grid
from canopyscale.simulate.landscape import Landscape
from canopyscale.simulate.scenes import write_scenes

TILE = "19LBJ"
CANOPYSCALE = [sys.executable, "-m", "canopyscale"]
INPUTS = Path(tempfile.gettempdir()) / "canopyscale-bench-tile-1"
FIRST_DAY = datetime.date(2016, 1, 5)
DISTINCT_GRANULES = 6


@dataclass(frozen=True)
class Usage:
    """Wall and CPU seconds; peak GB of all processes together, and of the largest child."""

    wall: float
    cpu: float
    memory: float
    worker_memory: float
    log: str

    def stage(self, name: str) -> float:
        line = next(line for line in self.log.splitlines() if line.split()[:2] == [name, "done,"])
        return float(line.split()[-2]) * (60 if line.endswith("min") else 1)


def two_workers_against_one(two: Usage, one: Usage, *stages: str) -> Iterator[Row]:
    for stage in stages:
        seconds, alone = two.stage(stage), one.stage(stage)
        yield Row(f"Two workers, {stage}", "s wall", seconds, "one worker", alone, 1.8)


def measure(*command: object, env: dict[str, str] | None = None) -> Usage:
    started, seconds, memory, worker_memory = time.perf_counter(), {}, 0, 0
    with tempfile.TemporaryFile("w+") as log:
        running = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, env=env)
        while running.poll() is None:
            with suppress(psutil.Error):
                family = [(head := psutil.Process(running.pid)), *head.children(recursive=True)]
                sizes = [member.memory_info().rss for member in family]
                seconds |= {member.pid: sum(member.cpu_times()[:2]) for member in family}
                memory, worker_memory = max(memory, sum(sizes)), max(worker_memory, *sizes[1:], 0)
            with suppress(subprocess.TimeoutExpired):
                running.wait(0.25)
        wall = time.perf_counter() - started
        log.seek(0)
        text = log.read()
    assert running.returncode == 0, text
    return Usage(wall, sum(seconds.values()), memory / 1e9, worker_memory / 1e9, text)


def granules(dates: int) -> Path:
    """A folder of full-size HLS granules: a few simulated ones, linked under many dates."""
    days = [FIRST_DAY + datetime.timedelta(8 * step) for step in range(dates)]
    originals, folder = INPUTS / "originals", INPUTS / f"{dates}-dates"
    if not (INPUTS / "height.tif").exists():
        write_scenes(originals, "hls", _surface, tile_grid(TILE), days[:1] + _later_days(), 1, 0.3)
        _write_transects(INPUTS / "height.tif")
    if not folder.exists():
        scenes = sorted(originals.iterdir())
        draft = Path(tempfile.mkdtemp(dir=INPUTS))
        for number, day in enumerate(days):
            scene = scenes[number % len(scenes)]
            for file in scene.iterdir():
                (draft / file.name.replace(scene.name[15:22], f"{day:%Y%j}")).hardlink_to(file)
        draft.rename(folder)
    return folder


def write_study(folder: Path, dates: int, *settings: str) -> Path:
    """A study of the tile in an emptied folder. `settings` are lines of TOML with dotted keys."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    lines = [
        'output = "out"',
        f"imagery.hls.source = '{granules(dates)}'",
        f"reference.source = '{INPUTS / 'height.tif'}'",
        *settings,
    ]
    (folder / "study.toml").write_text("\n".join(lines))
    return folder / "study.toml"


def _later_days() -> list[datetime.date]:
    return [FIRST_DAY + datetime.timedelta(61 * step) for step in range(1, DISTINCT_GRANULES)]


def _surface(x, y, date):
    """The landscape at 90 m, which is quicker, with noise at 30 m that resists compression."""
    coarse = Landscape().reflectance(x[1::3, 1::3], y[1::3, 1::3], date)
    noise = np.random.default_rng(date.toordinal()).standard_normal((6, *x.shape), np.float32)
    return zoom(coarse, (1, 3, 3), order=0) * (1 + np.float32(0.03) * noise)


def _write_transects(path: Path) -> None:
    """Ten transects of 360 m by 12.6 km, all within the tile's north-western tenth."""
    grid = tile_grid(TILE)[:1100, :1100]
    heights = np.full(grid.shape, np.nan, np.float32)
    for number in range(10):
        top, left = 60 + 540 * (number // 5), 90 + 210 * (number % 5)
        strip = np.s_[top : top + 420, left : left + 12]
        heights[strip] = Landscape().canopy(*cell_centres(grid[strip]))
    profile = {"crs": str(grid.crs), "transform": grid.affine, "dtype": "float32", "nodata": np.nan}
    with rasterio.open(
        path, "w", "GTiff", *grid.shape.xy, 1, compress="deflate", **profile
    ) as file:
        file.write(heights, 1)
