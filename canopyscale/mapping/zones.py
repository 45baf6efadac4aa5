"""Means and totals by zone: zones.csv."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import shapely

from canopyscale.core.errors import CanopyscaleError, suggest
from canopyscale.core.files import redact
from canopyscale.core.fingerprint import fingerprint
from canopyscale.core.folder import Folder
from canopyscale.core.grid import centres_at, windows
from canopyscale.core.overlap import covered_shares, edges_of
from canopyscale.core.polygons import files_of, read_polygons
from canopyscale.core.seeds import derive_seed
from canopyscale.core.tiles import Tile, outline
from canopyscale.core.units import Unit, resumable_map
from canopyscale.mapping.cog import BLOCK
from canopyscale.mapping.layers import PredictedMap, PredictedTile
from canopyscale.mapping.polygons import Polygons, cells_under, metres_per_unit
from canopyscale.mapping.settings import MapSettings
from canopyscale.mapping.tally import Cells, Errors, Tally
from canopyscale.validation.predictor import Predictor

_VERSION = 1
_ZONES_PER_TASK = 1000
_SQUARE_METRES_PER_TASK = 1e10
_FIGURES = (
    *("covered_ha", "mean", "std", "min", "max", "total"),
    *("mean_lower", "mean_upper", "total_lower", "total_upper", "applicable"),
)


def zones_unit(output: Folder, maps: Sequence[PredictedMap], settings: MapSettings) -> Unit:
    """zones.csv, with a row for each map and zone.

    The summary holds the same columns, a row for each map, for the union of all zones.
    """
    location = str(settings.zones)

    def finish(_: list[Any]) -> list[dict[str, Any]]:
        names, zones = read_zones(location, settings.zone_id)
        union = shapely.disjoint_subset_union_all(zones.shapes)
        zones = Polygons([*zones.shapes, union], zones.crs)
        tables = [
            _table(output, each, pd.Series([*names, "all"], dtype=object), zones) for each in maps
        ]
        output.write_csv("zones.csv", pd.concat([table[:-1] for table in tables]))
        overall = pd.concat([table[-1:] for table in tables])
        return overall.astype(object).where(overall.notna(), None).to_dict("records")

    described = [(each.folder, each.selected, each.fingerprints) for each in maps]
    digest = fingerprint(_VERSION, described, files_of(location), settings.zone_id)
    return Unit("zones", digest, ("zones.csv",), finish=finish)


def read_zones(location: str, column: str | None) -> tuple[list[Any], Polygons]:
    """The zones' names and polygons, in the file's order. Polygons of one name are joined."""
    table = read_polygons(location)
    names = _names(table.drop(columns=table.geometry.name), column, location)
    codes, distinct = pd.factorize(names)
    shapes = table.geometry.to_numpy()
    if len(distinct) < len(names):
        members = pd.Series(codes).groupby(codes).indices
        shapes = [shapely.union_all(shapes[members[code]]) for code in range(len(distinct))]
    return distinct.tolist(), Polygons(shapes, table.crs)


def _names(table: pd.DataFrame, column: str | None, location: str) -> pd.Series:
    if column is None:
        labels = (each for _, each in table.items() if each.dtype.kind in "iuOUT")
        distinct = (each for each in labels if each.astype(str).is_unique and each.notna().all())
        return next(distinct, pd.Series(range(1, len(table) + 1)))
    if column not in table:
        raise CanopyscaleError(
            f"map.zone_id: {redact(location)} has no column {column!r}. "
            f"{suggest(column, map(str, table))}"
        )
    if unnamed := table[column].isna().sum():
        raise CanopyscaleError(
            f"map.zone_id: {unnamed} polygon(s) in {redact(location)} have no {column!r}. "
            "Name or remove them."
        )
    return table[column]


def _table(
    output: Folder, predicted: PredictedMap, names: pd.Series, zones: Polygons
) -> pd.DataFrame:
    tiles = predicted.open(output)
    predictor = Predictor.load(predicted.model_url)
    model = predictor.error_model
    errors = Errors(model, predictor.frame, predictor.floor) if model else None
    hectares = _hectares(zones, [each.tile for each in tiles])
    batches = _batches(zones, hectares)
    shapes = [(zones.shapes[batch], zones.crs) for batch in batches]
    rows = [row for found in resumable_map(tally_zones, shapes, tiles, errors) for row in found]
    figures = pd.DataFrame(rows, np.concatenate(batches), _FIGURES, float).sort_index()
    provenance = tiles[0].provenance
    labels = {key: provenance.get(key) for key in ("imagery", "target", "model", "kriging")}
    labels |= {"selected": predicted.selected, "area_ha": hectares}
    return pd.DataFrame({"zone": names, **labels}).join(figures)


def _hectares(zones: Polygons, tiles: Sequence[Tile]) -> np.ndarray:
    """Each zone's whole area, measured as its cells are: in the CRS of the nearest tile."""
    centres = shapely.STRtree([outline(tile.grid, zones.crs).centroid for tile in tiles])
    numbers, nearest = centres.query_nearest(shapely.centroid(zones.shapes), all_matches=False)
    systems = np.array([str(tile.grid.crs) for tile in tiles])[nearest]
    hectares = np.zeros(len(zones.shapes))
    for crs in set(systems):
        here = numbers[systems == crs]
        hectares[here] = shapely.area(zones.projected(zones.shapes[here], crs)) / 1e4
    return hectares


