"""Checking scenes before any cluster work: their files, their grids and their scale."""

from collections import defaultdict
from collections.abc import Sequence

from canopyscale.core.grid import BANDS, Window, windows
from canopyscale.core.mgrs import tile_grid
from canopyscale.imagery.painting import OpenScene
from canopyscale.imagery.products import ANGLES
from canopyscale.imagery.recipe import Recipe
from canopyscale.imagery.scenes import Scene, UnreadableScene
from canopyscale.imagery.skipping import Skipper
from canopyscale.imagery.user_cubes import UserCube

_SCENES_SAMPLED = 100


def require_files(scene: Scene, needed: Sequence[str], recipe: Recipe) -> None:
    """Raise if a scene lacks one of the needed roles, with the remedy for that role."""
    missing = [role for role in needed if role not in scene.assets]
    if not missing:
        return
    names = {**scene.product.suffixes, "metadata": "MTL"}
    problem = f"It lacks {', '.join(names.get(role, role) for role in missing)}"
    if missing[0] in BANDS:
        remedy = "Add the missing files to `source`, or name the bands to use with `bands`"
        if "unused" in scene.assets:
            remedy += _damage(scene, recipe)
    elif missing[0] in ANGLES:
        remedy = "`nbar` and `angles` need angle bands: set `angles_from` to the Level-1 scenes"
    elif missing[0] == "metadata":
        remedy = "Level-1 is calibrated by its MTL file: add that to `source`"
    else:
        remedy = 'Without its QA band clouds would stay in: add it, or set mask = "none"'
    raise UnreadableScene(f"{problem}. {remedy}")


def _damage(scene: Scene, recipe: Recipe) -> str:
    try:
        with OpenScene(scene, recipe) as files:
            height, width = files.raster("unused").shape
            files.read("unused", (slice(0, height), slice(0, width)))
    except UnreadableScene as error:
        return f". {error}"
    return ""


def locate_scenes(scenes: list[Scene], recipe: Recipe, skipper: Skipper) -> list[Scene]:
    """The readable scenes, each with its footprint, from as few headers as will do."""

    def locate(scene: Scene) -> Scene:
        with OpenScene(scene, recipe) as files:
            scene.place(files.grid(recipe.bands[0]))
        return scene

    unplaced = [scene for scene in scenes if scene.footprint is None]
    granules = defaultdict(list)
    for scene in unplaced:
        if scene.tile:
            granules[scene.tile].append(scene)
    # Where one granule fills its tile, no other can add to the tile's extent.
    for first in Skipper(allowed=True).map(locate, [each[0] for each in granules.values()]):
        if first.tile and first.grid == tile_grid(first.tile):
            for scene in granules[first.tile]:
                scene.grid, scene.footprint = first.grid, first.footprint
    skipper.map(locate, [scene for scene in unplaced if scene.footprint is None])
    return [scene for scene in scenes if scene.footprint is not None]


def require_reflectance(scenes: list[Scene], recipe: Recipe) -> None:
    """Refuse plain files or a cube whose values, in a sample, are plainly not reflectance."""
    chosen = scenes[:: -(-len(scenes) // _SCENES_SAMPLED)]
    band = "nir" if "nir" in recipe.bands else recipe.bands[0]
    if scenes[0].product.family == "cube":
        cube = UserCube(scenes[0].assets[band].url, recipe.crs)
        steps = [scene.assets[band].band for scene in chosen[:: -(-len(chosen) // 4)]]
        for rows, columns in _sample_windows(cube.grid.shape.yx):
            stored = cube.read(band, time=steps, y=rows, x=columns)
            if cube.scaling(band, recipe).judge(stored, cube.name):
                return
        return

    def judge_scene(scene: Scene) -> None:
        with OpenScene(scene, recipe) as files:
            for window in _sample_windows(files.raster(band).shape):
                if files.scaling(band).judge(files.read(band, window), str(scene.assets[band])):
                    return

    # A file that fails to decode here is reported, or skipped, when it is read in earnest.
    Skipper(allowed=True).map(judge_scene, chosen)


def _sample_windows(shape: tuple[int, int]) -> list[Window]:
    """A few windows spread over a raster, starting in the middle."""
    blocks = list(windows(shape, 256))
    spread = dict.fromkeys(len(blocks) * ninth // 9 for ninth in (4, 2, 6, 3, 5, 1, 7, 0, 8))
    return [blocks[index] for index in spread]
