import numpy as np
import pytest

from canopyscale import CanopyscaleError, canopy_height
from canopyscale.reference.lidar.neighbours import rise_and_gap
from canopyscale.reference.lidar.surface import fit_surface

STEEP = np.tan(np.radians(40))
TERRAINS = {
    "slope": lambda x, y: 300 + STEEP * (0.8 * x + 0.6 * y),
    "hills": lambda x, y: 300 + STEEP * 24 * np.sin(x / 24 + 1) * np.cos(y / 60),
    "knife ridges": lambda x, y: 300 + STEEP * np.abs((0.8 * x + 0.6 * y) % 160 - 80),
}


def rmse(heights, expected):
    return float(np.sqrt(np.mean((heights.values - expected) ** 2)))


@pytest.mark.parametrize("outliers", [0, 0.001])
@pytest.mark.parametrize("terrain", TERRAINS)
def test_forty_degrees_with_one_percent_ground(forest, write, truth, terrain, outliers):
    points = forest(240, 240, 5, TERRAINS[terrain], ground_share=0.01)
    random = np.random.default_rng(1)
    points["z"] += random.normal(0, 0.05, len(points["z"]))
    is_low = random.random(len(points["z"])) < outliers
    points["z"][is_low] -= points["height"][is_low] + random.uniform(2, 30, is_low.sum())
    error = rmse(canopy_height(write(points), ground="classify").height, truth(points))
    print(f"{terrain}, {outliers:.1%} low outliers: {error:.2f} m")
    assert error < (0.35 if terrain == "knife ridges" else 0.2)


@pytest.mark.parametrize("share", [0.01, 0.1])
@pytest.mark.parametrize("terrain", ["slope", "hills"])
def test_a_thick_column_of_noise_is_not_taken_for_ground(forest, write, truth, terrain, share):
    points = forest(180, 180, 10, TERRAINS[terrain], ground_share=0.1)
    expected, random = truth(points), np.random.default_rng(2)
    is_low = (np.abs(points["x"] - 90) < 30) & (random.random(len(points["z"])) < share)
    points["z"][is_low] -= points["height"][is_low] + random.uniform(1, 60, is_low.sum())
    error = rmse(canopy_height(write(points), ground="classify").height, expected)
    print(f"{terrain}, a column of {share:.0%} noise: {error:.2f} m")
    assert error < 0.3


def test_classify_ignores_a_wrong_ground_class(forest, write, truth):
    points = forest()
    points["classification"] = 1 + (np.abs(points["height"] - 10) < 1)
    path = write(points)
    assert rmse(canopy_height(path, ground="classify").height, truth(points)) < 0.05
    assert rmse(canopy_height(path).height, truth(points)) > 9


def test_an_unclassified_file_beside_a_classified_one(forest, write, truth):
    points = forest(240, 120, terrain=TERRAINS["hills"])
    is_east = points["x"] > 100
    points["classification"][is_east] = 1
    paths = [write(points, "west.las", ~is_east), write(points, "east.las", is_east)]
    assert rmse(canopy_height(paths).height, truth(points)) < 0.1
    with pytest.raises(CanopyscaleError, match=r"east\.las.* has no ground points"):
        canopy_height(paths, ground="provided")


@pytest.mark.parametrize("ground", ["auto", "provided", "classify"])
def test_a_normalised_cloud_keeps_its_heights(forest, write, truth, ground):
    points = forest(terrain=lambda x, y: 0)
    points["classification"][:] = 1
    thicket = np.hypot(points["x"] - 45, points["y"] - 45) < 28
    points["z"] = points["height"] = points["height"] + 3 * thicket
    result = canopy_height(write(points), ground=ground)
    np.testing.assert_allclose(result.height, truth(points), atol=1e-3)


@pytest.mark.parametrize("ground", ["auto", "classify"])
def test_a_coast_is_not_taken_for_normalised(forest, write, truth, ground):
    points = forest(300, 60, terrain=lambda x, y: 0.3 * np.maximum(x - 240, 0))
    assert rmse(canopy_height(write(points), ground=ground).height, truth(points)) < 0.05


def scattered(share):
    random = np.random.default_rng(0)
    y, x = 2 * (np.mgrid[:37, :50] + random.random((2, 37, 50)))
    return x, y, random.random(x.shape) < share


@pytest.mark.parametrize("coarseness", [0, 2])
def test_a_surface_carries_a_plane_across_gaps_and_past_the_edge(coarseness):
    x, y, chosen = scattered(0.05)
    z = 900 + 0.8 * x - 0.3 * y
    surface = fit_surface(np.dstack([x, y, z]), chosen & (x < 60), coarseness)
    np.testing.assert_allclose(surface[..., 0] + surface[..., 1] * x + surface[..., 2] * y, z, 2e-5)


def test_the_rise_is_that_above_a_weighted_plane_through_the_eight_cells_around():
    x, y, _ = scattered(1)
    points = np.dstack([x, y, np.sin(x) + np.cos(y)])
    rise, _ = rise_and_gap(points, np.ones(x.shape, dtype=bool), np.array([[5, 7]]))
    near = np.delete(points[4:7, 6:9].reshape(9, 3), 4, axis=0) - points[5, 7]
    root_weights = 1 / (1 + np.hypot(near[:, :1], near[:, 1:2]))
    design = np.column_stack([np.ones(8), near[:, :2]])
    plane = np.linalg.lstsq(design * root_weights, near[:, 2:] * root_weights)[0]
    assert rise[0] == pytest.approx(-plane[0, 0], abs=1e-3)