def _batches(zones: Polygons, hectares: np.ndarray) -> list[np.ndarray]:
    """The zones' numbers in groups of like cost, neighbours together so that they share reads."""
    x, y, *_ = np.nan_to_num(shapely.bounds(zones.shapes)).T
    order = np.lexsort((x, y * metres_per_unit(zones.crs) // 30_000))
    areas = np.nan_to_num(hectares[order], posinf=0) * 1e4
    costs = np.cumsum(1 / _ZONES_PER_TASK + areas / _SQUARE_METRES_PER_TASK)
    return np.split(order, np.flatnonzero(np.diff(np.floor(costs))) + 1)


def tally_zones(
    shapes: tuple[np.ndarray, Any], tiles: Sequence[PredictedTile], errors: Errors | None
) -> list[dict[str, Any]]:
    """The figures of some zones, given as their polygons and CRS."""
    zones = Polygons(*shapes)
    tallies = [Tally(errors) for _ in zones.shapes]
    for predicted in tiles:
        for number, cells in _cells_of(zones, predicted):
            tallies[number].add(cells)
    return [tally.figures() for tally in tallies]


def _cells_of(zones: Polygons, predicted: PredictedTile) -> Iterator[tuple[int, Cells]]:
    """Each zone's cells in each block of a tile. A block is read once for all of them."""
    grid, names = predicted.tile.grid, predicted.bands
    numbers, shapes = zones.in_cells(grid)
    if not len(numbers):
        return
    index, bounds, edges = shapely.STRtree(shapes), shapely.bounds(shapes), edges_of(shapes)
    crs, hectares = str(grid.crs), abs(grid.affine.determinant) / 1e4
    for window in windows(grid.shape.yx, BLOCK):
        top, left = window[0].start, window[1].start
        near = index.query(shapely.box(left, top, window[1].stop, window[0].stop))
        if not len(near):
            continue
        values = predicted.read(window)
        mapped = np.isfinite(values[0])
        seed = derive_seed(0, "zones", predicted.tile.name, window)
        lots = np.random.default_rng(seed).standard_exponential(mapped.shape)
        for zone in near:
            under = cells_under(bounds[zone] - (left, top, left, top), mapped.shape)
            corner = top + under[0].start, left + under[1].start
            shares = covered_shares(edges[zone], *corner, *mapped[under].shape)
            inside = mapped[under] & (shares > 0)
            rows, columns = np.nonzero(inside)
            if len(rows):
                bands = {
                    name: band[under][inside] for name, band in zip(names, values, strict=True)
                }
                x, y = centres_at(grid, rows + corner[0], columns + corner[1])
                cells = Cells(bands, shares[inside], lots[under][inside], x, y, crs, hectares)
                yield numbers[zone], cells
