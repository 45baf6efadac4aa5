"""Full-size simulated scenes to a stored cube, beside rioxarray, odc-stac and decoding alone."""

import datetime
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import dask
import numpy as np
import odc.stac
import pystac
import rasterio
import rioxarray
import xarray as xr
from affine import Affine
from odc.geo.geobox import GeoBox

from benchmarks.harness import Row, cpu_seconds
from canopyscale import load_imagery
from canopyscale.core.folder import Folder
from canopyscale.core.grid import BANDS, transform_points
from canopyscale.core.mgrs import tile_grid
from canopyscale.core.units import Ledger
from canopyscale.imagery.archive import open_archives
from canopyscale.imagery.area import AreaSettings, plan_tiles
from canopyscale.imagery.cubes import cube_unit
from canopyscale.imagery.products import HLS, LANDSAT
from canopyscale.imagery.settings import ImagerySettings
from canopyscale.simulate.catalogue import stac_item
from canopyscale.simulate.scenes import write_scenes

TILE = "19LBJ"
INPUTS = Path(tempfile.gettempdir()) / "canopyscale-bench-ingest-2"
FIRST_DAY = datetime.date(2020, 6, 1)
DATES = 8


def forest(x, y, date):
    """Smooth cover plus noise, which compresses about as poorly as real reflectance does."""
    noise = np.random.default_rng(date.toordinal()).standard_normal(x.shape, np.float32)
    texture = 1 + 0.15 * np.sin(x[:1] / 900) * np.cos(y[:, :1] / 1300) + 0.04 * noise
    return np.float32([0.02, 0.045, 0.025, 0.32, 0.14, 0.055])[:, None, None] * np.float32(texture)


def series(name, product, grid, cloud_cover):
    """One simulated scene, linked under several dates. Slow to write, so kept between runs."""
    folder = INPUTS / name
    if not folder.exists():
        draft = Path(tempfile.mkdtemp(dir=INPUTS))
        [scene] = write_scenes(draft, product, forest, grid, [FIRST_DAY], 3, cloud_cover)
        spelling = "%Y%j" if product == "hls" else "%Y%m%d"
        for later in range(1, DATES):
            old, new = (f"{FIRST_DAY + datetime.timedelta(16 * n):{spelling}}" for n in (0, later))
            copy = draft / scene.name.replace(old, new)
            copy.mkdir()
            for file in scene.iterdir():
                (copy / file.name.replace(old, new)).hardlink_to(file)
        draft.rename(folder)
    return sorted(folder.iterdir())


def layer(scene, product, role):
    return next(scene.glob(f"*[._]{product.suffixes[role]}.[tT]*"))


def ingest(scenes, resolution, scratch):
    shutil.rmtree(scratch / "ours", ignore_errors=True)
    output, area = Folder(str(scratch / "ours")), AreaSettings(tiles=TILE, resolution=resolution)
    archives = open_archives({"scenes": ImagerySettings(source=scenes)}, area, output)
    unit = cube_unit(output, "scenes", archives["scenes"], plan_tiles(archives, area, halo=0)[0])
    Ledger(output).complete([unit])
    return output.url(unit.paths[0])


def decode(scenes, product, roles):
    for scene in scenes:
        for role in roles:
            with rasterio.open(layer(scene, product, role)) as raster:
                raster.read(1)


def with_rioxarray(scene, scratch):
    def read(role):
        return rioxarray.open_rasterio(layer(scene, HLS["L30"], role)).squeeze("band", drop=True)

    fmask = read("fmask")
    clear = (fmask & 0b11110) == 0
    bands = {band: read(band) for band in BANDS}
    masked = xr.Dataset({name: band.where(clear & (band != -9999)) for name, band in bands.items()})
    coarse = masked.coarsen(x=3, y=3).reduce(np.mean).drop_attrs() * np.float32(1e-4)
    packing = {"dtype": "int16", "scale_factor": 1e-4, "_FillValue": -9999}
    coarse.to_zarr(
        scratch / "theirs", mode="w", encoding=dict.fromkeys(BANDS, packing), consolidated=False
    )
    return coarse


