"""Reading one scene's files: mask first, then only the blocks that hold a clear pixel."""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import rasterio
from odc.geo.geobox import GeoBox
from rasterio.enums import MaskFlags
from rasterio.errors import RasterioError
from rasterio.windows import Window as FileWindow

from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.files import redact
from canopyscale.core.grid import Window
from canopyscale.core.mgrs import tile_grid
from canopyscale.imagery.access import Contents, open_contents
from canopyscale.imagery.mtl import read_calibration
from canopyscale.imagery.nbar import c_factors
from canopyscale.imagery.pixels import paint
from canopyscale.imagery.placement import place
from canopyscale.imagery.products import ANGLE_LAYERS, ANGLE_STEP, ANGLES, FILL, REFLECTANCE_STEP
from canopyscale.imagery.recipe import Recipe, is_unflagged
from canopyscale.imagery.scaling import Scaling
from canopyscale.imagery.scenes import Asset, Scene, UnreadableScene, footprint_of
from canopyscale.imagery.tiff_tiles import has_archive_layout, read_tiles

_LEAST_BLOCK = 256
_RIGHT_ANGLE = 90 / ANGLE_STEP


class _OpenFile(NamedTuple):
    raster: rasterio.DatasetReader
    contents: Contents
    has_archive_layout: bool


class OpenScene(ExitStack):
    """A scene whose files are opened once each, when first needed. Use it in a `with`."""

    def __init__(self, scene: Scene, recipe: Recipe) -> None:
        super().__init__()
        self.scene, self.recipe = scene, recipe
        self._files: dict[Asset, _OpenFile] = {}

    def raster(self, role: str) -> rasterio.DatasetReader:
        return self._open(role).raster

    def _open(self, role: str) -> _OpenFile:
        file = self.scene.assets[role]._replace(band=1)
        if file not in self._files:
            contents = Contents(file)
            raster = self.enter_context(open_contents(contents))
            self._files[file] = _OpenFile(raster, contents, has_archive_layout(raster, contents))
        return self._files[file]

    def grid(self, role: str) -> GeoBox:
        raster, name = self.raster(role), str(self.scene.assets[role])
        if self.scene.tile:
            return _granule_grid(raster, self.scene.tile, name)
        return file_grid(raster, self.recipe.crs, name)

    def read(self, role: str, window: Window) -> np.ndarray:
        asset, (raster, contents, is_from_archive) = self.scene.assets[role], self._open(role)
        values = read_tiles(raster, contents, window) if is_from_archive else None
        try:
            if values is None:
                values = raster.read(asset.band, window=FileWindow.from_slices(*window))
        except RasterioError as error:
            reason = f"{asset}, which is damaged or cut short: {error.__cause__ or error}"
            raise contents.failure or UnreadableScene(redact(f"Cannot decode {reason}")) from None
        if contents.failure:
            raise contents.failure
        return values

    def read_onto(self, role: str, grid: GeoBox, outside: int) -> np.ndarray:
        """A QA or angle band, whose pixels need not be those of the reflectance."""
        if placement := place(self.grid(role), grid):
            return placement.move(self.read(role, placement.window), grid.shape.yx, outside)
        raise UnreadableScene(f"{self.scene.assets[role]} does not cover the rest of its scene.")

    def is_clear(self, grid: GeoBox) -> np.ndarray:
        """Where the QA bands raise none of the recipe's flags, on a part of the scene's grid."""
        clear = None
        for role in self.scene.product.flags:
            patterns = self.recipe.patterns(self.scene.product, role)
            if patterns and role in self.scene.assets:
                here = is_unflagged(self.read_onto(role, grid, outside=255), patterns)
                clear = here if clear is None else np.logical_and(clear, here, out=clear)
        return np.ones(grid.shape, bool) if clear is None else clear

    def scaling(self, band: str) -> Scaling:
        """The product's, else the user's, else the file's."""
        raster, index = self.raster(band), self.scene.assets[band].band - 1
        stated = Scaling.stated(
            raster.nodatavals[index], raster.scales[index], raster.offsets[index]
        )
        return stated.replaced_by(self.recipe).replaced_by(self.scene.product)


