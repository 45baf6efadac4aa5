"""Whole studies from the command line, on few and many samples and dates, all simulated."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from benchmarks.forest_samples import simulated_metrics
from benchmarks.harness import Row
from benchmarks.whole_runs import CANOPYSCALE, Usage, measure, two_workers_against_one
from canopyscale.core.grid import BANDS, grid_coordinates
from canopyscale.simulate.demo import demo_grid

SIDE = 256


def run(folder: Path, *settings: str, workers: int = 2) -> Usage:
    (folder / "study.toml").write_text("\n".join([f'output = "out{workers}"', *settings]))
    return measure(*CANOPYSCALE, "run", folder / "study.toml", "--workers", workers)


def of_samples(folder: Path, count: int, *more: str, workers: int = 2) -> Usage:
    values, heights = simulated_metrics(count, 30, None)
    x, y = np.random.default_rng(0).uniform(0, 90 * count**0.5, (2, count))
    table = pd.DataFrame(values).add_prefix("f")
    table.assign(x=x + 400_000, y=y + 8_900_000, height=heights).to_parquet(
        folder / "plots.parquet"
    )
    predictors = f"predictors = {list(table)}"
    reference = "[reference]", 'source = "plots.parquet"', 'crs = "EPSG:32719"', predictors
    return run(folder, *reference, *more, workers=workers)


def simulate_cube(dates: int) -> xr.Dataset:
    random, shape = np.random.default_rng(dates), (dates, SIDE, SIDE)
    cloud = np.where(random.random(shape, np.float32) < 0.3, np.float32("nan"), np.float32(0.5))
    bands = {b: (("time", "y", "x"), cloud * random.random(shape, np.float32)) for b in BANDS}
    days = pd.date_range("1990-01-01", periods=dates, freq="6D")
    return xr.Dataset(bands, {"time": days, **grid_coordinates(demo_grid(SIDE))})


def of_cube(folder: Path, dates: int) -> Usage:
    simulate_cube(dates).chunk(time=1).to_zarr(folder / "cube.zarr", consolidated=False)
    return run(folder, 'imagery.own.source = "cube.zarr"')


def of_files(folder: Path, dates: int) -> Usage:
    for day, image in simulate_cube(dates).to_array().groupby("time"):
        image.squeeze("time").rio.to_raster(folder / f"image_{str(day)[:10]}.tif")
    return run(folder, "[imagery.own]", 'source = "*.tif"', f"bands = {list(BANDS)}")


CASES = {
    "A table of {:,} samples x 30, default models": (of_samples, (35, 10_000, 1_000_000)),
    "Features of {:,} float GeoTIFF(s), 256 x 256": (of_files, (1, 200, 2000)),
    "Features of a float cube of {:,} dates, one a chunk": (of_cube, (200, 2000)),
}


def rows() -> Iterator[Row]:
    for work, (study, sizes) in CASES.items():
        for size in sizes:
            with tempfile.TemporaryDirectory() as folder:
                yield Row(work.format(size), "s wall", study(Path(folder), size).wall)
    with tempfile.TemporaryDirectory() as folder:
        design = "[experiment]", "runs = 4"
        two, one = (of_samples(Path(folder), 10_000, *design, workers=n) for n in (2, 1))
        yield from two_workers_against_one(two, one, "validation", "experiment")
