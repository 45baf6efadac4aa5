"""The kinds of reference data, told apart by their files' suffixes."""

import datetime
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

import pandas as pd
import shapely

from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.files import File, find_files, redact, with_sidecars
from canopyscale.core.fingerprint import fingerprint
from canopyscale.core.folder import Folder
from canopyscale.core.grid import LON_LAT
from canopyscale.core.settings import RASTER_SUFFIXES, names_raster
from canopyscale.core.tables import TABLE_SUFFIXES
from canopyscale.core.tiles import Tile, outline, reproject_shape
from canopyscale.core.units import Unit
from canopyscale.core.warp import values_at
from canopyscale.reference.cells import Cells, at_owned_cells, covered_cells
from canopyscale.reference.gedi import GEDI_SUFFIXES, read_gedi
from canopyscale.reference.lidar.heights import heights_on_grids
from canopyscale.reference.lidar.stage import LIDAR_TABLE, survey_unit
from canopyscale.reference.lidar.survey import LIDAR_SUFFIXES, Survey, open_survey
from canopyscale.reference.placement import place_plots
from canopyscale.reference.plots import diagnose_misplaced, read_plots
from canopyscale.reference.raster import Sheet, open_sheet, raster_cells
from canopyscale.reference.settings import ReferenceSettings

if TYPE_CHECKING:
    from geopandas import GeoDataFrame

Period = tuple[datetime.date, datetime.date]


@dataclass(frozen=True)
class Source(ABC):
    """Reference files of one kind. `fold` is the column of plots that holds given folds."""

    files: tuple[File, ...]
    settings: ReferenceSettings
    fold: str | None = None

    kind: ClassVar[str]
    suffixes: ClassVar[tuple[str, ...]]
    own_keys: ClassVar[tuple[str, ...]]
    follows_imagery: ClassVar[bool] = False  # whether only the imagery's period is read

    @property
    def identity(self) -> str:
        """The fingerprint of the settings and of every file that is read."""
        group = self.settings.group
        ids = find_files(group) if group and names_raster(group) else None
        return fingerprint(with_sidecars(self.files), self.settings, self.fold, ids)

    @property
    def label(self) -> str:
        more = f" and {len(self.files) - 1:,} more" if len(self.files) > 1 else ""
        return redact(self.files[0].url) + more

    @property
    def footprint(self) -> shapely.Geometry | None:
        """Where it is, in degrees, if that is known without reading much."""
        return None

    @property
    def period(self) -> Period | None:
        return None

    @property
    def plot_area(self) -> float | None:
        return None

    def units(self, output: Folder, tiles: Sequence[Tile]) -> list[Unit]:
        """The long work that must be stored before `cells` is called with `output`."""
        return []

    def cells(
        self, tiles: Sequence[Tile], output: Folder | None = None, when: Period | None = None
    ) -> Cells:
        """The reference on the tiles' cells. `when` is the imagery's period."""
        cells = self._place(tiles, output, when)
        if cells is None:
            raise CanopyscaleError(self._explain_miss(ground_of(tiles)))
        if "group" not in cells.table:
            cells.table = cells.table.assign(group=None)
        if (raster := self.settings.group) and names_raster(raster):
            ids = values_at(raster, cells.table["lon"], cells.table["lat"], LON_LAT)
            groups = pd.Series(ids, cells.table.index).map("{:.15g}".format, na_action="ignore")
            cells.table = cells.table.assign(group=groups)
            cells.keep(groups.notna(), "in no group")
        cells.table = cells.table.astype({"group": "string"})
        cells.period = cells.period or self.period
        cells.require_some()
        return cells

    def tiles_under(self, tiles: Sequence[Tile]) -> list[Tile]:
        """The tiles that may hold reference data. Having none is an error."""
        if self.footprint is None:
            return list(tiles)
        shapely.prepare(self.footprint)
        if under := [tile for tile in tiles if self.footprint.intersects(ground_of([tile]))]:
            return under
        raise CanopyscaleError(self._explain_miss(ground_of(tiles)))

    @abstractmethod
    def _place(
        self, tiles: Sequence[Tile], output: Folder | None, when: Period | None
    ) -> Cells | None: ...

    def _explain_miss(self, ground: shapely.Geometry) -> str:
        where = "" if self.footprint is None else f"The reference spans {_span(self.footprint)}. "
        return (
            f"The reference {self.label} has no data that overlap the imagery. {where}The imagery "
            f"spans {_span(ground)}. Check that both are of one place, their CRS, and [area]."
        )


class Rasters(Source):
    kind, suffixes, own_keys = "raster", RASTER_SUFFIXES, ("band",)

    @cached_property
    def sheets(self) -> list[Sheet]:
        group = self.settings.group
        if group not in (None, "file", "transect") and not names_raster(group):
            raise CanopyscaleError(
                f'reference.group = {group!r} means nothing for a raster. Use "transect", "file" '
                "or a raster of ids."
            )
        return [open_sheet(file, self.settings.target, self.settings.band) for file in self.files]

    @cached_property
    def footprint(self) -> shapely.Geometry:
        return shapely.union_all([sheet.outline for sheet in self.sheets])

    def _place(self, tiles: Sequence[Tile], *_: object) -> Cells | None:
        by_file = self.settings.group == "file"
        return raster_cells(self.sheets, tiles, self.settings.min_coverage, by_file=by_file)


