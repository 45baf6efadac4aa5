import numpy as np
import pytest
import rasterio
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st
from odc.geo.geobox import GeoBox

from canopyscale.core.grid import cell_centres, transform_points, windows
from canopyscale.imagery.access import Contents
from canopyscale.imagery.nbar import c_factors
from canopyscale.imagery.pixels import LARGEST_FACTOR, coarsen, paint
from canopyscale.imagery.placement import place
from canopyscale.imagery.products import FILL
from canopyscale.imagery.scenes import Asset
from canopyscale.imagery.tiff_tiles import has_archive_layout, read_tiles


@given(st.integers(2, 7), st.floats(0.01, 1), st.integers(0, 99))
def test_coarsen_is_the_rounded_mean_of_squares_with_enough_values(factor, share, seed):
    random, needed = np.random.default_rng(seed), int(np.ceil(share * factor**2))
    canvas = random.integers(-500, 32767, (5 * factor, 37 * factor)).astype(np.int16)
    canvas[random.random(canvas.shape) < 0.1] = FILL
    cells = np.empty((5, 37), np.int16)
    coarsen(canvas, factor, needed, cells)
    squares = np.ma.masked_equal(canvas, FILL).reshape(5, factor, 37, factor)
    means = np.floor(squares.mean((1, 3)).filled(0) + 0.5)
    assert (cells == np.where(squares.count((1, 3)) >= needed, means, FILL)).all()


def test_coarsen_holds_the_largest_values_at_the_largest_factor():
    cells = np.empty((1, 1), np.int16)
    coarsen(
        np.full((LARGEST_FACTOR,) * 2, 32766, np.int16), LARGEST_FACTOR, LARGEST_FACTOR**2, cells
    )
    assert cells.item() == 32766


def test_paint_keeps_earlier_paint_and_leaves_out_what_is_not_data():
    stored = np.float32([[0.1, 0.2, -1, np.nan, 9.0, -0.01, 0.3, np.inf]])
    clear = np.array([[1, 1, 1, 1, 1, 1, 0, 1]], bool)
    canvas = np.full((2, 9), FILL, np.int16)
    canvas[1, 2] = 7
    paint(stored, clear, *np.float32([-1, 1e4, 0]), canvas, 1, 1)
    assert canvas[1].tolist() == [FILL, 1000, 7, FILL, FILL, FILL, -100, FILL, FILL]
    assert (canvas[0] == FILL).all()


def test_c_factors_match_the_published_model():
    def model(s, v, phi, iso=0.3093, vol=0.1535, geo=0.0330):
        xi = np.arccos(np.cos(s) * np.cos(v) + np.sin(s) * np.sin(v) * np.cos(phi))
        k_vol = ((np.pi / 2 - xi) * np.cos(xi) + np.sin(xi)) / (np.cos(s) + np.cos(v)) - np.pi / 4
        d2 = np.tan(s) ** 2 + np.tan(v) ** 2 - 2 * np.tan(s) * np.tan(v) * np.cos(phi)
        sec = 1 / np.cos(s) + 1 / np.cos(v)
        t = np.arccos(
            np.clip(2 * np.sqrt(d2 + (np.tan(s) * np.tan(v) * np.sin(phi)) ** 2) / sec, -1, 1)
        )
        k_geo = (
            (t - np.sin(t) * np.cos(t)) * sec / np.pi
            - sec
            + (1 + np.cos(xi)) / 2 / np.cos(s) / np.cos(v)
        )
        return iso + vol * k_vol + geo * k_geo

    limits = np.array([[2000, -18000, 0, -18000], [7000, 18000, 800, 18000]])[..., None, None]
    angles = np.random.default_rng(0).integers(*limits, (4, 9, 11)).repeat(2, axis=2)
    angles[:, 0, :2] = [[3000], [5000], [700], [5000]]
    angles[3, 0, 1] -= 18000
    s, sun_azimuth, v, view_azimuth = np.radians(angles / 100)
    [nir] = c_factors(angles, ("nir",))
    assert nir == pytest.approx(model(s, 0, 0) / model(s, v, sun_azimuth - view_azimuth), rel=1e-6)
    assert nir[0, :2] == pytest.approx([0.96189, 1.03810], abs=1e-5)


def pixels_taken(source, grid):
    numbers, placement = (
        np.arange(source.height * source.width).reshape(source.shape),
        place(source, grid),
    )
    return placement.move(numbers[placement.window], grid.shape.yx, -1) if placement else -1


@pytest.mark.parametrize(
    "crs, affine",
    [
        ("EPSG:32619", Affine(30, 0, 227_505, 0, -30, -1_127_505)),
        ("EPSG:32719", Affine(30, 0, 227_505, 0, -30, 8_872_495)),
        ("EPSG:32619", Affine(60, 0, 227_505, 0, 45, -1_137_505)),
        ("EPSG:32618", Affine(30, 0, 885_015, 0, -30, -1_129_005)),
        ("EPSG:4326", Affine(0.00027, 0, -71.48, 0, -0.00027, -10.2)),
    ],
)
def test_cells_take_the_pixel_under_their_centre_whatever_the_windows(grid, crs, affine):
    source = GeoBox((200, 210), affine, crs)
    x, y = transform_points(*cell_centres(grid), grid.crs, crs)
    row, column = np.floor([(y - affine.f) / affine.e + 1e-6, (x - affine.c) / affine.a + 1e-6])
    inside = (row >= 0) & (row < 200) & (column >= 0) & (column < 210)
    whole = pixels_taken(source, grid)
    assert inside.mean() > 0.2
    assert (whole != np.where(inside, row * 210 + column, -1)).mean() < 2e-4
    for window in windows(grid.shape.yx, (77, 101)):
        assert (pixels_taken(source, grid[window]) == whole[window]).all()


@pytest.mark.parametrize("dtype", ["int16", "uint16"])
def test_tiles_decode_as_gdal_decodes_them(geotiff, dtype):
    random = np.random.default_rng(0)
    values = random.integers(0, 2**16, (70, 90)).astype(dtype)
    layout = {"tiled": True, "blockxsize": 32, "blockysize": 32, "compress": "deflate"}
    path = geotiff("a.tif", values, predictor=2, **layout)
    with rasterio.open(path) as raster:
        contents = Contents(Asset(str(path)))
        assert has_archive_layout(raster, contents)
        for window in [*windows((70, 90), 90), *windows((70, 90), (23, 41))]:
            assert (read_tiles(raster, contents, window) == values[window]).all()
    for other in ({"predictor": 1}, {"predictor": 2, "endianness": "big"}):
        path = geotiff("b.tif", values, **layout | other)
        with rasterio.open(path) as raster:
            assert not has_archive_layout(raster, Contents(Asset(str(path))))
