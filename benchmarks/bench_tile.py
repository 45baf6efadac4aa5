"""A full tile of 100 dates at 30 m with default settings and 2 GB workers, beside a tenth of it."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import geopandas as gpd
import numpy as np
import shapely

from benchmarks.harness import Row
from benchmarks.whole_runs import CANOPYSCALE, TILE, measure, two_workers_against_one, write_study
from canopyscale import Study
from canopyscale.core.grid import LON_LAT
from canopyscale.core.mgrs import tile_grid
from canopyscale.core.tiles import outline

DATES = 100
TENTH = 1157  # cells along the side of a tenth of a tile
STAGES = ("cubes", "features", "maps")
# Validation does not grow with the area, so it is kept small.
SETTINGS = ("model.max_samples = 3000",)
EXTRAS = {
    "totals of 10,000 stands": 'map.zones = "stands.gpkg"',
    "mosaic in another CRS": 'map.mosaic = "EPSG:5880"',
}


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        folder, usages = Path(scratch) / "study", []
        tenth = list(outline(tile_grid(TILE)[:TENTH, :TENTH], LON_LAT).bounds)
        for area in f"area.bounds = {tenth}", "":
            study = write_study(folder, DATES, area, *SETTINGS)
            usages.append(measure(*CANOPYSCALE, "run", study, "--workers", 2, "--memory", "2GB"))
            assert "memory" not in usages[-1].log.lower(), usages[-1].log  # Dask warns, then spills
        small, whole = usages
        for stage in STAGES:
            ten_tenths = 10 * small.stage(stage)
            yield Row(f"Full tile, {stage}", "s wall", whole.stage(stage), "ten tenths", ten_tenths)
        yield Row("Full tile, report", "s wall", whole.stage("report"))
        yield Row("Full tile, all stages", "s wall", whole.wall)
        yield Row("Full tile, worker memory", "GB", whole.worker_memory, "the limit", 2, 1)
        yield Row("The same", "GB", whole.worker_memory, "a tenth", small.worker_memory)

        estimate = Study.from_file(study).check()
        files = [file for file in (folder / "out").rglob("*") if file.is_file()]
        parts = sum("parts" in file.parts for file in files)
        for stage in "cubes", "features":
            size = sum(file.stat().st_size for file in files if stage in file.parts)
            yield Row(f"Full tile, stored {stage}", "GB", size / 1e9)
        for what, unit, measured, estimated in (
            ("processor time", "core-hours", whole.cpu / 3600, estimate.core_hours),
            ("disk", "GB", sum(file.stat().st_size for file in files) / 1e9, estimate.disk / 1e9),
            ("worker memory", "GB", whole.worker_memory, estimate.worker_memory / 1e9),
            ("stored tasks", "tasks", parts, estimate.tasks),
        ):
            yield Row(f"Full tile, {what}", unit, measured, "`check` estimates", estimated)

        yield Row("Full tile, run again", "s wall", measure(*CANOPYSCALE, "run", study).wall)
        write_stands(folder / "stands.gpkg")
        for work, setting in EXTRAS.items():
            study.write_text(f"{study.read_text()}\n{setting}")
            seconds = measure(*CANOPYSCALE, "run", study, "--workers", 2).stage("maps")
            yield Row(f"Full tile, {work}", "s wall", seconds, "its map", whole.stage("maps"), 1)

        study = write_study(folder, DATES, *SETTINGS)
        alone = measure(*CANOPYSCALE, "run", study, "--workers", 1, "--memory", "2GB")
        yield from two_workers_against_one(whole, alone, *STAGES)


def write_stands(path: Path) -> None:
    grid = tile_grid(TILE)
    centres = np.random.default_rng(0).uniform(*np.reshape(grid.boundingbox, (2, 2)), (10_000, 2))
    gpd.GeoSeries(shapely.buffer(shapely.points(centres), 400), crs=str(grid.crs)).to_file(path)
