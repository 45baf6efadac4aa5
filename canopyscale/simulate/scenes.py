"""Simulated scenes of one landscape, in the file formats of HLS and Landsat Collection 2.

All products see the same clouds on a date. HLS holds the nadir surface reflectance. Level-2 adds
the brightness gradient that the view angle causes across a swath, and Level-1 adds haze to that.
"""

import datetime
import math
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import rasterio
import shapely
from affine import Affine
from odc.geo.geobox import GeoBox
from scipy import ndimage

from canopyscale.core.grid import BANDS, cell_centres
from canopyscale.core.mgrs import tile_grid, tiles_over
from canopyscale.core.seeds import derive_seed
from canopyscale.imagery.nbar import c_factors
from canopyscale.imagery.products import ANGLE_STEP, ANGLES, HLS, LANDSAT, Product
from canopyscale.imagery.scenes import footprint_of

Surface = Callable[[np.ndarray, np.ndarray, datetime.date], np.ndarray]

_CELLS_PER_CLOUD = 40
_CLOUD_REFLECTANCE, _SHADE = 0.6, 0.4
_PATH_REFLECTANCE = np.array([0.07, 0.04, 0.025, 0.012, 0.003, 0.001], np.float32)[:, None, None]
_LEVEL_1_SCALE, _LEVEL_1_OFFSET = 2e-5, -0.1
_CLEAR = {"fmask": 64, "qa_pixel": 21824}
_HALF_SWATH, _ALTITUDE = 92_500, 705_000


@dataclass(frozen=True)
class _Sky:
    """One date's weather, and its angles (4, h, w) in hundredths of a degree."""

    flags: dict[str, np.ndarray]
    haze: float
    angles: np.ndarray


def write_scenes(
    folder: str | os.PathLike[str],
    product: Literal["hls", "l1", "l2"],
    surface: Surface,
    grid: GeoBox,
    dates: Iterable[Any],
    seed: int = 0,
    cloud_cover: float = 0.4,
    *,
    tile: str | None = None,
) -> list[Path]:
    """Write one scene per date, each in a folder of its own, and return those folders.

    Parameters
    ----------
    surface
        Gives the nadir surface reflectance, (6, h, w), from cell centres x and y and a date.
    grid
        Cells of 30 m on an HLS tile's lattice. Landsat scenes lie 15 m east and south of it, as
        real ones do, with a pixel for each cell.
    cloud_cover
        The mean share of cloud; it varies from date to date.
    tile
        The HLS tile to name granules after. By default, one that holds the grid.
    """
    x, y = cell_centres(grid)
    folders = []
    for date in (pd.Timestamp(each).date() for each in dates):
        sky = _sky(grid, date, seed, cloud_cover)
        nadir = np.asarray(surface(x, y, date), np.float32)
        if product == "hls":
            name = f"HLS.L30.T{tile or _tile_holding(grid)}.{date:%Y%j}T144500.v2.0"
            _write_granule(Path(folder) / name, grid, nadir, sky)
        else:
            level = {"l1": "L1TP", "l2": "L2SP"}[product]
            name = f"LC08_{level}_002067_{date:%Y%m%d}_{date + datetime.timedelta(9):%Y%m%d}_02_T1"
            _write_landsat(Path(folder) / name, LANDSAT["LC08", int(product[1])], grid, nadir, sky)
        folders.append(Path(folder) / name)
    return folders


def _tile_holding(grid: GeoBox) -> str:
    box = shapely.box(*grid.boundingbox)
    nearby = [t for t in tiles_over(footprint_of(grid).buffer(0.5)) if tile_grid(t).crs == grid.crs]
    return min(
        nearby, key=lambda t: shapely.box(*tile_grid(t).boundingbox).centroid.distance(box.centroid)
    )


