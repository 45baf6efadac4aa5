"""What a study will take, estimated from its plan."""

import math
from dataclasses import dataclass

import shapely
from rich.filesize import decimal

from canopyscale.core.grid import LON_LAT, cell_size
from canopyscale.core.tiles import reproject_shape
from canopyscale.features.stage import chunk_side
from canopyscale.imagery.cubes import Layout
from canopyscale.mapping.cog import BLOCK
from canopyscale.reference.sources import Lidar, Plots
from canopyscale.study.plan import Plan
from canopyscale.validation.experiment import estimate_core_hours

# Measured on one core of an AMD EPYC; `python -m benchmarks tile` sets them beside a real run.
_SECONDS_PER_TASK = 0.02
_SECONDS_PER_SOURCE_VALUE = 7e-9  # one band of one pixel on one date
_SECONDS_PER_REDUCED_VALUE = 2.5e-9  # one band or index of one cell on one date
_SECONDS_PER_POINT = 0.6e-6
_SECONDS_PER_FITTED_VALUE = 3e-5  # one feature of one sample, over all folds of one candidate
_SECONDS_PER_MAPPED_CELL = 10e-6
_BYTES_PER_CUBE_VALUE = 0.8
_BYTES_PER_FLOAT = 3.0
_BYTES_OF_LIBRARIES = 0.6e9
_MAP_BANDS = 4


@dataclass
class Overview:
    """The outcome of `Study.check`. `worker_memory` and `disk` are bytes."""

    inputs: list[str]
    tiles: int
    scenes: int
    tasks: int = 0
    worker_memory: float = _BYTES_OF_LIBRARIES
    disk: float = 0
    core_hours: float = 0
    experiment_core_hours: float = 0

    def __repr__(self) -> str:
        experiment = self.experiment_core_hours
        share = f", {experiment:,.2g} of them for the experiment" if experiment else ""
        return "\n".join(
            [
                *self.inputs,
                f"Tasks      about {self.tasks:,}",
                f"Memory     about {decimal(int(self.worker_memory))} per worker",
                f"Disk       about {decimal(int(self.disk))}",
                f"Time       about {float(f'{self.core_hours:.2g}'):,g} core-hours{share}",
                "The study is ready to run.",
            ]
        )

    def add(self, tasks: int, seconds: float, disk: float = 0, memory: float = 0) -> None:
        self.tasks += tasks
        self.core_hours += (seconds + tasks * _SECONDS_PER_TASK) / 3600
        self.disk += disk
        self.worker_memory = max(self.worker_memory, _BYTES_OF_LIBRARIES + memory)


def overview_of(plan: Plan) -> Overview:
    """Estimates for the whole study, whatever is done already."""
    scenes = sum(archive.scene_count for archive in plan.inputs.archives.values())
    overview = Overview(_describe(plan), len(plan.inputs.tiles), scenes)
    _add_imagery(overview, plan)
    _add_learning(overview, plan)
    for _ in plan.models():
        for tile in plan.inputs.tiles:
            cells = math.prod(tile.grid.shape)
            stored = 2 * _MAP_BANDS * cells * _BYTES_PER_FLOAT  # as Zarr and as COG
            blocks = _blocks(tile.grid.shape.yx, BLOCK)
            overview.add(blocks + 1, cells * _SECONDS_PER_MAPPED_CELL, stored)
    return overview


def _add_imagery(overview: Overview, plan: Plan) -> None:
    cube_sizes = [0.0]
    for name, archive in plan.inputs.archives.items():
        definition, layers = plan.inputs.definitions[name], len(archive.bands + archive.layers)
        for tile in plan.inputs.tiles:
            if not (dates := len(archive.dates(tile))):
                continue
            shape, factor = tile.grid.shape.yx, archive.reader(tile.grid).factor
            cells, layout = math.prod(shape), Layout.of(archive, dates, factor)
            cube_sizes.append(cells * dates * layers * _BYTES_PER_CUBE_VALUE)
            overview.add(
                _blocks(shape, layout.block) * math.ceil(dates / layout.slab),
                cells * factor**2 * dates * layers * _SECONDS_PER_SOURCE_VALUE,
                memory=min(cells, layout.block**2) * min(dates, layout.slab) * layers * 2,
            )
            overview.add(
                _blocks(shape, chunk_side(tile)),
                cells * dates * len(definition.formulas) * _SECONDS_PER_REDUCED_VALUE,
                cells * len(definition.metrics) * _BYTES_PER_FLOAT,
                min(cells, layout.chunk**2) * dates * layers * 2,
            )
    overview.disk += sum(cube_sizes) if plan.settings.keep_cubes else max(cube_sizes)