def file_grid(raster: rasterio.DatasetReader, crs: str | None, name: str) -> GeoBox:
    """The grid of a file. `crs` is for a file that has none."""
    if raster.transform.is_identity:
        raise CanopyscaleError(f"{name} has no CRS and position. Export it as a GeoTIFF.")
    if not (raster.crs or crs):
        raise CanopyscaleError(f'{name} has no CRS. Set the right one, as in crs = "EPSG:32719".')
    return GeoBox(raster.shape, raster.transform, raster.crs or crs)


def _granule_grid(raster: rasterio.DatasetReader, tile: str, name: str) -> GeoBox:
    """The tile id is believed first: granules state unnamed datums, and even wrong hemispheres."""
    whole = tile_grid(tile)
    grid = GeoBox(raster.shape, raster.transform, whole.crs)
    left, bottom, right, top = whole.boundingbox
    x, y = np.mean(np.reshape(raster.bounds, (2, 2)), axis=0)
    if left <= x <= right and bottom <= y <= top:
        return grid
    grid = file_grid(raster, str(whole.crs), name)
    if not footprint_of(grid).intersects(footprint_of(whole)):
        raise CanopyscaleError(f"{name} lies outside tile {tile}. Correct its name or its CRS.")
    return grid


def paint_scene(scene: Scene, recipe: Recipe, grid: GeoBox, canvas: np.ndarray) -> None:
    """Paint a scene's clear pixels where `canvas`, (layers, h, w) on `grid`, is still empty."""
    with OpenScene(scene, recipe) as files:
        source = files.grid(recipe.bands[0])
        if (placement := place(source, grid)) is None:
            return
        clear = files.is_clear(source[placement.window])
        if not clear.any():
            return
        bands = _Bands(files, source)
        block = files.raster(recipe.bands[0]).block_shapes[0]
        with placement.surface(canvas) as surface:
            for part in _clear_parts(clear, placement.window, block):
                window = _moved(part, placement.window[0].start, placement.window[1].start)
                bands.paint(window, clear[part].copy(), surface, _moved(part, *placement.corner))


