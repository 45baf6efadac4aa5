import laspy
import numpy as np
import pyproj
import pytest

WEST, SOUTH = 500_010, 8_900_010  # multiples of 30


@pytest.fixture
def forest():
    """Makes simulated single returns, with x and y from the south-west corner."""

    def make(width=120, depth=120, density=3, terrain=None, ground_share=0.2, seed=0):
        random = np.random.default_rng(seed)
        count = int(width * depth * density)
        x, y = random.integers(0, (width * 100, depth * 100), (count, 2)).T / 100
        is_ground = random.random(count) < ground_share
        top = 25 + 8 * np.sin(x / 40) * np.cos(y / 55)
        height = np.where(is_ground, 0, top * random.beta(3, 1.5, count)).round(2)
        z = height + (terrain(x, y) if terrain else 200 + 0.2 * x - 0.1 * y)
        return {"x": x, "y": y, "z": z, "height": height, "classification": 1 + is_ground}

    return make


@pytest.fixture
def write(tmp_path):
    """Writes such points, or those that `keep` selects, and returns the path."""

    def write(
        points, name="cloud.las", keep=..., crs=31979, corner=(WEST, SOUTH), form=1, scale=0.01
    ):
        header = laspy.LasHeader(point_format=form, version="1.4" if form >= 6 else "1.2")
        x, y = points["x"][keep] + corner[0], points["y"][keep] + corner[1]
        header.scales = [scale, scale, 0.001]
        header.offsets = [np.floor(x.min()), np.floor(y.min()), 0] if len(x) else [0, 0, 0]
        if crs:
            header.add_crs(pyproj.CRS.from_user_input(crs))
        cloud = laspy.LasData(header)
        cloud.x, cloud.y, cloud.z = x, y, points["z"][keep]
        for field in points.keys() - {"x", "y", "z", "height"}:
            cloud[field] = points[field][keep].astype(np.uint8)
        (tmp_path / name).parent.mkdir(exist_ok=True)
        cloud.write(tmp_path / name)
        return tmp_path / name

    return write


@pytest.fixture
def truth():
    """The true percentile of such points in square cells, north up."""

    def truth(points, size=30, percentile=95):
        rows, columns = (points["y"] // size).astype(int), (points["x"] // size).astype(int)
        values = np.empty((rows.max() + 1, columns.max() + 1))
        for row, column in np.ndindex(values.shape):
            inside = (rows == row) & (columns == column)
            values[row, column] = np.percentile(points["height"][inside], percentile)
        return values[::-1]

    return truth
