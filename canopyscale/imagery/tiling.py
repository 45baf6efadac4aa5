"""Choosing the grids that imagery is read onto: HLS tiles, or plain imagery's own lattice."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely
from affine import Affine
from odc.geo.geobox import GeoBox

from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.grid import LON_LAT, cell_size, transform_points, windows
from canopyscale.core.mgrs import CELL_SIZE, tile_grid, tiles_over
from canopyscale.core.tiles import outline, reproject_shape
from canopyscale.imagery.scenes import Scene, footprint_of, ground_size

if TYPE_CHECKING:
    from canopyscale.imagery.archive import Archive

Bounds = Sequence[float]  # left, bottom, right, top

_PIXELS_PER_TILE = 3840
# How far a CRS's units may be from true metres for its grid to be kept.
_DISTORTION = 0.05
# In cells. Bounds that came through degrees and back are off by less.
_SLACK = 1e-4
# How many cells beyond some bounds a centre may lie: to keep only whole cells, those whose
# centres are inside, or all that are touched.
WHOLE, CENTRED, TOUCHED = 2 * _SLACK - 0.5, 0.0, 0.5 - 2 * _SLACK


def lay_tiles(
    archives: Sequence["Archive"],
    area: shapely.Geometry | None,
    named: Sequence[str],
    resolution: float | None,
    halo: int = 0,
) -> tuple[dict[str, GeoBox], dict[str, GeoBox]]:
    """The grid and the footprint of each tile that has imagery in the area, by name."""
    own = None if named else own_grid(archives, resolution)
    footprints = _hls_footprints(archives, area, named) if own is None else _cut(own, archives[0])
    grids = {}
    for name, footprint in footprints.items():
        scenes = [scene for archive in archives for scene in archive.scenes_on(footprint, name)]
        if own is None:
            size = lattice_size(archives, resolution)
            whole = on_lattice(footprint.boundingbox, footprint.crs, size, WHOLE)
            grid = _crop_to_scenes(whole, scenes) if min(whole.shape) > 0 else None
        else:
            grid = crop(own, footprint.boundingbox, CENTRED + halo) if scenes else None
        if grid and area is not None:
            grid = area.intersects(footprint_of(footprint)) and crop_to_area(grid, area, halo)
        if grid:
            grids[name] = grid
    if not grids:
        raise no_scene(archives[0])
    return grids, {name: footprints[name] for name in grids}


def _cut(grid: GeoBox, archive: "Archive") -> dict[str, GeoBox]:
    """A plain grid in pieces about as large as HLS tiles, named by row and column."""
    factor = max(1, round(cell_size(grid) / archive.pixel_size))
    side = max(1, _PIXELS_PER_TILE // factor)
    return {
        f"r{rows.start // side}c{columns.start // side}": grid[rows, columns]
        for rows, columns in windows(grid.shape.yx, side)
    }


def no_scene(archive: "Archive") -> CanopyscaleError:
    bounds = shapely.total_bounds([scene.footprint for scene in archive.scenes]).round(3).tolist()
    borrowing = " on a date that `mask_from` covers there" if archive.lender else ""
    return CanopyscaleError(
        f"No scene of {archive.source} overlaps the area{borrowing}. Its scenes lie within "
        f"{bounds} (west, south, east, north). Check the area and the resolution."
    )


def own_grid(archives: Sequence["Archive"], resolution: float | None) -> GeoBox | None:
    """The first archive's lattice over all its scenes; None if the imagery belongs on HLS tiles."""
    if any(archive.scenes[0].product.level != "unknown" for archive in archives):
        return None
    counts = Counter(scene.grid for scene in archives[0].scenes if scene.grid)
    first = counts.most_common(1)[0][0]
    a, b, _, d, e, _ = first.affine[:6]
    if b or d or not all(_has_true_metres(first, grid) for grid in counts):
        return None
    factor = 1 if resolution is None else _multiple(resolution, abs(a))
    left, _, _, top = outline(first, first.crs).bounds
    lattice = GeoBox((1, 1), Affine(abs(a), 0, left, 0, -abs(e), top), first.crs)
    bounds = shapely.total_bounds([outline(grid, first.crs) for grid in counts])
    fine = _cells(lattice, *_span(lattice, bounds, CENTRED))
    if min(fine.shape) < factor:
        raise CanopyscaleError(
            f"resolution = {resolution:g} is coarser than the whole of {archives[0].source}."
        )
    affine = Affine(abs(a) * factor, 0, fine.affine.c, 0, -abs(e) * factor, fine.affine.f)
    return GeoBox((fine.height // factor, fine.width // factor), affine, fine.crs)


def _has_true_metres(lattice: GeoBox, scene: GeoBox) -> bool:
    """Whether the units of a lattice's CRS are metres on the ground where a scene is."""
    x, y = outline(scene, lattice.crs).centroid.coords[0]
    unit = GeoBox((1, 1), Affine(1, 0, x, 0, -1, y), lattice.crs)
    return all(abs(metres - 1) < _DISTORTION for metres in ground_size(unit))


def lattice_size(archives: Sequence["Archive"], resolution: float | None) -> float:
    """The cell size on HLS tiles."""
    if any(archive.scenes[0].product.level != "unknown" for archive in archives):
        return CELL_SIZE * _multiple(resolution or CELL_SIZE, CELL_SIZE)
    pixel = archives[0].pixel_size
    return resolution or (
        CELL_SIZE if abs(pixel / CELL_SIZE - 1) < 0.25 else math.ceil(pixel - 0.5)
    )


def _multiple(resolution: float, pixel: float) -> int:
    factor = max(1, round(resolution / pixel))
    if not math.isclose(factor * pixel, resolution, rel_tol=0.01):
        raise CanopyscaleError(
            f"resolution = {resolution:g} is not a multiple of the imagery's {pixel:g} m. "
            f"Use {factor * pixel:g}, for example."
        )
    return factor


def _hls_footprints(
    archives: Sequence["Archive"], area: shapely.Geometry | None, named: Sequence[str]
) -> dict[str, GeoBox]:
    granules = next((archive.granules for archive in archives if archive.granules), None)
    distinct = {id(s.footprint): s.footprint for archive in archives for s in archive.scenes}
    shapes = np.array(list(distinct.values()))
    if area is not None:
        shapely.prepare(area)
        shapes = shapes[shapely.intersects(area, shapes)]
    footprints = {}
    for name in named or granules or tiles_over(_covered(shapes, area)):
        # Depth counts from the edge of cropped granules, or a tile would own ground it lacks.
        own = granules and granules.get(name)
        if footprint := _crop_to_scenes(tile_grid(name), own) if own else tile_grid(name):
            footprints[name] = footprint
    is_small = (
        len(shapes) and np.ptp(shapely.total_bounds(shapes if area is None else area)[1::2]) < 1
    )
    if named or not is_small:
        return footprints
    return _one_if_enough(footprints, _covered(shapes, area), archives[0].scenes[0])


def _covered(shapes: np.ndarray, area: shapely.Geometry | None) -> shapely.Geometry:
    covered = shapely.union_all(shapes)
    return covered if area is None else covered & area


def _one_if_enough(
    footprints: dict[str, GeoBox], ground: shapely.Geometry, scene: Scene
) -> dict[str, GeoBox]:
    """Ground that fits in one tile takes just that one, in the scene's own zone if possible."""
    merits = {}
    for name, footprint in footprints.items():
        if footprint_of(footprint).intersects(ground):
            left, bottom, right, top = reproject_shape(ground, LON_LAT, footprint.crs).bounds
            box = footprint.boundingbox
            depth = min(left - box.left, bottom - box.bottom, box.right - right, box.top - top)
            if depth >= -1:
                merits[name] = (bool(scene.grid and scene.grid.crs == footprint.crs), depth)
    best = max(merits, key=merits.__getitem__, default=None)
    return {best: footprints[best]} if best else footprints


def _crop_to_scenes(grid: GeoBox, scenes: Iterable[Scene]) -> GeoBox | None:
    """The cells of a grid whose centres the scenes' extent holds."""
    shapes = list({id(scene.footprint): scene.footprint for scene in scenes}.values())
    nearby = np.add(footprint_of(grid).bounds, [-0.1, -0.1, 0.1, 0.1])
    points = shapely.get_coordinates(shapely.clip_by_rect(shapes, *nearby))
    if not len(points):
        return None
    x, y = transform_points(points[:, 0], points[:, 1], LON_LAT, grid.crs)
    return crop(grid, (x.min(), y.min(), x.max(), y.max()), CENTRED)


def on_lattice(bounds: Bounds, crs: Any, size: float, reach: float) -> GeoBox:
    """The cells on multiples of `size` that bounds reach."""
    lattice = GeoBox((1, 1), Affine(size, 0, 0, 0, -size, 0), crs)
    return _cells(lattice, *_span(lattice, bounds, reach))


def crop(grid: GeoBox, bounds: Bounds, reach: float = TOUCHED) -> GeoBox | None:
    """The cells of a grid that bounds reach, if any."""
    top, bottom, left, right = _span(grid, bounds, reach)
    top, left = max(top, 0), max(left, 0)
    bottom, right = min(bottom, grid.height), min(right, grid.width)
    return _cells(grid, top, bottom, left, right) if top < bottom and left < right else None


def crop_to_area(grid: GeoBox, area: shapely.Geometry, halo: int = 0) -> GeoBox | None:
    """The cells of a grid within `halo` of the bounds of an area in degrees, if any."""
    here = reproject_shape(area & footprint_of(grid), LON_LAT, grid.crs)
    return crop(grid, here.bounds, TOUCHED + halo) if here.area else None


def _span(grid: GeoBox, bounds: Bounds, reach: float) -> tuple[int, int, int, int]:
    """The first and the after-last row, then column, whose centres are within reach of bounds."""
    a, _, c, _, e, f = grid.affine[:6]
    left, bottom, right, top = bounds
    edges = ((top - f) / e, (bottom - f) / e, (left - c) / a, (right - c) / a)
    top, bottom, left, right = (
        math.ceil(edge + side * reach - 0.5 - _SLACK)
        for edge, side in zip(edges, (-1, 1, -1, 1), strict=True)
    )
    return top, bottom, left, right


def _cells(lattice: GeoBox, top: int, bottom: int, left: int, right: int) -> GeoBox:
    a, _, c, _, e, f = lattice.affine[:6]
    return GeoBox(
        (bottom - top, right - left), Affine(a, 0, c + left * a, 0, e, f + top * e), lattice.crs
    )
