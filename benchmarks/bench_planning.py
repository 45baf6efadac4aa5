"""Planning a basin-wide study, 600 tiles of 230 dates, from a simulated STAC items file."""

import datetime
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import shapely

from benchmarks.harness import Row, cpu_seconds
from canopyscale.core.folder import Folder
from canopyscale.core.mgrs import tile_grid, tiles_over
from canopyscale.imagery.archive import open_archives
from canopyscale.imagery.area import AreaSettings, plan_tiles
from canopyscale.imagery.cubes import cube_unit
from canopyscale.imagery.scenes import footprint_of
from canopyscale.imagery.settings import ImagerySettings

LAYERS = [f"B{n:02}" for n in range(1, 12) if n != 8] + ["Fmask", "SAA", "SZA", "VAA", "VZA"]


def write_items(path, tiles, dates):
    """Items as NASA's catalogue lists them. Planning never follows their addresses."""
    with path.open("w") as file:
        for tile in tiles:
            box = footprint_of(tile_grid(tile)).envelope
            place = {"bbox": box.bounds, "geometry": shapely.geometry.mapping(box)}
            for number in range(dates):
                date = datetime.date(2016, 1, 1) + datetime.timedelta(8 * number)
                name = f"HLS.L30.T{tile}.{date:%Y%j}T144500.v2.0"
                folder = f"http://127.0.0.1:9/lp-prod-protected/HLSL30.020/{name}"
                assets = {layer: {"href": f"{folder}/{name}.{layer}.tif"} for layer in LAYERS}
                item = {"type": "Feature", "id": name, "properties": {"datetime": str(date)}}
                file.write(json.dumps(item | place | {"assets": assets}) + "\n")


def plan(path):
    output, area = Folder(str(path.parent / "out")), AreaSettings(resolution=90)
    archives = open_archives({"hls": ImagerySettings(source=path)}, area, output)
    tiles = plan_tiles(archives, area, halo=2)
    return archives["hls"], [cube_unit(output, "hls", archives["hls"], tile) for tile in tiles]


def rows(tiles=600, dates=230) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "items.ndjson"
        write_items(path, tiles_over(shapely.box(-74, -16, -44, 5))[:tiles], dates)
        seconds, (archive, units) = cpu_seconds(lambda: plan(path), repeats=1)
    assert (archive.scene_count, len(list(filter(None, units)))) == (tiles * dates, tiles)
    yield Row(f"Planning {tiles} tiles x {dates} dates", "s", seconds, "one minute", 60, 1)
