"""Canopy heights from GEDI Level 2A granules, versions 1 to 3.

A granule holds millions of shots, of which a study needs few. Each beam is narrowed down by place
first, and every further dataset is read only for the stretches of track that still have shots.
"""

import os
import posixpath
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import date
from typing import TYPE_CHECKING, Annotated

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from pydantic import Field

from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.files import File, Source, filesystem, find_files, redact
from canopyscale.core.grid import LON_LAT
from canopyscale.core.settings import Section
from canopyscale.core.tasks import parallel_map

if TYPE_CHECKING:
    import h5py

GEDI_SUFFIXES = (".h5", ".hdf5")
Period = tuple[date, date]

_EPOCH = np.datetime64("2018-01-01", "s")
_POWER_BEAMS = ("BEAM0101", "BEAM0110", "BEAM1000", "BEAM1011")
_MAX_METRES_FROM_DEM = 150  # further than this, the "ground" is a cloud
_NO_DEM = -9999  # fill values are this or lower
_SHOTS_WORTH_SKIPPING = 10_000


class GediSettings(Section):
    """The [reference.gedi] table. Shots with bad quality or degraded pointing are never used.

    Attributes
    ----------
    rh
        The relative height: the percentage of the returned energy that lies below it.
    min_sensitivity
        The densest canopy cover through which a shot must be able to find the ground.
    power_beams_only, night_only
        Stricter choices that are usual in dense forest.
    start, end
        The dates of the shots to use, when they are not to be the imagery's.
    """

    rh: Annotated[int, Field(ge=0, le=100)] = 98
    min_sensitivity: Annotated[float, Field(ge=0, le=1)] = 0.95
    power_beams_only: bool = False
    night_only: bool = False
    start: date | None = None
    end: date | None = None


def read_gedi(
    files: Source | Sequence[File],
    settings: GediSettings | None = None,
    period: Period | None = None,
    within: shapely.Geometry | None = None,
) -> gpd.GeoDataFrame:
    """The usable shots of L2A granules, one task for each granule.

    Parameters
    ----------
    period
        The first and last day (UTC) to use, unless the settings give their own.
    within
        The area of interest, in longitude and latitude.

    Returns
    -------
    GeoDataFrame
        height (m), group (the orbit), shot_number (uint64) and date, by shot number. `attrs` holds
        "period" and "dropped": the shots in the area that were left out, by reason.
    """
    settings = settings or GediSettings()
    first, last = period or (date.min, date.max)
    period = (settings.start or first, settings.end or last)
    urls = [
        file.url
        for item in ([files] if isinstance(files, str | os.PathLike) else files)
        for file in ([item] if isinstance(item, File) else find_files(item, GEDI_SUFFIXES))
    ]
    granules = parallel_map(_read_granule, urls, settings, period, within)
    dropped = sum((counts for _, counts in granules), Counter[str]())
    beams = [beam for tables, _ in granules for beam in tables]
    if not beams:
        raise CanopyscaleError(_why_none(dropped, period))

    table = pd.concat(beams).sort_values("shot_number", kind="stable")
    table = table.drop_duplicates("shot_number").reset_index(drop=True)  # subsets may overlap
    places = gpd.points_from_xy(table.pop("lon"), table.pop("lat"), crs=LON_LAT)
    shots = gpd.GeoDataFrame(table, geometry=places)
    days = shots["date"].min().date(), shots["date"].max().date()
    shots.attrs = {"dropped": dict(dropped), "period": days}
    return shots


def _why_none(dropped: Counter[str], period: Period) -> str:
    if not dropped:
        return "No GEDI shot lies in the study's area. Check that the granules cross it."
    reasons = ", ".join(f"{count} {reason}" for reason, count in dropped.most_common())
    return (
        f"No GEDI shot in the study's area is usable from {period[0]} to {period[1]}: {reasons}. "
        "Add granules, or change `start`, `end` or `min_sensitivity` in [reference.gedi]."
    )


