import numpy as np
import pytest
import rasterio
import xarray as xr

from canopyscale.core.folder import Folder
from canopyscale.core.mgrs import tile_grid
from canopyscale.core.units import Ledger
from canopyscale.imagery import remote
from canopyscale.imagery.archive import open_archives
from canopyscale.imagery.area import AreaSettings, plan_tiles
from canopyscale.imagery.cubes import cube_unit
from canopyscale.imagery.settings import ImagerySettings
from canopyscale.simulate.scenes import write_scenes

DATES = ("2020-01-05", "2020-03-09", "2020-06-13")


def ripples(x, y, date):
    """Reflectance that differs between neighbouring cells, bands and dates."""
    pattern = (x % 930) / 9e3 + (y % 690) / 9e3 + date.month / 1e3
    return np.stack([0.03 * band + pattern for band in range(1, 7)])


@pytest.fixture(autouse=True)
def _short_pauses(monkeypatch):
    monkeypatch.setattr(remote, "FIRST_PAUSE", 0.001)


@pytest.fixture(scope="session")
def grid():
    return tile_grid("19LBJ")[900:1200, 900:1230]


@pytest.fixture(scope="session")
def products(tmp_path_factory, grid):
    """A folder with hls/, l1/ and l2/ of one simulated place. Tests must not change it."""
    folder = tmp_path_factory.mktemp("three products")
    for product in ("hls", "l1", "l2"):
        write_scenes(folder / product, product, ripples, grid, DATES, seed=1)
    return folder


@pytest.fixture
def scenes(tmp_path, grid):
    """Writes scenes that a test may change, and returns their folders."""

    def write(product, dates=DATES, where=grid[:60, :66], surface=ripples, **options):
        return write_scenes(tmp_path / "scenes", product, surface, where, dates, **options)

    return write


@pytest.fixture
def geotiff(tmp_path, grid):
    def write(name, values, where=grid, names=None, **options):
        path, values = tmp_path / name, values.reshape(-1, *values.shape[-2:])
        path.parent.mkdir(parents=True, exist_ok=True)
        profile = {"crs": str(where.crs), "transform": where.affine, "dtype": values.dtype}
        count, height, width = values.shape
        with rasterio.open(path, "w", "GTiff", width, height, count, **profile | options) as file:
            file.write(values)
            file.descriptions = names or [None] * count
        return path

    return write


class Stage:
    """The cubes stage of a study with one imagery table."""

    def __init__(self, folder):
        self.output = Folder(str(folder))
        self.ledger = Ledger(self.output)

    def plan(self, area=None, halo=0, refresh=False, **settings):
        area = AreaSettings(**area or {})
        tables = {"imagery": ImagerySettings(**settings)}
        archives = open_archives(tables, area, self.output, refresh=refresh)
        self.tiles = plan_tiles(archives, area, halo)
        units = {
            t.name: cube_unit(self.output, "imagery", archives["imagery"], t) for t in self.tiles
        }
        self.units = {name: unit for name, unit in units.items() if unit}
        return self.units

    def run(self, area=None, **settings):
        self.ledger.complete(self.plan(area, **settings).values())
        return {
            name: xr.open_zarr(self.output.url(unit.paths[0])).load()
            for name, unit in self.units.items()
        }


@pytest.fixture
def stage(tmp_path):
    return Stage(tmp_path / "out")
