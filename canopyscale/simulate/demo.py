"""The demo studies: simulated inputs in real file formats, and a study file for them."""

import datetime
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from odc.geo.geobox import GeoBox

from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.mgrs import tile_grid
from canopyscale.core.seeds import derive_seed
from canopyscale.core.tasks import stream
from canopyscale.simulate.landscape import Landscape
from canopyscale.simulate.lidar import write_transect
from canopyscale.simulate.plantation import write_plantation
from canopyscale.simulate.scenes import write_scenes

_HEADING = "# A demo study by canopyscale. All of its data are simulated.\n"
_AMAZON = """\
output = "out"

[area]
resolution = 90

[imagery.hls]
source = "hls"

[imagery.level2]
source = "l2"
mask_from = "hls"

[imagery.level1]
source = "l1"
mask_from = "hls"
angles = true

[features]
preset = "amazon"

[reference]
source = "lidar"

[experiment]
sizes = [0.1, 0.25, 0.5]
runs = 10
trees = 100

[report]
title = "Simulated canopy height in Acre"
"""


def write_demo(folder: str | os.PathLike[str], study: str = "amazon") -> Path:
    """Simulate a study in a new folder and return its study file. An earlier demo is reused."""
    folder = Path(folder).absolute()
    mark, file = folder / f".simulated-{study}", folder / "study.toml"
    if not mark.exists() and folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise CanopyscaleError(f"{folder} is not an empty folder. Give the demo a new one.")
    if not file.exists():
        folder.mkdir(parents=True, exist_ok=True)
        mark.touch()
        {"amazon": write_amazon, "eucalyptus": write_plantation}[study](folder, 0)
    return file


def write_amazon(folder: Path, seed: int = 0) -> Path:
    """Two years of three Landsat products over 8 km of Acre, and ten lidar transects."""
    landscape, grid = Landscape(seed), demo_grid()
    dates = [datetime.date(2018, 1, 9) + datetime.timedelta(48 * step) for step in range(15)]
    left, _, _, top = grid.boundingbox
    writers: list[Callable[[], object]] = [
        partial(
            write_scenes, folder / product, product, landscape.reflectance, grid, dates, seed, 0.3
        )
        for product in ("hls", "l1", "l2")
    ]
    (folder / "lidar").mkdir(parents=True, exist_ok=True)
    for number in range(10):
        west, north = left + 620 + 1620 * (number % 5), top - 600 - 3900 * (number // 5)
        writers.append(
            partial(
                write_transect,
                folder / "lidar" / f"transect_{number + 1:02}.laz",
                (west, north - 2900, west + 330, north),
                str(grid.crs),
                landscape.canopy,
                landscape.terrain,
                0.25,
                derive_seed(seed, "transect", number),
            )
        )
    list(stream(enumerate(writers)))
    (folder / "study.toml").write_text(_HEADING + _AMAZON, encoding="utf-8")
    return folder / "study.toml"


def demo_grid(cells: int = 270) -> GeoBox:
    """A square of 30 m cells on HLS tile 19LBJ whose corner lies on the 90 m lattice."""
    return tile_grid("19LBJ")[1200 : 1200 + cells, 1200 : 1200 + cells]