def _read_granule(
    url: str, settings: GediSettings, period: Period, within: shapely.Geometry | None
) -> tuple[list[pd.DataFrame], Counter[str]]:
    import h5py

    name = posixpath.basename(redact(url))
    fs, path = filesystem(url)
    tables, dropped = [], Counter[str]()
    try:
        with fs.open(path, "rb") as stream, h5py.File(stream) as granule:
            # A subsetter leaves out, or leaves empty, the beams that miss its area.
            beams = [granule[key] for key in granule if key.startswith("BEAM")]
            beams = [beam for beam in beams if "shot_number" in beam]
            if not beams or not all("rh" in beam for beam in beams):
                raise CanopyscaleError(
                    f"{name} has no beams with `rh` and `shot_number`. Use the GEDI02_A product, "
                    "and keep these datasets when subsetting it."
                )
            for beam in beams:
                shots = _Shots(beam, within)
                for reason, passes in _tests(shots, settings, period):
                    dropped[reason] += int(np.sum(~passes))
                    shots.rows = shots.rows[passes]
                if len(shots.rows):
                    tables.append(_table(shots, settings.rh))
    except KeyError as error:
        raise CanopyscaleError(
            f"{name} lacks a dataset that is needed: {error}. Keep it when subsetting."
        ) from error
    except OSError as error:
        raise CanopyscaleError(
            f"Cannot read {name} as HDF5: {error}. Download it again."
        ) from error
    return tables, dropped


class _Shots:
    """The rows of a beam that are still wanted. Indexing reads a dataset for those rows alone."""

    def __init__(self, beam: "h5py.Group", within: shapely.Geometry | None) -> None:
        self.beam = beam
        lat = beam["lat_lowestmode"][:]
        _, south, _, north = (-180, -90, 180, 90) if within is None else within.bounds
        self.rows = np.flatnonzero((lat >= south) & (lat <= north))
        if within is not None:
            inside = shapely.contains_xy(within, self["lon_lowestmode"], lat[self.rows])
            self.rows = self.rows[inside]

    def __getitem__(self, name: str) -> np.ndarray:
        return self.read(name)

    def read(self, name: str, *column: int) -> np.ndarray:
        dataset = self.beam[name]
        if not len(self.rows):
            return np.empty(0, dataset.dtype)
        # HDF5 reads a slice far faster than a list of rows.
        gaps = np.flatnonzero(np.diff(self.rows) > _SHOTS_WORTH_SKIPPING) + 1
        return np.concatenate(
            [
                dataset[slice(run[0], run[-1] + 1), *column][run - run[0]]
                for run in np.split(self.rows, gaps)
            ]
        )


def _tests(
    shots: _Shots, settings: GediSettings, period: Period
) -> Iterator[tuple[str, np.ndarray]]:
    """Each reason for dropping shots, and which of those left so far pass."""
    beam = shots.beam
    days = _days(shots)
    first, last = (np.datetime64(day, "D") for day in period)
    yield "outside the period", (days >= first) & (days <= last)
    if settings.power_beams_only:
        yield "from coverage beams", np.full(len(shots.rows), beam.name[1:] in _POWER_BEAMS)
    if settings.night_only:
        yield "by day", shots["solar_elevation"] < 0
    quality = "l2a_quality_flag_rel3" if "l2a_quality_flag_rel3" in beam else "quality_flag"
    yield "of poor quality", shots[quality] == 1
    yield "with degraded pointing", shots["degrade_flag"] == 0
    sensitivity = shots["sensitivity"]
    yield "of low sensitivity", (sensitivity >= settings.min_sensitivity) & (sensitivity <= 1)
    if "surface_flag" in beam:
        yield "off the surface", shots["surface_flag"] == 1
    if "digital_elevation_model" in beam and "elev_lowestmode" in beam:
        terrain = shots["digital_elevation_model"]
        is_far = np.abs(shots["elev_lowestmode"] - terrain) > _MAX_METRES_FROM_DEM
        yield "off the surface", ~(is_far & (terrain > _NO_DEM))


def _days(shots: _Shots) -> np.ndarray:
    return (_EPOCH + shots["delta_time"].astype("timedelta64[s]")).astype("datetime64[D]")


def _table(shots: _Shots, rh: int) -> pd.DataFrame:
    numbers = shots["shot_number"].astype(np.uint64)
    return pd.DataFrame(
        {
            "height": shots.read("rh", rh).astype(np.float32),
            # Thirteen digits follow the orbit's in a shot number.
            "group": np.char.mod("O%05d", numbers // np.uint64(10**13)),
            "shot_number": numbers,
            "date": _days(shots),
            "lon": shots["lon_lowestmode"],
            "lat": shots["lat_lowestmode"],
        }
    )
