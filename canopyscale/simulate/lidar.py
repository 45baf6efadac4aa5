"""Simulated airborne lidar, written as real LAS or LAZ files."""

import datetime
import os
from collections.abc import Callable
from pathlib import Path

import laspy
import numpy as np
import pyproj

from canopyscale.reference.lidar.clouds import GPS_EPOCH

Field = Callable[[np.ndarray, np.ndarray], np.ndarray]

_PULSES_PER_WRITE = 500_000
_RANGE_NOISE = 0.04  # metres
_CROWN_DEPTH = 0.35  # of the canopy's height
_SECOND_RETURNS = 0.35  # of the pulses that the canopy stops


def write_transect(
    path: str | os.PathLike[str],
    bounds: tuple[float, float, float, float],
    crs: object,
    canopy: Field,
    terrain: Field,
    density: float,
    seed: int,
    classified: bool = True,
    *,
    ground_share: float = 0.15,
    flown: datetime.date = datetime.date(2018, 7, 1),
) -> None:
    """Scan a rectangle of forest, line by line.

    Parameters
    ----------
    bounds
        Left, bottom, right and top in `crs`, which is in metres.
    canopy, terrain
        Functions of x and y. Where `canopy` is even, it is the first returns' 95th percentile.
    density
        Pulses per square metre. About a third of them return twice.
    classified
        Whether ground returns get class 2.
    ground_share
        The share of pulses that reach the ground. The others end in the crowns or the understorey.
    """
    left, bottom, right, top = bounds
    header = laspy.LasHeader(point_format=1, version="1.2")
    header.scales, header.offsets = np.full(3, 0.01), np.array([left, bottom, 0.0])
    header.global_encoding.gps_time_type = laspy.header.GpsTimeType.STANDARD
    header.creation_date = flown
    header.add_crs(pyproj.CRS.from_user_input(crs))
    noon = (datetime.datetime.combine(flown, datetime.time(12)) - GPS_EPOCH).total_seconds()

    random = np.random.default_rng(seed)
    pulses = round(density * (right - left) * (top - bottom))
    lines = max(1, round((top - bottom) * np.sqrt(density)))
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with laspy.open(os.fspath(path), "w", header=header) as writer:
        for start in range(0, pulses, _PULSES_PER_WRITE):
            pulse = np.arange(start, min(start + _PULSES_PER_WRITE, pulses))
            line, along = np.divmod((pulse + random.random(len(pulse))) * lines / pulses, 1)
            # Stopping a centimetre short keeps rounded points inside the bounds.
            x = left + along * (right - left - 0.01)
            y = bottom + (line + random.random(len(pulse))) / lines * (top - bottom - 0.01)
            source, number, total, height = _returns(canopy(x, y) + 0 * x, ground_share, random)
            points = laspy.ScaleAwarePointRecord.zeros(len(source), header=header)
            points.x, points.y = x[source], y[source]
            noise = random.normal(0, _RANGE_NOISE, len(source))
            points.z = terrain(x[source], y[source]) + height + noise
            points.return_number, points.number_of_returns = number, total
            points.classification = np.where(classified & (height == 0), 2, 1)
            points.gps_time = noon + pulse[source] * 1e-5
            writer.write_points(points)


def _returns(
    canopy: np.ndarray, ground_share: float, random: np.random.Generator
) -> tuple[np.ndarray, ...]:
    """For each return: its pulse, its number, the pulse's number of returns, and its height."""
    count = len(canopy)
    reaches_ground = random.random(count) < ground_share
    open_share = ground_share / 4
    through_gap = reaches_ground & (random.random(count) < open_share / max(ground_share, 1e-9))
    # Depths are uniform, and offset so that 5% of all first returns lie above `canopy`.
    depth = _CROWN_DEPTH * (random.random(count) - 0.05 / (1 - open_share))
    first = np.where(through_gap, 0, np.maximum(canopy, 0) * (1 - depth))
    second = np.where(reaches_ground, 0, first * random.uniform(0.02, 0.9, count))
    totals = 1 + ((first > 0) & (reaches_ground | (random.random(count) < _SECOND_RETURNS)))
    source = np.repeat(np.arange(count), totals)
    is_second = np.diff(source, prepend=-1) == 0
    return source, 1 + is_second, totals[source], np.where(is_second, second[source], first[source])
