"""The features stage: each tile's cube is reduced through time, block by block."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from canopyscale.core.fingerprint import fingerprint
from canopyscale.core.folder import Folder, safe_name
from canopyscale.core.grid import Window, window_name, windows
from canopyscale.core.store import Blocks, Layer, RasterStore
from canopyscale.core.tiles import Tile
from canopyscale.core.units import Part, Unit
from canopyscale.features.definition import CLEAR_COUNT, FeatureDefinition
from canopyscale.features.reduction import Reduction, encoding_of

_VERSION = 1
_SHORT_SERIES = 10


def chunk_side(tile: Tile) -> int:
    """Large chunks cost less to store for each cell; small ones share out a small tile."""
    return 512 if max(tile.grid.shape) > 1400 else 256


def features_unit(
    output: Folder,
    imagery: str,
    tile: Tile,
    cube: Unit,
    definition: FeatureDefinition,
    min_clear: int | None = None,
) -> Unit:
    """The temporal metrics of one cube. Its summary counts the `cells` that have all of them.

    Cells with fewer than `min_clear` clear dates are left empty; None means 3, or 1 in a series
    of under ten dates. Windows, covariates and coordinates are left to the `FeatureReader`.
    """
    name = f"features/{safe_name(imagery)}/{safe_name(tile.name)}"
    source, store = RasterStore(output.url(cube.paths[0])), RasterStore(output.url(f"{name}.zarr"))
    side = chunk_side(tile)

    def start() -> Iterator[Part]:
        names = (*definition.metrics, *definition.metrics_of(definition.layers))
        layers = dict.fromkeys(names, Layer("float32", np.nan)) | {CLEAR_COUNT: Layer("int32", -1)}
        store.declare(tile.grid, layers, (side, side))
        band = source.blocks().group[definition.bands[0]]
        needed = min_clear or (1 if band.shape[0] < _SHORT_SERIES else 3)
        rows, columns = (side * math.ceil(length / side) for length in band.chunks[1:])
        for window in windows(tile.grid.shape.yx, (rows, columns)):
            work = partial(reduce_block, source, store, window, definition, needed)
            yield Part(window_name(window), work)

    def finish(cells: list[int]) -> dict[str, int]:
        store.finish()
        return {"cells": sum(cells)}

    stored = (definition.formulas, definition.percentiles, definition.layers, min_clear, side)
    return Unit(
        name, fingerprint(_VERSION, cube.fingerprint, stored), (f"{name}.zarr",), start, finish
    )


def reduce_block(
    cube: RasterStore,
    store: RasterStore,
    window: Window,
    definition: FeatureDefinition,
    min_clear: int,
) -> int:
    """Write one block of features, and return how many of its cells have them all."""
    blocks, formulas = cube.blocks(), tuple(definition.formulas.values())
    reduced = _reduce(blocks, definition.bands, formulas, definition.percentiles, window)
    metrics, clear_count = reduced[:-1], reduced[-1]
    np.copyto(metrics, np.nan, where=clear_count < min_clear)
    layers = dict(zip(definition.metrics, metrics, strict=True))
    for name in definition.layers:
        reduced = _reduce(blocks, (name,), (name,), definition.percentiles, window)
        layers.update(zip(definition.metrics_of([name]), reduced[:-1], strict=True))
    store.write(layers | {CLEAR_COUNT: clear_count.astype(np.int32)}, window)
    return int(np.isfinite(metrics).all(axis=0).sum())


def _reduce(
    cube: Blocks,
    names: Sequence[str],
    formulas: Sequence[str],
    percentiles: tuple[float, ...],
    window: Window,
) -> np.ndarray:
    """Reduce a window of a cube, holding one column of its chunks at a time."""
    bands = {name: cube.group[name] for name in names}
    encodings = {
        name: encoding_of({**band.attrs, "_FillValue": band.fill_value})
        for name, band in bands.items()
    }
    reduction = Reduction(tuple(formulas), percentiles, encodings)
    (top, height), (left, width) = ((side.start, side.stop - side.start) for side in window)
    out = np.empty((reduction.layer_count, height, width), np.float32)
    _, *piece = next(iter(bands.values())).chunks
    for rows, columns in windows((height, width), (piece[0], piece[1])):
        there = np.s_[
            :, top + rows.start : top + rows.stop, left + columns.start : left + columns.stop
        ]
        out[:, rows, columns] = reduction(*cube.read(names, there))
    return out
