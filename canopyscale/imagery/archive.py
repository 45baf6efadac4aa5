"""One product's scenes, listed and checked, and the days that they give on any grid."""

import datetime
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import shapely
from odc.geo.geobox import GeoBox

from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.files import RECORDS
from canopyscale.core.folder import Folder
from canopyscale.core.grid import epsg_of
from canopyscale.core.mgrs import CELL_SIZE
from canopyscale.core.tiles import Tile
from canopyscale.imagery.area import AreaSettings
from canopyscale.imagery.catalogues import Search
from canopyscale.imagery.pixels import LARGEST_FACTOR
from canopyscale.imagery.products import ANGLE_LAYERS
from canopyscale.imagery.reading import Day, Reader
from canopyscale.imagery.recipe import Recipe
from canopyscale.imagery.scenes import Scene, footprint_of, ground_size
from canopyscale.imagery.selection import require_lenders, select_scenes
from canopyscale.imagery.settings import ImagerySettings
from canopyscale.imagery.sources import list_source


@dataclass(frozen=True, eq=False)
class Archive:
    """The usable scenes of one `[imagery.NAME]` table.

    Attributes
    ----------
    level
        What the cube's reflectance is: "toa", "surface", "nbar" or "unknown".
    skipped
        Scenes and files found unreadable while planning, which the user allowed to be left out.
    lender
        The archive whose mask this one borrows.
    searched
        Where a STAC API was searched, in degrees. Beyond that its scenes are incomplete.
    """

    source: str
    scenes: tuple[Scene, ...]
    recipe: Recipe
    level: str
    skipped: tuple[str, ...] = ()
    lender: "Archive | None" = None
    searched: shapely.Geometry | None = None
    dates_per_chunk: int = 1

    @property
    def product(self) -> str:
        return self.scenes[0].product.label

    @property
    def is_cube(self) -> bool:
        return self.scenes[0].product.family == "cube"

    @property
    def bands(self) -> tuple[str, ...]:
        return self.recipe.bands

    @property
    def layers(self) -> tuple[str, ...]:
        """What its cubes hold besides the bands."""
        return ANGLE_LAYERS if self.recipe.angles else ()

    @property
    def scene_count(self) -> int:
        return len(self.scenes)

    @cached_property
    def period(self) -> tuple[datetime.date, datetime.date] | None:
        """The first and the last day covered, or None for one image of unknown date."""
        if not self.scenes[0].days:
            return None
        last = max(self.scenes, key=lambda scene: scene.date)
        return min(s.date for s in self.scenes), last.date + datetime.timedelta(last.days - 1)

    @cached_property
    def pixel_size(self) -> float:
        """The height on the ground of the finest pixels, in metres."""
        grids = {scene.grid for scene in self.scenes[:: 1 + len(self.scenes) // 64] if scene.grid}
        return min((ground_size(grid)[1] for grid in grids), default=CELL_SIZE)

    @cached_property
    def granules(self) -> Mapping[str, list[Scene]]:
        """HLS granules by tile; empty for other products."""
        by_tile = defaultdict(list)
        for scene in self.scenes:
            if scene.tile:
                by_tile[scene.tile].append(scene)
        return dict(by_tile)

    def scenes_on(self, grid: GeoBox, tile: str | None = None) -> list[Scene]:
        """The scenes that touch a grid. An HLS tile takes only its own granules, if it has any."""
        ground = footprint_of(grid)
        if own := self.granules.get(tile or ""):
            touching = shapely.intersects(ground, [scene.footprint for scene in own])
            return [scene for scene, touches in zip(own, touching, strict=True) if touches]
        return [self.scenes[found] for found in sorted(self._index.query(ground, "intersects"))]

    def days(self, grid: GeoBox, tile: str | None = None) -> list[Day]:
        """The dates with a scene on a grid, in order."""
        by_date = defaultdict(list)
        zone = f"{epsg_of(grid) % 100:02}" if self.granules else ""
        # Granules of the grid's own zone come first, since they need no warping.
        for scene in sorted(
            self.scenes_on(grid, tile), key=lambda s: (not (s.tile or "").startswith(zone), s.name)
        ):
            by_date[scene.date].append(scene)
        days = [Day(date, tuple(by_date[date])) for date in sorted(by_date)]
        if self.lender is None:
            return days
        lent = {day.date: day.scenes for day in self.lender.days(grid, tile)}
        return [replace(day, lenders=lent[day.date]) for day in days if day.date in lent]

    def dates(self, tile: Tile) -> list[datetime.date]:
        return [day.date for day in self.days(tile.grid, tile.name)]

    def reader(self, grid: GeoBox) -> Reader:
        factor = max(1, round(ground_size(grid)[1] / self.pixel_size))
        if factor > LARGEST_FACTOR:
            raise CanopyscaleError(
                f"A cell would span {factor} pixels of {self.source} each way, and the limit is "
                f"{LARGEST_FACTOR}. Use a finer resolution."
            )
        if self.lender is None:
            return Reader(self.recipe, factor)
        # One band shows where the lender has a clear observation, whatever its kind of mask.
        mask = replace(self.lender.recipe, bands=self.lender.bands[:1], nbar=False, angles=False)
        return Reader(self.recipe, factor, mask)

    @cached_property
    def _index(self) -> shapely.STRtree:
        return shapely.STRtree([scene.footprint for scene in self.scenes])


def open_archives(
    settings: Mapping[str, ImagerySettings],
    area: AreaSettings,
    output: Folder | None,
    *,
    refresh: bool = False,
    pin: bool = True,
    within: shapely.Geometry | None = None,
) -> dict[str, Archive]:
    """List and check every imagery table's scenes.

    Parameters
    ----------
    output
        Where catalogue searches are pinned, so that later runs see the same scenes.
    refresh
        Search catalogues again, although a search is pinned.
    pin
        Store new searches.
    within
        Where to search a catalogue, in degrees, when `area` does not say.
    """
    require_lenders(settings)
    region = area.region()
    region = within.envelope if region is None and within is not None else region
    search = Search(region, output and output / f"{RECORDS}/searches", refresh, pin)
    listings = {name: list_source(table, search) for name, table in settings.items()}
    twins = [scene for listing in listings.values() for scene in listing.scenes]
    for table in settings.values():
        if table.angles_from:
            level_1 = table.model_copy(update={"source": table.angles_from, "level": "l1"})
            twins += list_source(level_1, search).scenes
    archives = {}
    for name, table in settings.items():
        listing = listings[name]
        scenes, recipe, level = select_scenes(listing, table, twins)
        archives[name] = Archive(
            table.label,
            tuple(scenes),
            recipe,
            level,
            tuple(listing.skipper.skipped),
            searched=listing.searched,
            dates_per_chunk=listing.dates_per_chunk,
        )
    return {
        name: _borrowing(archive, archives[lender])
        if (lender := settings[name].mask_from)
        else archive
        for name, archive in archives.items()
    }


def _borrowing(archive: Archive, lender: Archive) -> Archive:
    dates = {scene.date for scene in lender.scenes}
    if scenes := tuple(scene for scene in archive.scenes if scene.date in dates):
        return replace(archive, scenes=scenes, lender=lender)
    raise CanopyscaleError(
        f"{archive.source} shares no date with {lender.source}, whose mask it should borrow. "
        "Check `mask_from`."
    )
