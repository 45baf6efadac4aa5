"""The maps stage: blocks are predicted in parallel, and then each tile becomes a COG."""

import datetime
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
from scipy.ndimage import maximum_filter

from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.files import RECORDS, redact
from canopyscale.core.fingerprint import fingerprint
from canopyscale.core.folder import Folder, safe_name
from canopyscale.core.grid import Window, centres_at, window_name, windows
from canopyscale.core.polygons import files_of
from canopyscale.core.store import Layer, RasterStore
from canopyscale.core.tiles import Tile
from canopyscale.core.units import Part, Unit
from canopyscale.core.version import __version__
from canopyscale.features.definition import FeatureDefinition
from canopyscale.mapping.cog import BLOCK, publish, published_paths
from canopyscale.mapping.layers import OWNED, PREDICTION, MapSource, PredictedTile
from canopyscale.mapping.mask import BlockMask, block_masks, mask_reaches
from canopyscale.mapping.mosaic import mosaic_grid
from canopyscale.mapping.settings import MapSettings
from canopyscale.mapping.zones import read_zones
from canopyscale.validation.predictor import Predictor

_VERSION = 1


def check_map_inputs(settings: MapSettings, tiles: Sequence[Tile]) -> None:
    """Refuse a mask, zones or a mosaic that would fail only after everything else was computed."""
    grids = [tile.grid for tile in tiles]
    if settings.mask and not mask_reaches(settings.mask, grids):
        raise _no_overlap("mask", settings.mask)
    if settings.zones:
        _, zones = read_zones(settings.zones, settings.zone_id)
        if not any(len(zones.near(grid)) for grid in grids):
            raise _no_overlap("zones", settings.zones)
    if settings.mosaic:
        mosaic_grid(grids, settings.mosaic)


def _no_overlap(key: str, location: str) -> CanopyscaleError:
    return CanopyscaleError(
        f"map.{key}: {redact(location)} does not overlap the imagery. Check its CRS and the area."
    )


def prediction_unit(
    output: Folder,
    folder: str,
    tile: Tile,
    get_source: Callable[[], MapSource | None],
    upstream: str,
    settings: MapSettings,
    block_size: int | None = None,
) -> Unit:
    """One tile's predictions, stored as `mapping.layers` describes. Its summary counts `cells`.

    `get_source` is called only when the work starts, and gives None for a tile without imagery.
    `upstream` must stand for the model, the features and the covariates' files.
    """
    name = f"predictions/{folder}/{safe_name(tile.name)}"
    path = f"{RECORDS}/{name}.zarr"
    store = RasterStore(output.url(path))
    digest = fingerprint(_VERSION, upstream, tile, settings.mask and files_of(settings.mask))
    # Large blocks waste less on their halos; small ones share out a small tile.
    size = block_size or (BLOCK if max(tile.grid.shape) > 2 * BLOCK else BLOCK // 2)

    def start() -> Iterator[Part]:
        source = get_source()
        predictor = _load(source.model_url, upstream) if source else None
        bands = predictor.band_names if predictor else (PREDICTION,)
        layers = dict.fromkeys(bands, Layer("float32", np.nan)) | {OWNED: Layer("uint8", 0)}
        attributes = {"bands": list(bands), "provenance": _provenance(source, predictor, digest)}
        store.declare(tile.grid, layers, (size, size), attributes=attributes)
        if not source or not predictor:
            return
        if predictor.definition:
            fitted = FeatureDefinition.model_validate(predictor.definition)
            fitted.require_same(source.reader.definition)
        mask_of = block_masks(settings.mask, tile.grid) if settings.mask else lambda window: None
        for window in windows(tile.grid.shape.yx, size):
            work = partial(predict_block, source, upstream, tile, window, mask_of(window), store)
            yield Part(window_name(window), work)

    def finish(cells: list[int]) -> dict[str, int]:
        store.finish()
        return {"cells": sum(cells)}

    return Unit(name, digest, (path,), start, finish, layout=fingerprint(digest, size))


def map_unit(output: Folder, folder: str, tile: Tile, prediction: Unit) -> Unit:
    """`<folder>/<tile>.tif` and its STAC item: the cells that the tile owns."""
    name = f"{folder}/{safe_name(tile.name)}"
    parts = [Part("cog", partial(write_map, output, name, tile, output.url(prediction.paths[0])))]
    digest = fingerprint(_VERSION, prediction.fingerprint)
    return Unit(name, digest, published_paths(name), lambda: parts)


def predict_block(
    source: MapSource,
    upstream: str,
    tile: Tile,
    window: Window,
    mask: BlockMask | None,
    store: RasterStore,
) -> int:
    """Store one block's bands, and return how many owned cells have a prediction."""
    rows, columns = np.mgrid[tuple(slice(side.start - 1, side.stop + 1) for side in window)]
    x, y = centres_at(tile.grid, rows, columns)
    owned = tile.owns(x, y)
    inner = np.s_[1:-1, 1:-1]
    wanted = maximum_filter(owned, size=3)[inner]
    if mask and wanted.any():
        wanted &= mask()
    if not wanted.any():
        return 0
    predictor = _load(source.model_url, upstream)
    features = source.reader.read(window, predictor.features)
    for layer in features:
        wanted &= np.isfinite(layer)
    if not wanted.any():
        return 0
    features = features.reshape(len(features), -1)
    if not wanted.all():
        features = features.compress(wanted.ravel(), axis=1)
    centres = x[inner][wanted], y[inner][wanted]
    positions = predictor.frame.locate(*centres, tile.grid.crs) if predictor.frame else None
    layers = {OWNED: owned[inner]}
    for band, values in predictor.predict_bands(features.T, positions).items():
        layers[band] = np.full(wanted.shape, np.nan, np.float32)
        layers[band][wanted] = values
    store.write(layers, window)
    return int((wanted & owned[inner]).sum())


def write_map(output: Folder, name: str, tile: Tile, url: str) -> None:
    predicted = PredictedTile.open(url, tile)
    blocks = ((window, predicted.read(window)) for window in windows(tile.grid.shape.yx, BLOCK))
    publish(output, name, tile.grid, predicted.bands, blocks, predicted.provenance)


@lru_cache(maxsize=2)
def _load(url: str, upstream: str) -> Predictor:
    """Read once per process. `upstream` tells apart the models that were stored at one URL."""
    return Predictor.load(url)


def _provenance(
    source: MapSource | None, predictor: Predictor | None, digest: str
) -> dict[str, Any]:
    today = datetime.date.today()  # a STAC item needs a date, even where no imagery gives one
    period = (source and source.period) or (today, today)
    provenance = {
        "version": __version__,
        "fingerprint": digest,
        "period": [str(date)[:10] for date in period],
    }
    if not source or not predictor:
        return provenance
    return provenance | {
        "target": predictor.target,
        **predictor.candidate._asdict(),
        "features": predictor.definition,
        "interval": predictor.intervals and float(predictor.intervals.level),
        **source.provenance,
    }