def _add_learning(overview: Overview, plan: Plan) -> None:
    samples, settings, source = plan.sample_set, plan.settings, plan.inputs.reference
    if samples is None:
        return
    if isinstance(source, Lidar):
        points = source.survey.point_count
        overview.add(len(source.files), points * _SECONDS_PER_POINT, memory=min(points * 50, 5e8))
    rows, widths = _sample_count(plan), [len(names) for names in samples.predictors.values()]
    fitted = min(rows, settings.model.max_samples)
    candidates = len(settings.model.kinds_for(fitted)) * len(samples.targets)
    values = fitted * sum(widths)
    seconds = candidates * values * _SECONDS_PER_FITTED_VALUE
    overview.add(20 * candidates * len(widths), seconds, 8 * rows * sum(widths), 16 * values)
    if design := settings.experiment:
        hours = estimate_core_hours(design, rows, max(widths), len(widths))
        runs = design.runs * len(widths) * len(design.splits) * len(design.coordinates)
        overview.add(runs, 3600 * hours, runs * rows * _BYTES_PER_FLOAT)
        overview.experiment_core_hours = hours


def _sample_count(plan: Plan) -> int:
    """Exact for plots; otherwise the cells under the files' outlines, which is an upper bound."""
    source, tiles = plan.inputs.reference, plan.inputs.tiles
    assert source is not None
    if isinstance(source, Plots):
        return len(source.plots)
    if source.footprint is None:  # a GEDI orbit leaves a few thousand good shots in a tile
        return min(3000 * len(source.files), source.settings.max_cells)
    cells = 0.0
    for tile in source.tiles_under(tiles):
        ground = shapely.box(*tile.grid.boundingbox)
        under = source.footprint & reproject_shape(ground, tile.grid.crs, LON_LAT)
        cells += reproject_shape(under, LON_LAT, tile.grid.crs).area / cell_size(tile.grid) ** 2
    return min(round(cells), source.settings.max_cells)


def _describe(plan: Plan) -> list[str]:
    inputs, lines = plan.inputs, []
    if tiles := inputs.tiles:
        names = ", ".join(tile.name for tile in tiles[:8]) + ", ..." * (len(tiles) > 8)
        cells = sum(math.prod(tile.grid.shape) for tile in tiles)
        size = cell_size(tiles[0].grid)
        lines.append(f"Tiles      {len(tiles):,} ({names}): {cells:,} cells of {size:g} m")
    for name, archive in inputs.archives.items():
        skipped = f", {len(archive.skipped):,} skipped" if archive.skipped else ""
        lines.append(
            f"Imagery    {name}: {archive.scene_count:,} scenes of {archive.product}{skipped}, "
            f"{_dates(archive.period)}; {len(inputs.definitions[name].names)} features"
        )
    if source := inputs.reference:
        count, files = _sample_count(plan), len(source.files)
        lines.append(
            f"Reference  {source.kind} in {files:,} file{'s' * (files > 1)}, "
            f"{_dates(source.period)}; up to about {count:,} samples"
        )
        measured, seen = source.period, inputs.period
        if measured and seen and (measured[1] < seen[0] or measured[0] > seen[1]):
            lines.append("           It lies outside the imagery's period: change adds error.")
    if saved := inputs.saved:
        lines.append(f"Model      saved {saved.candidate.model} for {saved.target}")
    return lines


def _dates(period: tuple[object, object] | None) -> str:
    return f"{period[0]} to {period[1]}" if period else "undated"


def _blocks(shape: tuple[int, int], side: int) -> int:
    return math.prod(math.ceil(length / side) for length in shape)
