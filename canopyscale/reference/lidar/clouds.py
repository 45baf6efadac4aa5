"""One LAS, LAZ or COPC file: its header, and its points as a stream."""

import datetime
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

import laspy
import lazrs
import numpy as np
from laspy import DecompressionSelection as Layer

from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.files import File, filesystem, redact
from canopyscale.core.grid import transform_points
from canopyscale.reference.lidar.crs import Bounds, Georeference, georeference, require_plausible

# What a point is good for, as bits. A point with none is dropped.
FIRST, LAST, GROUND = 1, 2, 4
# How far, in metres, points may lie outside the bounds that their header states.
BOUNDS_SLACK = 2.0
GPS_EPOCH = datetime.datetime(1980, 1, 6) + datetime.timedelta(seconds=1e9)  # "adjusted" time

_GROUND_CLASSES = (2, 9)  # water too, or lakes would be gaps in the terrain
_NOISE_CLASSES = (7, 18)
# The parallel decoder is the faster one even on one core, because it reads whole chunks. Asked for
# one usual chunk at a time it stays on that core, and leaves parallelism to Dask.
_DECODERS = laspy.LazBackend.LazrsParallel, laspy.LazBackend.Lazrs
_POINTS_PER_READ = 50_000
_METRES_PER_DEGREE = 111_000
_POSITIONS_AND_CLASSES = Layer.base() | Layer.Z | Layer.CLASSIFICATION | Layer.FLAGS


@dataclass(frozen=True)
class Cloud:
    """What a file's header tells. `bounds` are in the file's own CRS and units."""

    file: File
    point_count: int
    bounds: Bounds
    reference: Georeference
    flown: datetime.date | None


def read_header(file: File, crs: str | None) -> Cloud | None:
    """Check a file and describe it; None when it holds no points."""
    with _opened(file, laspy.LazBackend.Lazrs, Layer.base() | Layer.GPS_TIME) as (reader, stream):
        header = reader.header
        if not header.point_count:
            return None
        _require_whole(header, stream, file.size)
        records = [*header.vlrs, *(header.evlrs or ())]
        wkt = next((each.string for each in records if hasattr(each, "string")), "")
        keys = [key for each in records for key in getattr(each, "geo_keys", ())]
        reference = georeference(wkt, tuple((key.id, key.value_offset) for key in keys), crs)
        left, bottom, right, top = map(float, (*header.mins[:2], *header.maxs[:2]))
        bounds = left, bottom, right, top
        require_plausible(reference, bounds)
        return Cloud(file, header.point_count, bounds, reference, _day_flown(reader))


def read_points(cloud: Cloud, frame: Georeference) -> Iterator[tuple[np.ndarray, ...]]:
    """Batches of x, y and z, in metres along the axes of `frame`, and each point's role bits."""
    own = cloud.reference
    with _opened(cloud.file, _DECODERS, _POSITIONS_AND_CLASSES) as (reader, _):
        remaining = cloud.point_count
        for points in reader.chunk_iterator(_POINTS_PER_READ):
            x, y = _scaled(points, 0, 1), _scaled(points, 1, 1)
            _require_within_bounds(cloud, x, y)
            x, y = transform_points(x, y, own.crs, frame.crs)
            if frame.xy_unit != 1:
                x, y = x * frame.xy_unit, y * frame.xy_unit
            remaining -= len(points)
            yield x, y, _scaled(points, 2, own.z_unit), _roles(points)
        if remaining:
            raise EOFError(f"{remaining:,} of its points are missing")


def _scaled(points: laspy.ScaleAwarePointRecord, axis: int, unit: float) -> np.ndarray:
    values = points.array["XYZ"[axis]].astype(float)
    values *= points.scales[axis] * unit
    values += points.offsets[axis] * unit
    return values


def _roles(points: laspy.ScaleAwarePointRecord) -> np.ndarray:
    classes, number = np.asarray(points.classification), np.asarray(points.return_number)
    is_ground = (classes == _GROUND_CLASSES[0]) | (classes == _GROUND_CLASSES[1])
    is_noise = (classes == _NOISE_CLASSES[0]) | (classes == _NOISE_CLASSES[1])
    # Files without return numbers hold zeros, which makes every point both first and last.
    roles = (number <= 1) * np.uint8(FIRST) | is_ground * np.uint8(GROUND)
    roles |= (number >= np.asarray(points.number_of_returns)) * np.uint8(LAST)
    return roles * ~(is_noise | np.asarray(points.withheld, dtype=bool))


@contextmanager
def _opened(file: File, decoder: Any, layers: Layer) -> Iterator[tuple[laspy.LasReader, IO[bytes]]]:
    """A reader that decodes only `layers`, where the format allows. Errors name the file."""
    fs, path = filesystem(file.url)
    try:
        with fs.open(path, "rb") as stream:
            yield laspy.LasReader(stream, False, decoder, decompression_selection=layers), stream
    except CanopyscaleError as error:
        raise CanopyscaleError(f"{redact(file.url)} {error}") from None
    except (laspy.LaspyException, lazrs.LazrsError, EOFError, ValueError, struct.error) as error:
        raise CanopyscaleError(
            f"{redact(file.url)} is truncated, damaged or no point cloud: {error}. "
            "Copy it again, or leave it out."
        ) from error


def _require_whole(header: laspy.LasHeader, stream: IO[bytes], size: int) -> None:
    end = header.offset_to_point_data
    if header.are_points_compressed:  # the data start with the place of the table that ends them
        stream.seek(end)
        end = max(end, int.from_bytes(stream.read(8), "little", signed=True)) + 8
        stream.seek(header.offset_to_point_data)
    else:
        end += header.point_count * header.point_format.size
    if size < end:
        raise EOFError(f"it has {size:,} bytes where its header needs {end:,}")


def _require_within_bounds(cloud: Cloud, x: np.ndarray, y: np.ndarray) -> None:
    """Work is planned from the headers' bounds, so points beyond them would be lost unseen."""
    left, bottom, right, top = cloud.bounds
    excess = max(left - x.min(), bottom - y.min(), x.max() - right, y.max() - top)
    metres = excess * (cloud.reference.xy_unit or _METRES_PER_DEGREE)
    if not metres <= BOUNDS_SLACK:
        raise CanopyscaleError(
            f"has points {metres:,.0f} m outside the bounds in its header, so it is damaged or "
            "the header is stale. Rewrite it, for example with `laspy.read(old).write(new)`."
        )


def _day_flown(reader: laspy.LasReader) -> datetime.date | None:
    """From the first point's GPS time. The header's own date is only that of the last export."""
    header = reader.header
    is_absolute = header.global_encoding.gps_time_type == laspy.header.GpsTimeType.STANDARD
    if not is_absolute or "gps_time" not in header.point_format.dimension_names:
        return None
    seconds = float(reader.read_points(1).gps_time[0])
    is_time_of_week = 0 <= seconds <= 7 * 86_400  # whatever the flag says
    if is_time_of_week or not abs(seconds) < 1e9:
        return None
    return (GPS_EPOCH + datetime.timedelta(seconds=seconds)).date()
