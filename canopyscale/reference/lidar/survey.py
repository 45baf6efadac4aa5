"""A survey: point clouds known by their headers, and grouped into transects."""

import datetime
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.files import File, redact
from canopyscale.core.grid import LON_LAT
from canopyscale.core.tasks import parallel_map
from canopyscale.core.tiles import reproject_shape
from canopyscale.reference.lidar.clouds import Cloud, read_header
from canopyscale.reference.lidar.crs import parse_crs

LIDAR_SUFFIXES = (".las", ".laz")

_TRANSECT_GAP = 100  # metres between files that still belong to one transect
_HEADERS_PER_TASK = 64
_WIDEST_FILE_DEGREES = 10


@dataclass(frozen=True)
class Survey:
    """Point clouds, each with its bounding box in longitude and latitude and its transect."""

    clouds: tuple[Cloud, ...]
    outlines: tuple[shapely.Geometry, ...]
    transects: tuple[str, ...]

    @cached_property
    def footprint(self) -> shapely.Geometry:
        """The union of the files' bounding boxes, in longitude and latitude."""
        return shapely.union_all(self.outlines)

    @property
    def period(self) -> tuple[datetime.date, datetime.date] | None:
        """The first and the last day of flight, when the points carry absolute GPS times."""
        days = [cloud.flown for cloud in self.clouds if cloud.flown]
        return (min(days), max(days)) if days else None

    @property
    def point_count(self) -> int:
        return sum(cloud.point_count for cloud in self.clouds)


def open_survey(files: Sequence[File], crs: object = None, pattern: str | None = None) -> Survey:
    """Read and check the headers of LAS, LAZ or COPC files.

    Parameters
    ----------
    crs
        The CRS of all the files, in place of what they declare.
    pattern
        A regular expression that finds the transect in each file's name: its first group, or
        else the whole match. By default files that touch form a transect, named after the first.
    """
    given = None if crs is None else parse_crs(crs).to_wkt()
    starts = range(0, len(files), _HEADERS_PER_TASK)
    batches = parallel_map(_read_headers, [files[i : i + _HEADERS_PER_TASK] for i in starts], given)
    described = [each for batch in batches for each in batch]
    if not described:
        names = ", ".join(file.name for file in files[:3])
        raise CanopyscaleError(f"The point clouds ({names}) hold no points. Check the files.")
    clouds, outlines = zip(*described, strict=True)
    if pattern is None:
        transects = _name_by_first_file(clouds, contiguous(outlines, _TRANSECT_GAP))
    else:
        transects = tuple(_match(pattern, cloud.file.name) for cloud in clouds)
    return Survey(clouds, outlines, transects)


def contiguous(outlines: Sequence[shapely.Geometry], gap: float) -> np.ndarray:
    """A label for each outline, shared by those that chain up with gaps under `gap` metres."""
    shapes = np.array(outlines)
    pairs = shapely.STRtree(shapes).query(shapes, "dwithin", degrees_spanning(gap, shapes))
    links = coo_array((np.ones(pairs.shape[1], dtype=bool), tuple(pairs)), (len(shapes),) * 2)
    return connected_components(links, directed=False)[1]


def degrees_spanning(metres: float, outlines: np.ndarray) -> np.ndarray:
    """The degrees that span at least `metres` in any direction, at each outline."""
    return metres / 110_000 / np.cos(np.radians(shapely.bounds(outlines)[:, 1]))


def _read_headers(files: Sequence[File], crs: str | None) -> list[tuple[Cloud, shapely.Geometry]]:
    clouds = (read_header(file, crs) for file in files)
    return [(cloud, _outline(cloud)) for cloud in clouds if cloud]


def _outline(cloud: Cloud) -> shapely.Geometry:
    box = shapely.MultiPoint(np.reshape(cloud.bounds, (2, 2))).envelope
    outline = reproject_shape(box, cloud.reference.crs, LON_LAT).simplify(1e-5).convex_hull
    west, south, east, north = outline.bounds
    if not max(east - west, north - south) < _WIDEST_FILE_DEGREES:
        raise CanopyscaleError(
            f"{redact(cloud.file.url)} has the bounds {cloud.bounds}, which span more than "
            f"{_WIDEST_FILE_DEGREES} degrees. Remove its stray points, or split it."
        )
    return outline


def _name_by_first_file(clouds: Sequence[Cloud], labels: np.ndarray) -> tuple[str, ...]:
    names: dict[int, str] = {}
    taken = set()
    for cloud, label in zip(clouds, labels, strict=True):
        if label not in names:
            stem = re.sub(r"(?i)(\.copc)?\.la[sz]$", "", cloud.file.name)
            names[label] = f"{stem} ({len(names) + 1})" if stem in taken else stem
            taken.add(stem)
    return tuple(names[label] for label in labels)


def _match(pattern: str, name: str) -> str:
    try:
        found = re.search(pattern, name)
    except re.error as error:
        raise CanopyscaleError(f"{pattern!r} is no regular expression: {error}.") from error
    if not found:
        raise CanopyscaleError(
            f"The transect pattern {pattern!r} matches nothing in {name}. Change the pattern, or "
            "remove it to group the files that touch."
        )
    return (found[1] if found.re.groups else None) or found[0]
