"""The Amazon method as a careful user would script it: `peer_script.py GRANULES HEIGHTS OUT`.

It uses rioxarray, Dask and scikit-learn on all cores, and prints the RMSE on held-out transects.
"""

import itertools
import sys
from pathlib import Path

import numpy as np
import rioxarray
import xarray as xr
from rasterio.enums import Resampling
from scipy.ndimage import label
from sklearn.ensemble import RandomForestRegressor
from sklearn.model_selection import GroupKFold, KFold, cross_val_predict

BANDS = {"red": "B04", "nir": "B05", "swir1": "B06", "swir2": "B07"}


def read(path):
    return rioxarray.open_rasterio(path, chunks=-1, lock=False).squeeze("band", drop=True)


def granule(fmask_path):
    clear = (read(fmask_path) & 0b11110) == 0
    bands = {name: read(str(fmask_path).replace("Fmask", code)) for name, code in BANDS.items()}
    masked = xr.Dataset({name: band.where(clear & (band != -9999)) for name, band in bands.items()})
    return on_lattice(masked).coarsen(x=3, y=3, boundary="trim").reduce(np.mean).drop_attrs()


def on_lattice(raster):
    """Cropped so that its north-western corner lies on a multiple of 90 m."""
    west, north = float(raster.x[0]) - 15, float(raster.y[0]) + 15
    return raster.isel(x=slice(round(-west % 90 / 30), None), y=slice(round(north % 90 / 30), None))


def main(granules, heights, out):
    cube = xr.concat([granule(path) for path in sorted(granules.glob("*Fmask.tif"))], "time")
    cube.chunk(time=1, y=305, x=305).to_zarr(out / "cube.zarr", mode="w", consolidated=False)
    cube = xr.open_zarr(out / "cube.zarr", consolidated=False).chunk(time=-1)
    for a, b in itertools.combinations(BANDS, 2):
        cube[f"nd_{a}_{b}"] = (cube[a] - cube[b]) / (cube[a] + cube[b])
    metrics = cube.quantile([0.25, 0.5, 0.75], "time").astype("float32").to_array().compute()
    table = metrics.stack(feature=["variable", "quantile"]).transpose("y", "x", "feature").values
    valid = np.isfinite(table).all(axis=-1)

    reference = rioxarray.open_rasterio(heights, masked=True).squeeze("band", drop=True)
    grid = metrics.isel(variable=0, quantile=0, drop=True).rio.write_crs(reference.rio.crs)
    height = reference.rio.reproject_match(grid, resampling=Resampling.average).values
    flown = reference.notnull().astype("float32").rio.write_nodata(np.nan)
    sampled = valid & (flown.rio.reproject_match(grid, resampling=Resampling.average).values >= 0.9)
    x, y, groups = table[sampled], height[sampled], label(np.isfinite(height))[0][sampled]

    # A bootstrap holds 63.2% of the rows, which is as near as scikit-learn comes to the paper.
    forest = RandomForestRegressor(500, max_features=1 / 3, min_samples_split=6, n_jobs=-1)
    for folds, by in (KFold(5, shuffle=True), None), (GroupKFold(5), groups):
        rmse = np.sqrt(np.mean((cross_val_predict(forest, x, y, groups=by, cv=folds) - y) ** 2))
    mapped = np.full(valid.shape, np.nan, "float32")
    mapped[valid] = forest.fit(x, y).predict(table[valid])
    grid.copy(data=mapped).rio.to_raster(out / "height.tif", driver="COG")
    print(rmse)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