def with_odc_stac(scene, scratch):
    item = pystac.Item.from_dict(stac_item(scene, str(scene)))
    names = {band: LANDSAT["LC08", 2].suffixes[band] for band in BANDS}
    # GDAL settles the half-pixel tie either way, so its grid is nudged towards our choice.
    nudged = tile_grid(TILE).translate_pix(0.01, 0.01)
    raw = odc.stac.load(
        [item],
        [*names.values(), "QA_PIXEL", "QA_RADSAT"],
        geobox=nudged,
        dtype="uint16",
        nodata=0,
    ).isel(time=0, drop=True)
    clear = (raw["QA_PIXEL"] & 0b111111 == 0) & (raw["QA_RADSAT"] & 0b1111110 == 0)
    cube = xr.Dataset(
        {
            band: (raw[name] * np.float32(2.75e-5) - np.float32(0.2)).where(
                clear & (raw[name] != 0)
            )
            for band, name in names.items()
        }
    ).drop_attrs()
    packing = {"dtype": "int16", "scale_factor": 1e-4, "_FillValue": -9999}
    cube.to_zarr(
        scratch / "theirs", mode="w", encoding=dict.fromkeys(BANDS, packing), consolidated=False
    )
    return cube


def agreement(store, theirs):
    """The least share of cells, over the bands, that match to within the cube's rounding."""
    ours = xr.open_zarr(store).isel(time=0).reindex_like(theirs, method="nearest", tolerance=1)
    return min(np.isclose(ours[b], theirs[b], 0, 6e-5, equal_nan=True).mean() for b in BANDS)


def in_next_zone(grid):
    """A grid in the zone to the west that covers the same ground."""
    x, y = transform_points(*np.array(grid.extent.exterior.points).T, grid.crs, "EPSG:32618")
    left, top = x.min() // 30 * 30 - 30, y.max() // 30 * 30 + 60
    shape = int(top - y.min()) // 30 + 2, int(x.max() - left) // 30 + 2
    return GeoBox(shape, Affine(30, 0, left, 0, -30, top), "EPSG:32618")


def granule_rows(cloud_cover, scratch):
    scenes = series(f"hls-{cloud_cover}", "hls", tile_grid(TILE), cloud_cover)
    ours, store = cpu_seconds(lambda: ingest(scenes, 90, scratch), repeats=2)
    decoding, _ = cpu_seconds(lambda: decode(scenes[:1], HLS["L30"], [*BANDS, "fmask"]))
    peer, theirs = cpu_seconds(lambda: with_rioxarray(scenes[0], scratch), repeats=2)
    assert agreement(store, theirs) == 1
    work = f"HLS granule to 90 m cube, {float(theirs.red.notnull().mean()):.0%} clear"
    yield Row(work, "s", ours / len(scenes), "rioxarray", peer, 3)
    yield Row(work, "s", ours / len(scenes), "decoding alone", decoding, 1 / 1.3)


def level_2_rows(name, grid, least_agreement, scratch):
    scenes = series(f"l2-{grid.crs.epsg}", "l2", grid, 0.4)[:4]
    load_imagery(scenes[0], like=tile_grid(TILE)[:64, :64]).load()  # compiles the kernels
    ours, store = cpu_seconds(lambda: ingest(scenes, 30, scratch), repeats=1)
    peer, theirs = cpu_seconds(lambda: with_odc_stac(scenes[0], scratch), repeats=1)
    assert agreement(store, theirs) >= least_agreement
    yield Row(f"Level-2 scene to 30 m cube, {name}", "s", ours / len(scenes), "odc-stac", peer, 2)


def rows() -> Iterator[Row]:
    INPUTS.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, dask.config.set(scheduler="synchronous"):
        for cloud_cover in (0, 0.6):
            yield from granule_rows(cloud_cover, Path(folder))
        yield from level_2_rows("half a pixel off", tile_grid(TILE), 1, Path(folder))
        # GDAL's warper errs by up to an eighth of a pixel, so it picks some neighbours instead.
        yield from level_2_rows(
            "from the next zone", in_next_zone(tile_grid(TILE)), 0.8, Path(folder)
        )
