"""The units of a study, and what each depends on."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

from canopyscale.core.files import find_files
from canopyscale.core.fingerprint import fingerprint
from canopyscale.core.folder import Folder, safe_name
from canopyscale.core.grid import cell_size
from canopyscale.core.tiles import Tile
from canopyscale.core.units import Ledger, Unit
from canopyscale.features.reader import FeatureReader
from canopyscale.features.stage import features_unit
from canopyscale.imagery.cubes import cube_unit
from canopyscale.mapping.layers import MapSource, PredictedMap
from canopyscale.mapping.stage import prediction_unit
from canopyscale.reference import stage as sampling
from canopyscale.reference.sources import Plots
from canopyscale.study.inputs import Inputs, imagery_for
from canopyscale.study.settings import StudySettings
from canopyscale.validation.experiment.stage import experiment_unit, residual_diagnostics_unit
from canopyscale.validation.feature_patterns import feature_diagnostics_unit
from canopyscale.validation.samples import SampleSet
from canopyscale.validation.stage import candidates_of, model_unit, validation_unit

# Where a cube and its features belong: the imagery's name and the tile's.
Place = tuple[str, str]


@dataclass(frozen=True)
class Model:
    """A predictor, and the folder of its maps.

    `describe()` gives its imagery, model and kriging, which may be known only once it is fitted.
    A saved model has no `unit`.
    """

    target: str
    maps: str
    url: str
    fingerprint: str
    describe: Callable[[], dict[str, str]]
    unit: Unit | None = None
    selected: bool = True


class Plan:
    """Units follow from the settings and inputs alone, so they are known before any work."""

    def __init__(self, settings: StudySettings, inputs: Inputs) -> None:
        self.settings, self.inputs = settings, inputs
        self.output = Folder(settings.output)
        self.ledger = Ledger(self.output)
        self._tiles = {tile.name: tile for tile in inputs.tiles}

    @cached_property
    def cubes(self) -> dict[Place, Unit]:
        return {
            (name, tile.name): unit
            for tile in self.inputs.tiles
            for name, archive in self.inputs.archives.items()
            if (unit := cube_unit(self.output, name, archive, tile))
        }

    @cached_property
    def features(self) -> dict[Place, Unit]:
        return {place: self._features_of(place, cube) for place, cube in self.cubes.items()}

    @cached_property
    def reference(self) -> list[Unit]:
        """In order; the last one stores the cells."""
        source = self.inputs.reference
        if source is None or not self.inputs.tiles:
            return []
        tiles = source.tiles_under(self.inputs.tiles)
        cells = sampling.reference_unit(self.output, source, tiles, self.inputs.period)
        return [*source.units(self.output, tiles), cells]

    @cached_property
    def samples(self) -> Unit | None:
        source, folds = self.inputs.reference, self.settings.given_folds
        if isinstance(source, Plots) and not self.inputs.tiles:
            return sampling.table_unit(self.output, source, folds)
        if source is None:
            return None
        stored = {}
        for imagery, definition in self.inputs.definitions.items():
            places = [place for place in self.features if place[0] == imagery]
            stored[imagery] = sampling.StoredFeatures(
                definition.names,
                definition.extras,
                {place[1]: self._reader(place) for place in places},
                {place[1]: self._as_read(place) for place in places},
            )
        return sampling.samples_unit(
            self.output, self.reference[-1], source, stored, self.inputs.tiles, folds
        )

    @cached_property
    def sample_set(self) -> SampleSet | None:
        if self.samples is None or self.settings.reference is None:
            return None
        definitions, tiles = self.inputs.definitions, self.inputs.tiles
        predictors = {name: definition.names for name, definition in definitions.items()}
        predictors = predictors or {sampling.TABLE: self.settings.reference.predictors}
        return SampleSet(
            imagery=tuple(predictors),
            paths={name: sampling.samples_path(name) for name in predictors},
            predictors=predictors,
            targets=self.settings.reference.target,
            definitions={sampling.TABLE: {}}
            | {name: each.model_dump(mode="json") for name, each in definitions.items()},
            cell_size=cell_size(tiles[0].grid) if tiles else None,
            domain=sampling.DOMAIN if tiles else None,
            fingerprint=self.samples.fingerprint,
        )

    @cached_property
    def validations(self) -> dict[str, Unit]:
        if (samples := self.sample_set) is None:
            return {}
        study = self.settings
        how = study.model, study.validation, study.map.interval, study.features.eigenvectors
        return {
            target: validation_unit(self.output, samples, target, *how, study.seed)
            for target in samples.targets
        }

    @cached_property
    def experiment(self) -> Unit | None:
        design = self.settings.experiment
        if design is None or self.sample_set is None:
            return None
        return experiment_unit(self.output, self.sample_set, design, self.settings.seed)

    @cached_property
    def diagnostics(self) -> list[Unit]:
        if self.experiment is None or self.sample_set is None:
            return []
        builders = residual_diagnostics_unit, feature_diagnostics_unit
        return [build(self.output, self.sample_set, self.experiment) for build in builders]

    def models(self) -> Iterator[Model]:
        """The selected model of each target, and the other candidates once those are known."""
        if saved := self.inputs.saved:
            url, imagery = (
                str(self.settings.model.saved),
                imagery_for(saved, [*self.inputs.archives]),
            )
            described = saved.candidate._replace(imagery=imagery)._asdict
            maps = f"maps/{safe_name(saved.target)}"
            yield Model(saved.target, maps, url, fingerprint(find_files(url)), described)
        for target, validation in self.validations.items():
            is_wanted = self.settings.map.candidates and self.ledger.state(validation) == "done"
            others = candidates_of(self.output, target) if is_wanted else []
            for other in [None, *(c for c in others if self.settings.map.maps_candidate(c.model))]:
                assert self.sample_set
                unit = model_unit(
                    self.output, self.sample_set, target, self.settings.model, validation, other
                )
                maps = f"maps/{safe_name(target)}" + (f"/{other.name}" if other else "")
                url, describe = self.output.url(unit.name), partial(self.ledger.summary, unit)
                yield Model(target, maps, url, unit.fingerprint, describe, unit, other is None)

    def predicted(self, model: Model) -> PredictedMap:
        predictions = []
        for tile in self.inputs.tiles:
            places = [
                p for name in self.inputs.archives if (p := (name, tile.name)) in self.features
            ]
            upstream = fingerprint(model.fingerprint, [self._as_read(place) for place in places])
            source = partial(self._map_source, model, tile)
            unit = prediction_unit(
                self.output, model.maps, tile, source, upstream, self.settings.map
            )
            predictions.append((tile, unit))
        return PredictedMap(model.maps, model.url, predictions, model.selected)

    def _features_of(self, place: Place, cube: Unit) -> Unit:
        """Its summary takes over the cube's list of skipped scenes, which may outlive the cube."""
        definition, min_clear = self.inputs.definitions[place[0]], self.settings.features.min_clear
        tile = self._tiles[place[1]]
        unit = features_unit(self.output, place[0], tile, cube, definition, min_clear)
        return replace(unit, finish=lambda parts: unit.finish(parts) | self.ledger.summary(cube))

    def _map_source(self, model: Model, tile: Tile) -> MapSource | None:
        described = model.describe()
        place, archive = (
            (described["imagery"], tile.name),
            self.inputs.archives[described["imagery"]],
        )
        if place not in self.features:
            return None
        provenance = described | {"product": archive.product, "seed": self.settings.seed}
        return MapSource(model.url, self._reader(place), archive.period, provenance)

    def _reader(self, place: Place) -> FeatureReader:
        url = self.output.url(self.features[place].paths[0])
        covariates = {name: file.url for name, file in self.inputs.covariates.items()}
        return FeatureReader(
            url, self._tiles[place[1]], self.inputs.definitions[place[0]], covariates
        )

    def _as_read(self, place: Place) -> str:
        """The fingerprint of stored features together with those that are computed on reading."""
        definition = self.inputs.definitions[place[0]]
        return fingerprint(self.features[place].fingerprint, definition, self.inputs.covariates)
