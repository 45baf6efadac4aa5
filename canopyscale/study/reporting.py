"""What the report is told about a study."""

import datetime
import posixpath
from functools import partial

from canopyscale.core.errors import CanopyscaleError, suggest
from canopyscale.core.files import redact
from canopyscale.core.fingerprint import fingerprint
from canopyscale.core.folder import safe_name
from canopyscale.core.grid import cell_size
from canopyscale.core.units import Unit
from canopyscale.mapping.zones import zones_unit
from canopyscale.reference.sources import Gedi, Lidar, Plots, ground_of
from canopyscale.report.facts import Area, Facts, Imagery, Map, Reference
from canopyscale.report.inventory import Inventory
from canopyscale.report.stage import page_unit
from canopyscale.study.plan import Plan

# Of what `summarise_plots` computes. A column of another table can be in any unit.
_STAND_UNITS = {
    "stems": "per ha",
    "basal_area": "m²/ha",
    "mean_diameter": "cm",
    "quadratic_diameter": "cm",
    "mean_height": "m",
    "dominant_height": "m",
    "volume": "m³/ha",
}


def report_unit(plan: Plan, upstream: str) -> Unit:
    """report.html. `upstream` stands for every other result of the study."""
    _require_known_targets(plan)
    skipped = {name: archive.skipped for name, archive in plan.inputs.archives.items()}
    used = fingerprint(upstream, plan.settings.seed, plan.settings.report, skipped)
    return page_unit(plan.output, used, partial(_gather, plan))


def _require_known_targets(plan: Plan) -> None:
    saved, reference = plan.inputs.saved, plan.settings.reference
    targets = (saved.target,) if saved else reference.target if reference else ()
    for name in sorted(set(plan.settings.report.units).difference(targets)):
        remedy = suggest(name, targets) if targets else "Remove it."
        raise CanopyscaleError(f"report.units: {name!r} is not a target of the study. {remedy}")


def _gather(plan: Plan) -> tuple[Facts, Inventory | None]:
    settings, source, saved = plan.settings, plan.inputs.reference, plan.inputs.saved
    intervals = saved.intervals if saved else None
    facts = Facts(
        title=settings.report.title,
        seed=settings.seed,
        imagery=tuple(_imagery(plan, name) for name in plan.inputs.archives),
        area=_area(plan),
        reference=_reference(plan),
        maps=_maps(plan),
        units=_units(plan) | settings.report.units,
        interval=float(intervals.level) if intervals else settings.map.interval,
        zones=_zones(plan),
        has_experiment=plan.experiment is not None,
    )
    if not isinstance(source, Plots):
        return facts, None
    return facts, Inventory(source.plots, source.plot_area, settings.map.zones)


def _imagery(plan: Plan, name: str) -> Imagery:
    archive = plan.inputs.archives[name]
    skipped = set(archive.skipped)
    for (imagery, _), features in plan.features.items():
        if imagery == name:
            skipped.update(plan.ledger.summary(features)["skipped"])
    return Imagery(
        name,
        archive.product,
        archive.level,
        archive.scene_count,
        archive.period,
        days=tuple(sorted({scene.date for scene in archive.scenes})) if archive.period else (),
        features=tuple(plan.inputs.definitions[name].names),
        skipped=tuple(sorted(posixpath.basename(redact(scene)) for scene in skipped)),
    )


def _area(plan: Plan) -> Area | None:
    if not (tiles := plan.inputs.tiles):
        return None
    names = tuple(tile.name for tile in tiles)
    return Area(names, cell_size(tiles[0].grid), ground_of(tiles).bounds)


def _reference(plan: Plan) -> Reference | None:
    source, samples = plan.inputs.reference, plan.sample_set
    if source is None or samples is None or plan.samples is None:
        return None
    summary = plan.ledger.summary(plan.samples)
    return Reference(
        source.kind,
        tuple(file.name for file in source.files),
        samples.targets,
        summary["samples"],
        dict(samples.paths),
        summary["dropped"],
        tuple(map(redact, summary["notes"])),
        summary["period"] and tuple(map(datetime.date.fromisoformat, summary["period"])),
    )


def _maps(plan: Plan) -> tuple[Map, ...]:
    return tuple(
        Map(
            target=model.target,
            selected=model.selected,
            tiles=tuple(f"{model.maps}/{safe_name(tile.name)}.tif" for tile in plan.inputs.tiles),
            **model.describe(),
        )
        for model in plan.models()
        if plan.inputs.tiles
    )


def _units(plan: Plan) -> dict[str, str]:
    source = plan.inputs.reference
    if isinstance(source, Lidar | Gedi):
        return dict.fromkeys(source.settings.target, "m")
    if source and source.settings.inventory:
        return {name: _STAND_UNITS[name] for name in source.settings.target if name in _STAND_UNITS}
    return {}


def _zones(plan: Plan) -> tuple[dict, ...]:
    if not plan.settings.map.zones or not (maps := [*map(plan.predicted, plan.models())]):
        return ()
    return tuple(plan.ledger.summary(zones_unit(plan.output, maps, plan.settings.map)))
