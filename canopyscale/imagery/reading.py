"""Reading days of imagery onto a grid: the one path behind cubes and `load_imagery`."""

import datetime
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from affine import Affine
from odc.geo.geobox import GeoBox

from canopyscale.imagery.painting import paint_scene
from canopyscale.imagery.pixels import coarsen
from canopyscale.imagery.products import FILL
from canopyscale.imagery.recipe import Recipe
from canopyscale.imagery.scenes import Scene, UnreadableScene
from canopyscale.imagery.skipping import Skipper
from canopyscale.imagery.user_cubes import CubeSlab

Painter = Callable[[Scene, np.ndarray], None]


@dataclass(frozen=True)
class Day:
    """One date's scenes, the preferred first, and the scenes whose mask it borrows."""

    date: datetime.date
    scenes: tuple[Scene, ...]
    lenders: tuple[Scene, ...] = ()

    @property
    def identity(self) -> list[str]:
        return [str(self.date)] + [scene.identity for scene in self.scenes + self.lenders]


@dataclass(frozen=True)
class Reader:
    """Reads days onto grids whose cells each average `factor` x `factor` source pixels."""

    recipe: Recipe
    factor: int
    lender: Recipe | None = None

    @property
    def identity(self) -> list[object]:
        """What the values depend on. Allowing skips after a failure must not redo finished work."""
        recipes = filter(None, (self.recipe, self.lender))
        return [self.factor, *(replace(recipe, skip_unreadable=False) for recipe in recipes)]

    def read(self, days: Sequence[Day], grid: GeoBox) -> tuple[np.ndarray, list[str]]:
        """The cube's int16 values, (layers, days, h, w), and the names of the scenes skipped."""
        fine = _refined(grid, self.factor)
        cells = np.empty((len(self.recipe.steps), len(days), *grid.shape), np.int16)
        canvas = np.empty((len(cells), *fine.shape), np.int16)
        needed = math.ceil(self.recipe.min_coverage * self.factor**2 - 1e-9)
        paint = _painter([day.scenes for day in days], self.recipe, fine)
        lend = self.lender and _painter([day.lenders for day in days], self.lender, fine)
        skipper = Skipper(self.recipe.skip_unreadable)
        for index, day in enumerate(days):
            _merge(day.scenes, paint, canvas, skipper)
            if lend:
                lent = np.empty_like(canvas[:1])
                _merge(day.lenders, lend, lent, skipper)
                np.copyto(canvas, FILL, where=lent == FILL)
            if self.factor == 1:
                cells[:, index] = canvas
            else:
                for layer, pixels in enumerate(canvas):
                    coarsen(pixels, self.factor, needed, cells[layer, index])
        return cells, skipper.skipped


def _merge(scenes: Sequence[Scene], paint: Painter, canvas: np.ndarray, skipper: Skipper) -> None:
    canvas.fill(FILL)
    for scene in scenes:
        try:
            paint(scene, canvas)
        except UnreadableScene as error:
            skipper.skip(scene.name, error)
            # Start over, since the scene may have painted some blocks before it failed.
            _merge([other for other in scenes if other is not scene], paint, canvas, skipper)
            return


def _painter(days: list[tuple[Scene, ...]], recipe: Recipe, grid: GeoBox) -> Painter:
    scenes = [scene for day in days for scene in day]
    if scenes and scenes[0].product.family == "cube":
        return CubeSlab(scenes, recipe, grid).paint
    return partial(_paint_files, recipe, grid)


def _paint_files(recipe: Recipe, grid: GeoBox, scene: Scene, canvas: np.ndarray) -> None:
    paint_scene(scene, recipe, grid, canvas)


def _refined(grid: GeoBox, factor: int) -> GeoBox:
    a, b, c, d, e, f = grid.affine[:6]
    affine = Affine(a / factor, b / factor, c, d / factor, e / factor, f)
    return GeoBox((grid.height * factor, grid.width * factor), affine, grid.crs)
