"""A simulated Eucalyptus plantation with one image, 20 stands and 35 plots.

Sizes follow the five-year-old plantation in Minas Gerais that the Eucalyptus study describes. Tree
size has a part that shows in reflectance and a smooth part that does not, which leaves a model's
residuals spatially correlated.
"""

import os
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import rasterio
import shapely
from odc.geo.geobox import GeoBox
from scipy.ndimage import gaussian_filter

from canopyscale.core.folder import Folder
from canopyscale.core.grid import BANDS, cell_centres, cells_at
from canopyscale.core.seeds import derive_seed
from canopyscale.reference.inventory import summarise_plots

_CRS = "EPSG:31983"
_WEST, _SOUTH, _EAST, _NORTH = 336_000, 8_039_100, 338_280, 8_040_780
_GRID = GeoBox.from_bbox(
    (_WEST - 210, _SOUTH - 210, _EAST + 210, _NORTH + 210), _CRS, resolution=30
)
_DATE = "2009-06-25"
_PLOT_AREA = 400
_PLANTING_SPOTS = 44  # at 3 m by 3 m
_FORM_FACTOR = 0.45
# Reflectance in the order of BANDS; and its relative change with each step of vigour.
_SAVANNA = np.array([0.050, 0.075, 0.095, 0.220, 0.270, 0.160])
_CANOPY = np.array([0.018, 0.035, 0.025, 0.290, 0.110, 0.042])
_PER_VIGOUR = np.array([-0.02, 0.00, -0.05, 0.06, -0.07, -0.09])

_STUDY = f"""\
# A simulated Eucalyptus plantation: no file in this folder holds real measurements.
output = "out"
seed = {{seed}}

[imagery.landsat]
source = "landsat_{_DATE}.tif"
bands = ["blue", "green", "red", "nir", "swir1", "swir2"]
scale = 0.0001

[features]
preset = "eucalyptus"

[reference]
# Made by: canopyscale inventory trees.csv -o plots.csv --form-factor {_FORM_FACTOR}
source = "plots.csv"
target = ["basal_area", "volume"]
crs = "{_CRS}"
plot_area = {_PLOT_AREA}

[model]
kinds = ["linear", "forest", "svm", "neural"]

[validation]
split = "systematic"

[map]
mask = "stands.gpkg"
zones = "stands.gpkg"
candidates = true

[report]
title = "A simulated Eucalyptus plantation"
units.basal_area = "m²/ha"
units.volume = "m³/ha"
"""


