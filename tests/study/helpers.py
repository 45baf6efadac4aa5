import subprocess
import sys

import numpy as np
import pandas as pd
import rasterio
import xarray as xr

from canopyscale.core.folder import Folder

COMMAND = [sys.executable, "-m", "canopyscale"]
STUDY = """\
output = "out"

[imagery.hls]
source = "scenes"

[features]
preset = "full"

[reference]
source = "height.tif"

[model]
kinds = ["forest"]
forest = { n_estimators = 20 }

[validation]
split = "blocks"
folds = 3
importance = "none"

[experiment]
sizes = [0.2]
coordinates = [false]
runs = 3
trees = 10

[map]
mosaic = "EPSG:32719"
"""


def command(*arguments, **options):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, **options
    )


def edit(folder, *replacements):
    """Change the study file, and return its path."""
    path = folder / "study.toml"
    for old, new in zip(replacements[::2], replacements[1::2], strict=True):
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))
    return path


def write_raster(path, values, grid, **profile):
    values = np.reshape(values, (-1, *grid.shape))
    place = {"crs": str(grid.crs), "transform": grid.affine, "dtype": values.dtype}
    with rasterio.open(path, "w", "GTiff", *grid.shape.xy, len(values), **place, **profile) as file:
        file.write(values)
    return path


def assert_same_results(first, second):
    """Every table, map and store of one output folder is in the other, with equal values."""
    first, second = Folder(str(first)), Folder(str(second))
    names = [name for name in first.names() if not name.startswith(".")]
    assert "scores.csv" in names
    for name in names:
        if name.endswith(".parquet"):
            pd.testing.assert_frame_equal(
                first.read_table(name), second.read_table(name), check_exact=True
            )
        elif name.endswith((".csv", ".tif")):
            assert first.read_bytes(name) == second.read_bytes(name), name
        elif name.endswith(".zarr/zarr.json"):
            stores = (folder.url(name.removesuffix("/zarr.json")) for folder in (first, second))
            xr.testing.assert_equal(*(xr.open_zarr(url, chunks=None) for url in stores))
        else:
            assert ".zarr/" in name or second.exists(name), name