def _sky(grid: GeoBox, date: datetime.date, seed: int, cloud_cover: float) -> _Sky:
    random = np.random.default_rng(derive_seed(seed, "sky", date))
    haze, across = random.uniform(0.5, 2), random.uniform(-0.8, 0.8) * _HALF_SWATH
    season = math.cos(2 * math.pi * (date.timetuple().tm_yday - 172) / 365)
    metres_east = across + (np.arange(grid.width) - grid.width / 2) * grid.affine.a
    view_zenith = np.degrees(np.arctan(np.abs(metres_east) / _ALTITUDE))
    degrees = (34 + 8 * season, 80 - 35 * season, view_zenith, np.where(metres_east > 0, -78, 102))
    row = np.rint(np.array(np.broadcast_arrays(*degrees)) / ANGLE_STEP).astype(np.int16)
    angles = np.broadcast_to(row[:, None], (4, *grid.shape))

    cover = (
        cloud_cover if cloud_cover in (0, 1) else random.beta(4 * cloud_cover, 4 - 4 * cloud_cover)
    )
    coarse = random.standard_normal(
        [side // _CELLS_PER_CLOUD + 3 for side in grid.shape], np.float32
    )
    field = ndimage.zoom(coarse, _CELLS_PER_CLOUD, order=1)[: grid.height, : grid.width]
    cloud = (
        field >= np.quantile(field[::3, ::3], 1 - cover)
        if 0 < cover < 1
        else np.full(grid.shape, cover == 1)
    )
    shadow = np.roll(cloud, (3, -6), axis=(0, 1)) & ~cloud
    dilated = ndimage.maximum_filter(cloud, size=5) & ~cloud & ~shadow
    return _Sky({"cloud": cloud, "shadow": shadow, "dilated_cloud": dilated}, haze, angles)


def _observed(reflectance: np.ndarray, sky: _Sky) -> np.ndarray:
    shaded = np.where(sky.flags["shadow"], reflectance * _SHADE, reflectance)
    return np.where(sky.flags["cloud"], reflectance / 2 + _CLOUD_REFLECTANCE, shaded)


def _qa(product: Product, role: str, sky: _Sky) -> np.ndarray:
    qa = np.full(sky.angles.shape[1:], _CLEAR[role], np.uint16)
    for flag, where in sky.flags.items():
        qa[where] |= product.flags[role][flag][0]
    return qa


def _write_granule(folder: Path, grid: GeoBox, nadir: np.ndarray, sky: _Sky) -> None:
    product = HLS["L30"]
    stored = np.rint(_observed(nadir, sky) / product.scale).astype(np.int16)
    layers = {band: (values, product.nodata) for band, values in zip(BANDS, stored, strict=True)}
    layers["fmask"] = (_qa(product, "fmask", sky).astype(np.uint8), 255)
    for role, angle in zip(ANGLES, sky.angles, strict=True):
        layers[role] = ((angle.astype(np.int32) % 36000).astype(np.uint16), 40000)
    for role, (values, nodata) in layers.items():
        write_layer(folder / f"{folder.name}.{product.suffixes[role]}.tif", values, grid, nodata)


def _write_landsat(
    folder: Path, product: Product, grid: GeoBox, nadir: np.ndarray, sky: _Sky
) -> None:
    reflectance = _observed(nadir / c_factors(sky.angles[:, :1], BANDS), sky)
    sun_zenith = float(sky.angles[0, 0, 0]) * ANGLE_STEP
    layers: dict[str, tuple[np.ndarray, float | None]] = {}
    scale, offset = product.scale or _LEVEL_1_SCALE, product.offset or _LEVEL_1_OFFSET
    if product.level == "toa":
        path = sky.haze * _PATH_REFLECTANCE
        reflectance = (reflectance * (1 - 2 * path) + path) * math.cos(math.radians(sun_zenith))
        layers |= {role: (angle, None) for role, angle in zip(ANGLES, sky.angles, strict=True)}
    stored = np.clip(np.rint((reflectance - offset) / scale), 1, 65535).astype(np.uint16)
    layers |= {band: (values, 0) for band, values in zip(BANDS, stored, strict=True)}
    layers["qa_pixel"] = (_qa(product, "qa_pixel", sky), None)
    layers["qa_radsat"] = (np.zeros(grid.shape, np.uint16), None)
    a, _, c, _, e, f = grid.affine[:6]
    shifted = GeoBox(grid.shape, Affine(a, 0, c + a / 2, 0, e, f + e / 2), grid.crs)
    for role, (values, nodata) in layers.items():
        write_layer(folder / f"{folder.name}_{product.suffixes[role]}.TIF", values, shifted, nodata)
    (folder / f"{folder.name}_MTL.txt").write_text(_metadata(folder.name, product, sun_zenith))


def _metadata(name: str, product: Product, sun_zenith: float) -> str:
    def factors(scale: float | None, offset: float | None) -> dict[str, object]:
        kinds = {"MULT": scale, "ADD": offset}
        return {f"REFLECTANCE_{kind}_BAND_{n}": kinds[kind] for kind in kinds for n in range(1, 8)}

    groups: dict[str, dict[str, Any]] = {
        "PRODUCT_CONTENTS": {"LANDSAT_PRODUCT_ID": f'"{name}"', "ORIGIN": '"Simulated"'},
        "IMAGE_ATTRIBUTES": {"SPACECRAFT_ID": '"LANDSAT_8"', "SUN_ELEVATION": 90 - sun_zenith},
    }
    if product.level == "surface":
        groups["LEVEL2_SURFACE_REFLECTANCE_PARAMETERS"] = factors(product.scale, product.offset)
    groups["LEVEL1_RADIOMETRIC_RESCALING"] = factors(_LEVEL_1_SCALE, _LEVEL_1_OFFSET)
    lines = ["GROUP = LANDSAT_METADATA_FILE"]
    for group, keys in groups.items():
        entries = (f"    {key} = {value}" for key, value in keys.items())
        lines += [f"  GROUP = {group}", *entries, f"  END_GROUP = {group}"]
    return "\n".join([*lines, "END_GROUP = LANDSAT_METADATA_FILE", "END", ""])


def write_layer(path: Path, values: np.ndarray, grid: GeoBox, nodata: float | None = None) -> None:
    """Write one band, tiled and compressed as both archives do it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    layout = {"tiled": True, "compress": "deflate", "predictor": 2, "zlevel": 4}
    with rasterio.open(
        path,
        "w",
        "GTiff",
        grid.width,
        grid.height,
        1,
        str(grid.crs),
        grid.affine,
        values.dtype,
        nodata,
        **layout,
    ) as raster:
        raster.write(values, 1)
