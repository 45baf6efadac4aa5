"""Coordinates in which distances are true, whatever zones the samples come from."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.grid import LON_LAT, transform_points

_EQUATORIAL_RADIUS = 6_378_137.0  # WGS 84
_ECCENTRICITY_SQUARED = 6.69437999014e-3

# The columns that say where a sample is.
PLACE_COLUMNS = ("cell_id", "x", "y", "epsg", "lon", "lat", "tile")


@dataclass(frozen=True)
class Frame:
    """One projected CRS (`epsg`; 0 for local metres), or Earth-centred metres when None."""

    epsg: int | None

    @classmethod
    def of(cls, samples: pd.DataFrame) -> "Frame":
        """The frame for a table with `x` and `y` in metres, or with `lon` and `lat`."""
        has_degrees = {"lon", "lat"} <= set(samples)
        if {"x", "y"} <= set(samples):
            codes = samples["epsg"].unique() if "epsg" in samples else [0]
            if len(codes) == 1 and codes[0] != 4326:
                return cls(int(codes[0]))
        if not has_degrees:
            raise CanopyscaleError(
                "The samples have no coordinates. Add the columns `x` and `y` in metres, or "
                "`lon` and `lat`."
            )
        return cls(None)

    def locate_samples(self, samples: pd.DataFrame) -> np.ndarray:
        """Positions of a table's rows: (n, 2), or (n, 3) when Earth-centred."""
        if self.epsg is None:
            return earth_centred(samples["lon"].to_numpy(float), samples["lat"].to_numpy(float))
        return samples[["x", "y"]].to_numpy(float)

    def locate(self, x: np.ndarray, y: np.ndarray, crs: Any) -> np.ndarray:
        """Positions of points given in any CRS."""
        if self.epsg is None:
            return earth_centred(*transform_points(x, y, crs, LON_LAT))
        if self.epsg:
            x, y = transform_points(x, y, crs, f"EPSG:{self.epsg}")
        return np.column_stack([x, y])


def earth_centred(lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    """Points on the WGS 84 ellipsoid as (n, 3) metres from the Earth's centre."""
    lon, lat = np.radians(lon), np.radians(lat)
    radius = _EQUATORIAL_RADIUS / np.sqrt(1 - _ECCENTRICITY_SQUARED * np.sin(lat) ** 2)
    ring = radius * np.cos(lat)
    height = radius * (1 - _ECCENTRICITY_SQUARED) * np.sin(lat)
    return np.column_stack([ring * np.cos(lon), ring * np.sin(lon), height])
