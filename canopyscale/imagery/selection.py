"""From what a source holds to the scenes to use and the recipe for reading them."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

from canopyscale.core.errors import CanopyscaleError, suggest
from canopyscale.core.grid import BANDS
from canopyscale.imagery.checks import locate_scenes, require_files, require_reflectance
from canopyscale.imagery.naming import acquisition, join_passes_over_midnight, latest_versions
from canopyscale.imagery.products import ANGLE_LAYERS, ANGLES, DEFAULT_FLAGS, role_named
from canopyscale.imagery.recipe import Recipe
from canopyscale.imagery.scenes import Scene, UnreadableScene
from canopyscale.imagery.settings import ImagerySettings
from canopyscale.imagery.sources import Listing

# For these families the user, not a product table, says what the numbers mean.
_USERS_OWN = ("plain", "cube")


def require_lenders(tables: Mapping[str, ImagerySettings]) -> None:
    """Raise unless each `mask_from` names another table that has a mask of its own."""
    for name, table in tables.items():
        if (lender := table.mask_from) is None:
            continue
        if lender not in tables:
            raise CanopyscaleError(
                f"imagery.{name}.mask_from = {lender!r} names no imagery. {suggest(lender, tables)}"
            )
        if tables[lender].mask_from:
            raise CanopyscaleError(
                f"imagery.{name}.mask_from = {lender!r}, which itself borrows a mask. Name an "
                "imagery that has its own."
            )


def select_scenes(
    listing: Listing, settings: ImagerySettings, twins: list[Scene]
) -> tuple[list[Scene], Recipe, str]:
    """The usable scenes by date, their recipe and its level. `twins` may lend angle bands."""
    scenes = _one_family(_in_period(listing, settings), settings)
    product = scenes[0].product
    recipe = _recipe(scenes, settings)
    needed = _needed_roles(scenes, recipe, settings)
    if product.family not in _USERS_OWN:
        scenes = latest_versions(scenes, needed)
    if product.family == "l2" and (recipe.nbar or recipe.angles):
        scenes = _with_angles(scenes, twins)

    complete = []
    for scene in sorted(scenes, key=lambda scene: (scene.date, scene.name)):
        try:
            require_files(scene, needed, recipe)
            complete.append(_trimmed(scene, needed, recipe))
        except UnreadableScene as error:
            listing.skipper.skip(scene.name, error)
    scenes = locate_scenes(complete, recipe, listing.skipper)
    if not scenes:
        raise CanopyscaleError(
            f"No scene of {settings.label} is readable. Remove `skip_unreadable` to see why."
        )
    if product.family in _USERS_OWN:
        require_reflectance(scenes, recipe)
    elif not scenes[0].tile:
        join_passes_over_midnight(scenes)
    return scenes, recipe, "nbar" if recipe.nbar else listing.level or product.level


def _in_period(listing: Listing, settings: ImagerySettings) -> list[Scene]:
    for name, reason, date in listing.unsupported:
        if date is None or settings.includes(date):
            listing.skipper.skip(name, UnreadableScene(reason))
    # Angle bands or metadata alone are no scene, so long as the source holds real ones.
    real = [scene for scene in listing.scenes if scene.assets.keys() - {*ANGLES, "metadata"}]
    if scenes := [scene for scene in real or listing.scenes if settings.includes(scene.date)]:
        return scenes
    period = f" from {settings.start or 'its start'} to {settings.end or 'its end'}"
    raise CanopyscaleError(
        f"{settings.label} has no scene{period if settings.start or settings.end else ''}"
        f"{' in the area' if listing.searched else ''}. Check `source`, the period and the area."
    )


def _one_family(scenes: list[Scene], settings: ImagerySettings) -> list[Scene]:
    labels = {scene.product.family: scene.product.label for scene in scenes}
    choices = " or ".join(f'"{family}" ({label})' for family, label in sorted(labels.items()))
    if settings.level is None and len(labels) > 1:
        raise CanopyscaleError(
            f"{settings.label} mixes processing levels, whose reflectance is not comparable. "
            f"Pick one with level = {choices}."
        )
    if settings.level and settings.level not in labels:
        raise CanopyscaleError(
            f"level = {settings.level!r}, but {settings.label} holds only "
            f"{' and '.join(labels.values())}. Remove `level`, or change `source`."
        )
    return [scene for scene in scenes if settings.level in (None, scene.product.family)]


def _recipe(scenes: list[Scene], settings: ImagerySettings) -> Recipe:
    product = scenes[0].product
    flags = () if settings.mask == ("none",) else ("fill", *(settings.mask or DEFAULT_FLAGS))
    recipe = Recipe(
        _bands(scenes, settings),
        tuple(sorted({"fill"} if settings.mask_from and flags else set(flags))),
        nbar=settings.nbar and product.level != "nbar",
        angles=settings.angles,
        min_coverage=settings.min_coverage,
        skip_unreadable=settings.skip_unreadable,
    )
    if product.family not in _USERS_OWN:
        for key in ("scale", "offset", "nodata"):
            given, own = getattr(settings, key), getattr(product, key)
            if given is not None and (own is None or not math.isclose(given, own)):
                raise CanopyscaleError(
                    f"{key} = {given:g}, but {settings.label} is {product.label}, which is scaled "
                    f"automatically and would be scaled twice. Remove `{key}`."
                )
        return recipe
    if settings.nbar or (settings.angles and not scenes[0].assets.keys() >= {*ANGLE_LAYERS}):
        raise CanopyscaleError(
            f"`{'nbar' if settings.nbar else 'angles'}` needs the angle bands of Landsat or HLS "
            f"scenes, but {settings.label} is a {product.label}. Remove it."
        )
    if recipe.flags and not settings.qa_bits and any("qa" in scene.assets for scene in scenes):
        raise CanopyscaleError(
            f"{settings.label} has a QA band whose bits are unknown. List those that remove a "
            'pixel, as in qa_bits = [1, 2, 3], name it fmask or qa_pixel, or set mask = "none".'
        )
    keys = {"qa_bits", "scale", "offset", "nodata", "crs"}
    return replace(recipe, **settings.model_dump(include=keys))


def _bands(scenes: list[Scene], settings: ImagerySettings) -> tuple[str, ...]:
    family = scenes[0].product.family
    if settings.bands is None:
        held = {role for s in scenes for role in s.assets} if family in _USERS_OWN else BANDS
        return tuple(band for band in BANDS if band in held)
    for name in settings.bands:
        if family != "plain" and role_named(name) is None:
            raise CanopyscaleError(f"`bands` holds {name!r}. {suggest(name, BANDS)}")
    if bands := tuple(band for band in BANDS if band in map(role_named, settings.bands)):
        return bands
    raise CanopyscaleError(f"`bands` names none of {', '.join(BANDS)}. Name at least one.")


def _needed_roles(scenes: list[Scene], recipe: Recipe, settings: ImagerySettings) -> list[str]:
    """The roles that every scene must have."""
    product = scenes[0].product
    needed = [*recipe.bands, *(["metadata"] if product.family == "l1" else [])]
    if recipe.flags and not settings.mask_from:
        if product.family in _USERS_OWN:
            held = [role for role in product.flags if any(role in s.assets for s in scenes)]
            needed += held or (["qa"] if settings.mask else [])
        else:
            # Saturation is rare and its band often not downloaded: only naming it insists on it.
            main, *others = product.flags
            named = replace(recipe, flags=tuple({*(settings.mask or ())} - {"fill"}))
            needed += [main, *(role for role in others if named.patterns(product, role))]
    return needed + list(ANGLES if recipe.nbar else ANGLE_LAYERS if recipe.angles else ())


def _with_angles(scenes: list[Scene], twins: Iterable[Scene]) -> list[Scene]:
    angles = {
        acquisition(twin): {role: twin.assets[role] for role in ANGLES}
        for twin in twins
        if twin.assets.keys() >= {*ANGLES}
    }
    return [replace(s, assets={**angles.get(acquisition(s), {}), **s.assets}) for s in scenes]


def _trimmed(scene: Scene, needed: list[str], recipe: Recipe) -> Scene:
    """The scene with only the files that are read, so that no other affects a fingerprint."""
    product = scene.product
    used = {*needed, *(role for role in product.flags if recipe.patterns(product, role))}
    if product.family == "l1":
        used.add("sun_zenith")
    return replace(scene, assets={role: a for role, a in scene.assets.items() if role in used})
