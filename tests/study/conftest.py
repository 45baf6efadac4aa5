import datetime
import shutil

import pytest

from canopyscale.core.grid import LON_LAT, cell_centres, cells_at, transform_points
from canopyscale.core.mgrs import tile_grid
from canopyscale.simulate.landscape import Landscape
from canopyscale.simulate.scenes import write_scenes
from tests.study.helpers import STUDY, write_raster

DATES = [datetime.date(2018, 1, 9) + datetime.timedelta(32 * step) for step in range(10)]


def around_the_seam(tile):
    """Cells of a tile around the line where 18LZP gives way to 19LBJ."""
    grid = tile_grid(tile)
    row, column = cells_at(grid, *transform_points(-71.5, -10.4, LON_LAT, grid.crs))
    return grid[int(row) - 45 : int(row) + 45, int(column) - 45 : int(column) + 45]


@pytest.fixture(scope="session")
def simulated(tmp_path_factory):
    """Simulated HLS granules in two UTM zones, and a height raster across their seam."""
    folder, landscape = tmp_path_factory.mktemp("simulated"), Landscape(3)
    home = around_the_seam("19LBJ")
    for tile in "18LZP", "19LBJ":
        grid = around_the_seam(tile)

        def surface(x, y, date, crs=grid.crs):
            return landscape.reflectance(*transform_points(x, y, crs, home.crs), date)

        write_scenes(folder / "scenes", "hls", surface, grid, DATES, 1, 0.1, tile=tile)
    flown = home[30:60, 15:75]
    write_raster(folder / "height.tif", landscape.canopy(*cell_centres(flown)), flown)
    (folder / "study.toml").write_text(STUDY)
    return folder


@pytest.fixture(scope="session")
def finished(simulated, scheduler, tmp_path_factory):
    """The simulated study, run once from start to end."""
    from canopyscale import Study

    folder = shutil.copytree(simulated, tmp_path_factory.mktemp("finished") / "study")
    Study.from_file(folder / "study.toml").run(scheduler=scheduler, quiet=True)
    return folder


@pytest.fixture
def fresh(simulated, tmp_path):
    return shutil.copytree(simulated, tmp_path / "São João [1]")


@pytest.fixture
def done(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "moved")
