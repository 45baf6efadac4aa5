"""Dividing a survey into jobs, and doing one.

A job measures a rectangle of blocks and decodes, once, each file that reaches it. Decoding is most
of the work, and a file on the border of two jobs is decoded by both, so a survey is cut only where
that is cheap.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import shapely
from odc.geo.geobox import GeoBox

from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.grid import LON_LAT
from canopyscale.core.tiles import outline, reproject_shape
from canopyscale.reference.lidar.blocks import SPAN, Block, BlockSorter, Region, blocks_reached
from canopyscale.reference.lidar.cells import MEASUREMENT, cells_of, measure
from canopyscale.reference.lidar.clouds import BOUNDS_SLACK, Cloud, read_points
from canopyscale.reference.lidar.crs import Georeference
from canopyscale.reference.lidar.footprint import flown
from canopyscale.reference.lidar.patch import Patch
from canopyscale.reference.lidar.survey import Survey, contiguous, degrees_spanning
from canopyscale.reference.lidar.terrain import NoProvidedGround, terrain_of

_REACH = 1.5 * SPAN  # files further apart than a block's diagonal never share one
_SMALL_JOB, _LARGE_JOB = 2_000_000, 1_000_000_000  # points: never cut, and cut at any price
_DECODED_TWICE = 0.1  # the share of points that cuts in between may cost


@dataclass(frozen=True)
class Job:
    """A region of blocks in the CRS `frame`, the clouds that reach it and the grids to fill.

    For each cloud, `reaches` holds the region that it reaches and `transects` its transect.
    """

    frame: Georeference
    region: Region
    clouds: tuple[Cloud, ...]
    reaches: np.ndarray
    transects: tuple[str, ...]
    grids: Mapping[str, GeoBox]


def plan_jobs(survey: Survey, grids: Mapping[str, GeoBox]) -> list[Job]:
    """The jobs that measure all cells of the grids, largest first."""
    names, outlines = list(grids), np.array(survey.outlines)
    index = shapely.STRtree([outline(grid, LON_LAT) for grid in grids.values()])
    cloud_of, grid_of = index.query(outlines, "dwithin", degrees_spanning(_REACH, outlines))
    needed = np.unique(cloud_of)
    if not len(needed):
        return []
    jobs = []
    for _, group in pd.Series(needed).groupby(contiguous(outlines[needed], _REACH)):
        members = group.to_numpy()
        clouds = [survey.clouds[i] for i in members]
        frame = common_frame(clouds)
        bounds = np.array([bounds_in(frame, cloud) for cloud in clouds])
        reaches = blocks_reached(bounds + 2 * BOUNDS_SLACK * np.array([-1, -1, 1, 1]))
        sizes = np.array([cloud.point_count for cloud in clouds])
        whole = np.concatenate([reaches[:, :2].min(axis=0), reaches[:, 2:].max(axis=0)])
        for region, reaching in _divide(whole, np.arange(len(clouds)), reaches, sizes):
            chosen = reaching[_sweep_order(reaches[reaching])]
            near = np.unique(grid_of[np.isin(cloud_of, members[chosen])])
            jobs.append(
                Job(
                    frame,
                    tuple(region.tolist()),
                    tuple(clouds[i] for i in chosen),
                    reaches[chosen],
                    tuple(survey.transects[i] for i in members[chosen]),
                    {names[i]: grids[names[i]] for i in near},
                )
            )
    return sorted(jobs, key=lambda job: -sum(cloud.point_count for cloud in job.clouds))


def common_frame(clouds: list[Cloud]) -> Georeference:
    """The CRS that holds the most points or, when that is in degrees, the UTM zone there."""
    points: Counter[Georeference] = Counter()
    for cloud in clouds:
        points[cloud.reference] += cloud.point_count
    frame = points.most_common(1)[0][0]
    if frame.xy_unit:
        return frame
    lon, lat, *_ = next(cloud.bounds for cloud in clouds if cloud.reference == frame)
    return Georeference(f"EPSG:{(32601 if lat >= 0 else 32701) + int(lon + 180) // 6 % 60}", 1, 1)


def bounds_in(frame: Georeference, cloud: Cloud) -> np.ndarray:
    """A cloud's bounds in metres along the axes of `frame`."""
    box = reproject_shape(shapely.box(*cloud.bounds), cloud.reference.crs, frame.crs)
    return np.array(box.bounds) * frame.xy_unit


