"""17 million simulated lidar points to heights, beside decoding them alone."""

import resource
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from multiprocessing import get_context
from pathlib import Path

import dask
import laspy
import numpy as np

import canopyscale as cs
from benchmarks.harness import Row, cpu_seconds
from canopyscale.simulate.lidar import write_transect

POINTS = 17_000_000
RETURNS_PER_PULSE = 1.41
HEIGHT = 28.0
# Files along each side, and pulses per square metre.
SURVEYS = {"one dense file": (1, 12), "36 sparse tiles": (6, 4)}
TARGETS = {"provided": 1 / 1.4, "classify": 1 / 2}


def hills(x, y):
    return 300 + 25 * np.sin(x / 90) * np.cos(y / 130) + 2 * np.sin((x + y) / 17)


def write_survey(folder: Path, files_per_side: int, density: float, points: int = POINTS) -> None:
    side = round(np.sqrt(points / RETURNS_PER_PULSE / density) / files_per_side)
    for seed, (i, j) in enumerate(product(range(files_per_side), repeat=2)):
        left, bottom = 500_000 + i * side, 8_900_000 + j * side
        bounds = left, bottom, left + side, bottom + side
        path = folder / f"{i}_{j}.laz"
        write_transect(path, bounds, 31979, lambda x, y: HEIGHT, hills, density, seed)


def decode(folder: Path) -> None:
    for path in sorted(folder.iterdir()):
        with laspy.open(path, laz_backend=laspy.LazBackend.Lazrs) as reader:
            for _ in reader.chunk_iterator(1_000_000):
                pass


def measure(folder: Path, ground: str, warm_up: Path) -> tuple[float, float]:
    """CPU seconds, and the peak megabytes of the process, which acts as one worker."""
    with dask.config.set(scheduler="synchronous"):
        cs.canopy_height(warm_up, ground=ground)
        seconds, result = cpu_seconds(lambda: cs.canopy_height(folder, ground=ground), repeats=1)
    errors = result.height.where(result.coverage == 1) - HEIGHT
    if not np.sqrt((errors**2).mean()) < 0.15:
        raise AssertionError(f"wrong heights with ground = {ground!r}")
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def in_new_process(function: Callable, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def rows():
    with tempfile.TemporaryDirectory() as scratch:
        warm_up = Path(scratch, "warm-up")
        write_survey(warm_up, 1, 4, points=50_000)
        for name, shape in SURVEYS.items():
            folder = Path(scratch, name)
            write_survey(folder, *shape)
            decoding, _ = cpu_seconds(lambda folder=folder: decode(folder), repeats=1)
            for ground, target in TARGETS.items():
                seconds, megabytes = in_new_process(measure, folder, ground, warm_up)
                work = f"17 M lidar points in {name}, ground {ground}"
                yield Row(work, "s", seconds, "decoding alone", decoding, target)
                yield Row(f"{work}: peak memory", "MB", megabytes, "limit", 1000, 1)