class Lidar(Source):
    kind, suffixes, own_keys = "lidar", LIDAR_SUFFIXES, ("ground", "percentile", "crs")

    @cached_property
    def survey(self) -> Survey:
        group = self.settings.group
        pattern = None if group == "transect" or names_raster(group) else group
        return open_survey(self.files, self.settings.crs, ".*" if group == "file" else pattern)

    @property
    def footprint(self) -> shapely.Geometry:
        return self.survey.footprint

    @property
    def period(self) -> Period | None:
        return self.survey.period

    def units(self, output: Folder, tiles: Sequence[Tile]) -> list[Unit]:
        return [survey_unit(output, *self._request(tiles))]

    def _place(self, tiles: Sequence[Tile], output: Folder | None, *_: object) -> Cells | None:
        table = (
            output.read_table(LIDAR_TABLE) if output else heights_on_grids(*self._request(tiles))
        )
        (target,) = self.settings.target
        by_tile = dict(
            list(table.drop(columns="count").rename(columns={"height": target}).groupby("tile"))
        )
        pieces = [
            at_owned_cells(tile, by_tile[tile.name]) for tile in tiles if tile.name in by_tile
        ]
        if not any(map(len, pieces)):
            return None
        cells = covered_cells(pieces, self.settings.min_coverage)
        cells.keep(cells.table[target].notna(), "partly without returns, as over water")
        return cells

    def _request(self, tiles: Sequence[Tile]) -> tuple[Survey, dict, str, float]:
        grids = {tile.name: tile.grid for tile in tiles}
        return self.survey, grids, self.settings.ground, self.settings.percentile


class Gedi(Source):
    kind, suffixes, own_keys = "GEDI", GEDI_SUFFIXES, ("gedi",)
    follows_imagery = True

    def _place(self, tiles: Sequence[Tile], output: object, when: Period | None) -> Cells | None:
        shots = read_gedi(self.files, self.settings.gedi, when, ground_of(tiles))
        shots = shots.rename(columns={"height": self.settings.target[0]})
        return place_plots(shots, tiles, names_records=False)


class Plots(Source):
    kind, suffixes = "plots", TABLE_SUFFIXES
    own_keys = ("x", "y", "crs", "sheet", "plot_area", "predictors", "inventory")

    @cached_property
    def plots(self) -> "GeoDataFrame":
        """The targets and predictors, with `group` and `fold` where those are columns."""
        settings = self.settings
        roles = {"group": settings.group, "fold": self.fold}
        columns = {role: name for role, name in roles.items() if name and not names_raster(name)}
        plots = read_plots(
            self.files,
            settings.target,
            keep=list(columns.values()),
            numeric=settings.predictors,
            located=not settings.predictors,
            inventory=settings.inventory,
            **{key: getattr(settings, key) for key in ("x", "y", "crs", "sheet")},
        )
        plots = plots.assign(**{role: plots[name] for role, name in columns.items()})
        return plots[[*settings.target, *settings.predictors, *columns, "geometry"]]

    @cached_property
    def footprint(self) -> shapely.Geometry:
        anchors = self.plots.representative_point().to_crs(LON_LAT).get_coordinates()
        return shapely.multipoints(anchors[anchors.abs().max(axis=1) <= 180].to_numpy())

    @property
    def period(self) -> Period | None:
        return self.plots.attrs["period"]

    @property
    def plot_area(self) -> float | None:
        return self.settings.plot_area or self.plots.attrs["plot_area"]

    def _place(self, tiles: Sequence[Tile], *_: object) -> Cells | None:
        return place_plots(self.plots, tiles)

    def _explain_miss(self, ground: shapely.Geometry) -> str:
        return f"{self.label}: {diagnose_misplaced(self.plots, ground)}"


# In a folder that holds several kinds, the first of these wins: lidar comes with indexes and
# previews, and rasters with tables.
_KINDS: tuple[type[Source], ...] = (Lidar, Gedi, Rasters, Plots)


def open_reference(settings: ReferenceSettings, fold: str | None = None) -> Source:
    """List the reference's files, and refuse settings that their kind would ignore."""
    files = find_files(settings.source, tuple(end for kind in _KINDS for end in kind.suffixes))
    for kind in _KINDS:
        if own := tuple(file for file in files if file.name.lower().endswith(kind.suffixes)):
            break
    else:
        kind, own = Rasters, tuple(files)  # GDAL reads more formats than have a usual suffix
    source = kind(own, settings, fold)
    others = {key for other in _KINDS for key in other.own_keys}.difference(kind.own_keys)
    for key in sorted(others & settings.model_fields_set):
        raise CanopyscaleError(
            f"reference.{key} does not apply to {kind.kind} data such as {source.label}. Remove it."
        )
    if kind in (Lidar, Gedi) and len(settings.target) > 1:
        raise CanopyscaleError(f"reference.target lists several, but {kind.kind} gives one height.")
    if fold and kind is not Plots:
        raise CanopyscaleError(
            f"validation.folds = {fold!r} names a column, but {source.label} is no table. Give a "
            "raster of fold ids, or a number of folds."
        )
    return source


def ground_of(tiles: Sequence[Tile]) -> shapely.Geometry:
    """The ground that the tiles cover within the study's area, in degrees."""
    shapes = [outline(tile.grid, LON_LAT) for tile in tiles]
    return shapely.union_all(
        [
            shape & shapely.make_valid(reproject_shape(tile.area, tile.grid.crs, LON_LAT))
            if tile.area is not None
            else shape
            for tile, shape in zip(tiles, shapes, strict=True)
        ]
    )


def _span(shape: shapely.Geometry) -> str:
    west, south, east, north = shape.bounds
    return f"longitudes {west:.4f} to {east:.4f} and latitudes {south:.4f} to {north:.4f}"