class _Bands:
    """The reflectance of an open scene, with the corrections that it needs."""

    def __init__(self, files: OpenScene, grid: GeoBox) -> None:
        self.files, self.grid = files, grid
        scene, self.recipe = files.scene, files.recipe
        first = files.raster(self.recipe.bands[0])
        for band in self.recipe.bands:
            raster = files.raster(band)
            if raster.shape != first.shape or not raster.transform.almost_equals(first.transform):
                raise UnreadableScene(
                    f"{scene.assets[band]} is not on the grid of its scene's other bands. "
                    "Resample them to one grid."
                )
        self.scalings = [files.scaling(band) for band in self.recipe.bands]
        self.sun_zenith = None
        if scene.product.family == "l1":
            metadata = scene.assets["metadata"]
            numbers = [scene.product.suffixes[band][1:] for band in self.recipe.bands]
            calibration = read_calibration(bytes(Contents(metadata).read()), numbers, str(metadata))
            self.scalings = [Scaling(0, *pair) for pair in calibration.scales]
            self.sun_zenith = calibration.sun_zenith

    def paint(self, window: Window, clear: np.ndarray, surface: np.ndarray, where: Window) -> None:
        scene, corner = self.files.scene, (where[0].start, where[1].start)
        stored = [self.files.read(band, window) for band in self.recipe.bands]
        if scene.product.family == "plain":
            clear &= self._is_data(window, stored)
            self.scalings[0].refuse_unscaled(stored[0][::16, ::16][clear[::16, ::16]], scene.name)
        angles = {
            role: self.files.read_onto(role, self.grid[window], outside=0).astype(np.float32)
            for role in ANGLES
            if role in scene.assets
        }
        gains = self._gains(angles)
        for layer, (numbers, scaling) in enumerate(zip(stored, self.scalings, strict=True)):
            if gains is not None:
                numbers, scaling = scaling.apply(numbers) * gains[layer], Scaling()
            paint_layer(numbers, clear, scaling, REFLECTANCE_STEP, surface[layer], corner)
        if self.recipe.angles:
            clear &= surface[0][where] != FILL
            for layer, role in enumerate(ANGLE_LAYERS, len(stored)):
                seen = clear & (angles[role] <= _RIGHT_ANGLE)
                paint_layer(angles[role], seen, Scaling(), 1, surface[layer], corner)

    def _is_data(self, window: Window, stored: list[np.ndarray]) -> np.ndarray | bool:
        """Without a nodata value, files mark gaps by a mask band or by zero in every band."""
        raster = self.files.raster(self.recipe.bands[0])
        if MaskFlags.per_dataset in raster.mask_flag_enums[0]:
            return raster.read_masks(1, window=FileWindow.from_slices(*window)) > 0
        return np.any(stored, axis=0) if math.isnan(self.scalings[0].nodata) else True

    def _gains(self, angles: dict[str, np.ndarray]) -> np.ndarray | None:
        """What each band's scaled values are multiplied by, for the sun's height and for NBAR."""
        gains = None
        if self.sun_zenith is not None:
            stored = angles.get("sun_zenith", np.zeros((1, 1), np.float32))
            degrees = np.where(stored > 0, stored * ANGLE_STEP, self.sun_zenith)
            secant = 1 / np.cos(degrees * (math.pi / 180))
            gains = np.broadcast_to(secant, (len(self.scalings), *secant.shape))
        if self.recipe.nbar:
            factors = c_factors(np.stack([angles[role] for role in ANGLES]), self.recipe.bands)
            factors[:, angles["sun_zenith"] <= 0] = np.nan  # the angle bands' fill
            gains = factors if gains is None else factors * gains
        return gains


def paint_layer(
    stored: np.ndarray,
    clear: np.ndarray,
    scaling: Scaling,
    step: float,
    layer: np.ndarray,
    corner: tuple[int, int],
) -> None:
    """Paint one band onto a layer whose unit is worth `step`."""
    with np.errstate(over="ignore"):  # the nodata of float64 files is beyond float32
        numbers = np.array(
            [scaling.nodata, scaling.scale / step, scaling.offset / step], np.float32
        )
        if stored.dtype not in (np.int16, np.uint16):  # each type compiles the kernel again
            stored = stored.astype(np.float32, copy=False)
    paint(np.ascontiguousarray(stored), clear, *numbers, layer, *corner)


def _clear_parts(clear: np.ndarray, window: Window, block: tuple[int, int]) -> Iterator[Window]:
    """Runs of a file's blocks that hold a clear pixel, as parts of the window `clear` covers."""
    row_edges, column_edges = (
        _block_edges(span, size * math.ceil(_LEAST_BLOCK / size))
        for span, size in zip(window, block, strict=True)
    )
    for top, bottom in pairwise(row_edges):
        wanted = np.logical_or.reduceat(clear[top:bottom].any(axis=0), column_edges[:-1])
        changes = np.flatnonzero(np.diff(wanted, prepend=False, append=False))
        for first, last in changes.reshape(-1, 2):
            yield slice(top, bottom), slice(column_edges[first], column_edges[last])


def _block_edges(span: slice, size: int) -> list[int]:
    length = span.stop - span.start
    return [0, *range(size - span.start % size, length, size), length]


def _moved(window: Window, down: int, right: int) -> Window:
    rows, columns = window
    return (
        slice(rows.start + down, rows.stop + down),
        slice(columns.start + right, columns.stop + right),
    )
