"""Which pixel of a scene each cell of another grid takes: nearest neighbour, in any CRS.

A cell takes the pixel that holds its centre. A centre on an edge, which is where every HLS centre
falls in a Landsat scene of the same zone, takes the pixel to the east and to the south.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from odc.geo.geobox import GeoBox

from canopyscale.core.grid import Window, transform_points
from canopyscale.imagery.pixels import gather, interpolate_positions
from canopyscale.imagery.products import FILL
from canopyscale.imagery.scenes import apply

# In pixels. It decides ties the same way whatever the rounding error.
_NUDGE = 1e-6
# Between exactly projected nodes this far apart, interpolation errs by millimetres.
_NODE_METRES = 1000


@dataclass(frozen=True)
class Placement:
    """The `window` of a source that a grid needs, and where its pixels go.

    They go either as a block with its first pixel at `corner`, or by `positions`, which holds
    each cell's flat position in the window, or -1.
    """

    window: Window
    corner: tuple[int, int] = (0, 0)
    positions: np.ndarray | None = None

    @property
    def shape(self) -> tuple[int, int]:
        rows, columns = self.window
        return rows.stop - rows.start, columns.stop - columns.start

    @contextmanager
    def surface(self, canvas: np.ndarray) -> Iterator[np.ndarray]:
        """Layers on which to paint the window at `corner`; the paint ends up on `canvas`."""
        if self.positions is None:
            yield canvas
            return
        unwarped = np.full((len(canvas), *self.shape), FILL, np.int16)
        yield unwarped
        for source, layer in zip(unwarped, canvas, strict=True):
            gather(source.ravel(), self.positions.ravel(), layer.reshape(-1))

    def move(self, pixels: np.ndarray, shape: tuple[int, int], outside: int) -> np.ndarray:
        """The window's `pixels` on the grid of `shape`."""
        if self.positions is not None:
            return np.where(self.positions >= 0, pixels.ravel()[self.positions], outside)
        if pixels.shape == shape:
            return pixels
        moved, (top, left) = np.full(shape, outside, pixels.dtype), self.corner
        moved[top : top + pixels.shape[0], left : left + pixels.shape[1]] = pixels
        return moved


def place(source: GeoBox, grid: GeoBox) -> Placement | None:
    """How a source's pixels reach a grid, or None if they do not."""
    a, b, _, d, e, _ = np.subtract(source.affine[:6], grid.affine[:6]) / source.resolution.x
    is_shifted = source.crs == grid.crs and max(map(abs, (a, b, d, e))) < 1e-11
    return _shifted(source, grid) if is_shifted else _warped(source, grid)


def _shifted(source: GeoBox, grid: GeoBox) -> Placement | None:
    half = np.array(0.5)
    x, y = apply(~source.affine, *apply(grid.affine, half, half))
    top, left = math.floor(y + _NUDGE), math.floor(x + _NUDGE)
    window = _clip(source, top, top + grid.height, left, left + grid.width)
    return window and Placement(window, (window[0].start - top, window[1].start - left))


def _warped(source: GeoBox, grid: GeoBox) -> Placement | None:
    # Nodes are counted from the CRS's origin, so they do not depend on how a grid is cut up.
    step = 1 if grid.crs and grid.crs.geographic else _node_step(grid)
    origin_x, origin_y = apply(~grid.affine, np.array(0.0), np.array(0.0))
    top, left = (-math.floor(origin + 1e-4) % step for origin in (origin_y, origin_x))
    node_rows, node_columns = np.meshgrid(
        np.arange(-top, grid.height + step, step) + 0.5,
        np.arange(-left, grid.width + step, step) + 0.5,
        indexing="ij",
    )
    x, y = transform_points(*apply(grid.affine, node_columns, node_rows), grid.crs, source.crs)
    with np.errstate(invalid="ignore"):  # points that the source's CRS cannot hold
        columns, rows = (each + _NUDGE for each in apply(~source.affine, x, y))
    known = np.isfinite(rows + columns)
    if not known.any():
        return None
    extent = (
        rows[known].min(),
        rows[known].max() + 1,
        columns[known].min(),
        columns[known].max() + 1,
    )
    window = _clip(source, *map(math.floor, extent))
    if window is None:
        return None
    positions = np.empty(grid.shape, np.int32)
    placement = Placement(window, positions=positions)
    rows, columns = rows - window[0].start, columns - window[1].start
    interpolate_positions(rows, columns, step, top, left, *placement.shape, positions)
    return placement


def _node_step(grid: GeoBox) -> int:
    """Cells between nodes, from the nominal cell size so that it is the same in every window."""
    return max(1, min(32, int(_NODE_METRES / abs(grid.resolution.x))))


def _clip(source: GeoBox, top: int, bottom: int, left: int, right: int) -> Window | None:
    rows = slice(max(top, 0), min(bottom, source.height))
    columns = slice(max(left, 0), min(right, source.width))
    return (rows, columns) if rows.start < rows.stop and columns.start < columns.stop else None
