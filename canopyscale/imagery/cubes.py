"""The stage that stores one imagery's days on one tile as a Zarr cube.

A task reads a slab of dates over a block of cells and writes whole chunks. A chunk is a few dates
deep and narrow enough that later stages read a column of chunks through all dates at once.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from odc.geo.geobox import GeoBox

from canopyscale.core.fingerprint import fingerprint
from canopyscale.core.folder import Folder, safe_name
from canopyscale.core.grid import Window, window_name, windows
from canopyscale.core.store import Layer, RasterStore
from canopyscale.core.tiles import Tile
from canopyscale.core.units import Part, Unit
from canopyscale.imagery.archive import Archive
from canopyscale.imagery.products import FILL
from canopyscale.imagery.reading import Day, Reader
from canopyscale.imagery.scenes import footprint_of

_ALGORITHM_VERSION = 1

_DATES_PER_CHUNK = 8
_WIDEST_CHUNK = 256
_VALUES_PER_COLUMN = 400 * 256**2  # 315 MB of six bands
_WIDEST_BLOCK, _WIDEST_SOURCE = 1280, 3840


@dataclass(frozen=True)
class Layout:
    """The dates and the side of a chunk, and those of the block that one task reads."""

    depth: int
    chunk: int
    slab: int
    block: int

    @classmethod
    def of(cls, archive: Archive, dates: int, factor: int) -> "Layout":
        # A long series needs narrow chunks. They are deeper, or there would be too many files.
        depth, chunk = _DATES_PER_CHUNK, _WIDEST_CHUNK
        while chunk > 1 and chunk**2 * dates > _VALUES_PER_COLUMN:
            depth, chunk = 2 * depth, chunk // 2
        # A source cube's chunk is decoded whole, so a task takes all the dates that it holds.
        slab = depth * math.ceil(min(archive.dates_per_chunk, dates) / depth)
        widest = _WIDEST_BLOCK if archive.is_cube else _WIDEST_SOURCE
        block = int(min(_WIDEST_BLOCK, widest / factor) / math.sqrt(slab / _DATES_PER_CHUNK))
        while chunk > max(1, block):
            chunk //= 2
        return cls(depth, chunk, slab, max(1, block // chunk) * chunk)


def cube_unit(output: Folder, name: str, archive: Archive, tile: Tile) -> Unit | None:
    """The cube of one imagery on one tile, or None if it has no scene there."""
    days = archive.days(tile.grid, tile.name)
    if not days:
        return None
    unit_name = f"cubes/{safe_name(name)}/{tile.name}"
    store = RasterStore(output.url(f"{unit_name}.zarr"))
    reader = archive.reader(tile.grid)
    layout = Layout.of(archive, len(days), reader.factor)
    chunks = (
        min(layout.depth, len(days)),
        *(min(layout.chunk, side) for side in tile.grid.shape),
    )
    shared = fingerprint(
        _ALGORITHM_VERSION, tile.grid, reader.identity, layout, chunks, archive.level
    )

    def start() -> Iterator[Part]:
        layers = {role: Layer("int16", FILL, step) for role, step in archive.recipe.steps.items()}
        attributes = {"product": archive.product, "canopyscale_level": archive.level}
        store.declare(tile.grid, layers, chunks, times_of(days), attributes)
        for first in range(0, len(days), layout.slab):
            for window in windows(tile.grid.shape.yx, layout.block):
                grid = tile.grid[window]
                slab = days_on(days[first : first + layout.slab], grid)
                work = partial(_write_block, store, reader, slab, grid, first, window)
                identity = fingerprint([day.identity for day in slab])
                yield Part(f"{first}-{window_name(window)}", work, identity)

    def finish(skipped: list[list[str]]) -> dict[str, list[str]]:
        store.finish()
        return {"skipped": sorted({*archive.skipped}.union(*skipped))}

    whole = fingerprint(shared, [day.identity for day in days])
    return Unit(unit_name, whole, (f"{unit_name}.zarr",), start, finish, layout=shared)


def times_of(days: Sequence[Day]) -> np.ndarray:
    return np.array([day.date for day in days], "datetime64[ns]")


def days_on(days: Sequence[Day], grid: GeoBox) -> list[Day]:
    """The days without the scenes that miss a grid, so that those are not even opened."""
    # The margin allows for catalogues' footprints, which are rough.
    ground = footprint_of(grid).envelope.buffer(0.05, join_style="mitre")
    return [
        replace(day, scenes=tuple(s for s in day.scenes if ground.intersects(s.footprint)))
        for day in days
    ]


def _write_block(
    store: RasterStore, reader: Reader, days: list[Day], grid: GeoBox, first: int, window: Window
) -> list[str]:
    cells, skipped = reader.read(days, grid)
    layers = dict(zip(reader.recipe.steps, cells, strict=True))
    store.write(layers, (slice(first, first + len(days)), *window))
    return skipped
