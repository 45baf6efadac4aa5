"""A study's inputs, listed and checked: everything that is known before work starts."""

from collections.abc import Iterator
from dataclasses import dataclass

from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.files import File, find_files
from canopyscale.core.folder import Folder
from canopyscale.core.grid import LON_LAT, cell_size
from canopyscale.core.settings import names_raster
from canopyscale.core.tiles import Tile, outline
from canopyscale.core.warp import source_grid
from canopyscale.features.definition import FeatureDefinition
from canopyscale.features.presets import PRESETS
from canopyscale.features.settings import FeatureSettings
from canopyscale.imagery.archive import Archive, open_archives
from canopyscale.imagery.area import plan_tiles
from canopyscale.mapping.stage import check_map_inputs
from canopyscale.reference.sources import Period, Source, ground_of, open_reference
from canopyscale.study.settings import StudySettings
from canopyscale.validation.predictor import Predictor


@dataclass(frozen=True)
class Inputs:
    """The scenes, tiles, features, reference and saved model of one study."""

    archives: dict[str, Archive]
    tiles: list[Tile]
    definitions: dict[str, FeatureDefinition]
    covariates: dict[str, File]
    reference: Source | None
    saved: Predictor | None

    @property
    def period(self) -> Period | None:
        """From the first to the last day of any imagery."""
        days = [day for archive in self.archives.values() for day in archive.period or ()]
        return (min(days), max(days)) if days else None

    @property
    def examples(self) -> list[str]:
        """A file of each input, which every worker must be able to see."""
        files = [*self.covariates.values(), *(self.reference.files[:1] if self.reference else ())]
        scenes = [archive.scenes[0] for archive in self.archives.values()]
        assets = [next(iter(scene.assets.values())) for scene in scenes]
        # A catalogue's files have no known size, and may want a token that only reading gets.
        urls = [file.url for file in files] + [asset.url for asset in assets if asset.size]
        return [url for url in urls if not url.startswith("http")]


def open_inputs(settings: StudySettings, *, refresh: bool = False, pin: bool = True) -> Inputs:
    """Raises `CanopyscaleError` for every mistake that can be found without reading the data."""
    folds = settings.given_folds
    fold_column = None if names_raster(folds) else folds
    reference = open_reference(settings.reference, fold_column) if settings.reference else None
    if not settings.imagery:
        return Inputs({}, [], {}, {}, reference, None)

    saved = Predictor.load(settings.model.saved) if settings.model.saved else None
    features = _like_saved(settings.features, saved) if saved else settings.features
    archives = open_archives(
        settings.imagery,
        settings.area,
        Folder(settings.output),
        refresh=refresh,
        pin=pin,
        within=reference and reference.footprint,
    )
    # The halo suits every preset, so that trying another one keeps the cubes.
    halo = max(FeatureSettings(preset=preset).halo for preset in PRESETS)
    tiles = plan_tiles(archives, settings.area, halo)
    definitions = {
        name: FeatureDefinition.of(
            features, archive.bands, cell_size(tiles[0].grid), archive.level, archive.layers
        )
        for name, archive in archives.items()
    }
    if saved:
        given = definitions[imagery_for(saved, list(definitions))]
        FeatureDefinition(**saved.definition).require_same(given)
    if reference:
        reference.tiles_under(tiles)
        _require_distinct_names(reference.settings.target, definitions)
    _require_overlap(dict(_side_rasters(settings)), tiles)
    check_map_inputs(settings.map, tiles)
    covariates = {name: find_files(url)[0] for name, url in features.covariates.items()}
    return Inputs(archives, tiles, definitions, covariates, reference, saved)


def imagery_for(saved: Predictor, names: list[str]) -> str:
    """Which of a study's imagery a saved model is applied to."""
    if len(names) > 1 and saved.imagery not in names:
        raise CanopyscaleError(
            f"The saved model was fitted on the imagery {saved.imagery!r}, and this study has "
            f"{', '.join(names)}. Keep only the one to apply it to."
        )
    return saved.imagery if len(names) > 1 else names[0]


def _like_saved(features: FeatureSettings, saved: Predictor) -> FeatureSettings:
    """The saved model's features, wherever the study does not say otherwise."""
    if not saved.definition:
        raise CanopyscaleError(
            "The saved model was fitted on a table's own predictors, which imagery does not give."
        )
    fitted = FeatureDefinition(**saved.definition)
    unsaid = {"preset", "percentiles", "coordinates", "clear_count"} - features.model_fields_set
    return features.model_copy(update={key: getattr(fitted, key) for key in unsaid})


def _require_distinct_names(
    targets: tuple[str, ...], definitions: dict[str, FeatureDefinition]
) -> None:
    taken = {name for each in definitions.values() for name in (*each.names, *each.extras)}
    for target in taken.intersection(targets):
        raise CanopyscaleError(f"reference.target: {target!r} is also a feature. Rename one.")


def _side_rasters(settings: StudySettings) -> Iterator[tuple[str, str]]:
    yield from (
        (f"features.covariates.{k}", url) for k, url in settings.features.covariates.items()
    )
    group = settings.reference and settings.reference.group
    for key, given in ("validation.folds", settings.given_folds), ("reference.group", group):
        if given and names_raster(given):
            yield key, given


def _require_overlap(rasters: dict[str, str], tiles: list[Tile]) -> None:
    for key, url in rasters.items():
        if not outline(source_grid(find_files(url)[0].url), LON_LAT).intersects(ground_of(tiles)):
            raise CanopyscaleError(f"{key}: {url} does not overlap the imagery. Check its CRS.")