def write_plantation(folder: str | os.PathLike[str], seed: int = 0) -> Path:
    """Write the image, stands.gpkg, trees.csv, plots.csv and a study file, and return its path."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(derive_seed(seed, "plantation"))
    stands = _stands(random)
    x, y = cell_centres(_GRID)
    inside = np.array([shapely.contains_xy(stand, x, y) for stand in stands.geometry])
    vigour = 0.7 * np.tensordot(random.normal(size=len(stands)), inside, 1)
    vigour += 0.7 * _smooth_field(random, metres=120)
    soil = _smooth_field(random, metres=270)

    _write_image(folder / f"landsat_{_DATE}.tif", vigour, inside.sum(axis=0) > 0, random)
    (folder / "stands.gpkg").unlink(missing_ok=True)
    stands.to_file(folder / "stands.gpkg")
    trees = _trees(stands, vigour + 0.55 * soil, random)
    plots = summarise_plots(trees, form_factor=_FORM_FACTOR)
    Folder(str(folder)).write_csv("trees.csv", trees)
    Folder(str(folder)).write_csv("plots.csv", plots.round(3))
    (folder / "study.toml").write_text(_STUDY.format(seed=seed), encoding="utf-8")
    return folder / "study.toml"


def _stands(random: np.random.Generator) -> gpd.GeoDataFrame:
    """Five by four uneven blocks, with roads between them."""
    corners = np.dstack(np.meshgrid(np.linspace(_WEST, _EAST, 6), np.linspace(_NORTH, _SOUTH, 5)))
    corners += random.uniform(-60, 60, corners.shape)
    rings = np.stack([corners[:-1, :-1], corners[1:, :-1], corners[1:, 1:], corners[:-1, 1:]], 2)
    blocks = shapely.buffer(shapely.polygons(rings.reshape(-1, 4, 2)), -5, join_style="mitre")
    names = [f"T{number:02}" for number in range(1, len(blocks) + 1)]
    return gpd.GeoDataFrame({"stand": names}, geometry=blocks, crs=_CRS)


def _smooth_field(random: np.random.Generator, metres: float) -> np.ndarray:
    field = gaussian_filter(random.normal(size=_GRID.shape.yx), metres / 30, mode="wrap")
    return (field - field.mean()) / field.std()


def _write_image(
    path: Path, vigour: np.ndarray, is_planted: np.ndarray, random: np.random.Generator
) -> None:
    canopy = _CANOPY * (1 + _PER_VIGOUR * vigour[..., None])
    # Roads are narrower than a cell, so those between stands only brighten the canopy.
    is_open = gaussian_filter(is_planted.astype(float), 1) < 0.5
    cover = np.select([is_planted, is_open], [1, 0], 0.8)[..., None]
    reflectance = cover * canopy + (1 - cover) * _SAVANNA
    reflectance *= 1 + 0.015 * random.normal(size=reflectance.shape)
    profile = {"crs": _CRS, "transform": _GRID.affine, "dtype": "int16", "nodata": -9999}
    with rasterio.open(path, "w", "GTiff", *_GRID.shape.xy, len(BANDS), **profile) as image:
        image.write(np.round(np.moveaxis(reflectance, -1, 0) * 10_000).astype(np.int16))
        image.descriptions = BANDS


def _trees(
    stands: gpd.GeoDataFrame, growth: np.ndarray, random: np.random.Generator
) -> pd.DataFrame:
    """Plots on a seven by five grid, moved away from the edges of their stands."""
    east = np.linspace(_WEST, _EAST, 15)[1::2]
    north = np.linspace(_NORTH, _SOUTH, 11)[1::2]
    interiors = stands.buffer(-45).to_numpy()
    plots = []
    for number, point in enumerate(shapely.points(*map(np.ravel, np.meshgrid(east, north))), 1):
        nearest = shapely.distance(interiors, point).argmin()
        x, y = np.round(shapely.shortest_line(interiors[nearest], point).coords[0], 1)
        place = {"stand": stands["stand"][nearest], "plot": number, "x": x, "y": y}
        fields = place | {"date": _DATE, "plot_area": _PLOT_AREA}
        plots.append(pd.DataFrame(fields | _stems(growth[cells_at(_GRID, x, y)], random)))
    return pd.concat(plots, ignore_index=True)


def _stems(growth: float, random: np.random.Generator) -> dict[str, np.ndarray]:
    """A plot's trees. Heights are taken on the first 15 and on the 100 thickest per hectare."""
    dbh = (14 + 0.85 * growth) * (1 + 0.11 * random.normal(size=_PLANTING_SPOTS))
    height = (22 + 0.6 * growth) * np.exp(6 / 14 - 6 / dbh) + random.normal(0, 0.6, len(dbh))
    is_gap = random.random(len(dbh)) < 0.03
    is_dominant = np.argsort(np.argsort(-dbh * ~is_gap)) < _PLOT_AREA // 100
    is_measured = ~is_gap & (is_dominant | (np.cumsum(~is_gap) <= 15))
    return {
        "tree": np.arange(1, len(dbh) + 1),
        "dbh": np.where(is_gap, np.nan, dbh.round(1)),
        "height": np.where(is_measured, height.round(1), np.nan),
        "status": np.select([is_gap, is_dominant], ["gap", "dominant"], "normal"),
    }