def _divide(
    region: np.ndarray,
    members: np.ndarray,
    reaches: np.ndarray,
    sizes: np.ndarray,
    allowance: float = _DECODED_TWICE,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Halve a region for as long as it pays. Yields each piece and the clouds that reach it."""
    total = sizes[members].sum()
    options = []
    for axis in (0, 1):
        cuts = np.arange(region[axis] + 1, region[axis + 2] + 1)
        before = _sum_below(reaches[members, axis], sizes[members], cuts)
        after = total - _sum_below(reaches[members, axis + 2], sizes[members], cuts)
        larger, price = np.maximum(before, after) / total, (before + after) / total - 1
        pays = (larger <= 0.8) & ((price <= allowance) | (total > _LARGE_JOB))
        options += [(larger[i] + price[i], axis, cuts[i], price[i]) for i in np.flatnonzero(pays)]
    if total <= _SMALL_JOB or not options:
        yield region, members
        return
    _, axis, cut, price = min(options)
    low, high = region.copy(), region.copy()
    low[axis + 2], high[axis] = cut - 1, cut
    left = max(allowance - price, 0)
    yield from _divide(low, members[reaches[members, axis] < cut], reaches, sizes, left)
    yield from _divide(high, members[reaches[members, axis + 2] >= cut], reaches, sizes, left)


def _sum_below(places: np.ndarray, sizes: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    order = np.argsort(places)
    return np.concatenate([[0], sizes[order].cumsum()])[np.searchsorted(places[order], cuts)]


def _sweep_order(reaches: np.ndarray) -> np.ndarray:
    """Along the longer side, which keeps the fewest blocks waiting for their last file."""
    along = int(np.ptp(reaches[:, 1]) > np.ptp(reaches[:, 0]))
    return np.lexsort((reaches[:, 1 - along], reaches[:, along]))


def run_job(job: Job, ground: str, percentile: float) -> pd.DataFrame:
    """A row per touched cell: the fields of `MEASUREMENT`, with `transect` and `tile` named."""
    found = {name: [np.empty(0, MEASUREMENT)] for name in job.grids}
    transect_numbers, transects = pd.factorize(pd.Series(job.transects), sort=True)
    sorter = BlockSorter(job.region)
    with sorter:
        for number, cloud in enumerate(job.clouds):
            for x, y, z, roles in read_points(cloud, job.frame):
                sorter.add(x, y, z, roles, transect_numbers[number])
            for block in sorter.take_complete(awaited=job.reaches[number + 1 :]):
                for name, measurements in _measure_block(block, job, ground, percentile):
                    found[name].append(measurements)
    tables = [pd.DataFrame(np.concatenate(found[name])).assign(tile=name) for name in found]
    table = pd.concat(tables, ignore_index=True)
    return table.assign(transect=table["transect"].map(pd.Series(transects)))


def _measure_block(
    block: Block, job: Job, ground: str, percentile: float
) -> Iterator[tuple[str, np.ndarray]]:
    wanted = {name: cells_of(block, job.frame, grid) for name, grid in job.grids.items()}
    if not any(wanted.values()):
        return
    patch = Patch(block)
    try:
        terrain = terrain_of(patch, ground)
    except NoProvidedGround:
        here = np.flatnonzero(block.is_in(job.reaches))
        names = ", ".join(job.clouds[number].file.name for number in here[:9])
        raise CanopyscaleError(
            f'ground = "provided", but all or part of {names} has no ground points (class 2). '
            'Use ground = "auto", which finds the ground where it is missing.'
        ) from None
    footprint = flown(patch.counts > 0)
    for name, cells in wanted.items():
        if cells:
            yield name, measure(cells, block, patch, terrain, footprint, percentile)
