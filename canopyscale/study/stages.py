"""The order of a study's work. A stage whose inputs are absent has no steps."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from canopyscale.core.fingerprint import fingerprint
from canopyscale.core.tasks import thread_count
from canopyscale.core.units import Unit
from canopyscale.mapping.mosaic import mosaic_unit
from canopyscale.mapping.stage import map_unit
from canopyscale.mapping.zones import zones_unit
from canopyscale.study.plan import Plan
from canopyscale.study.reporting import report_unit
from canopyscale.validation.stage import scores_unit

_THREADS_PER_CUBE = 32


@dataclass(frozen=True)
class Step:
    """Units that can be done side by side, and those that are not needed afterwards."""

    units: Sequence[Unit]
    discards: Sequence[Unit] = ()


def _cubes(plan: Plan) -> Iterator[Step]:
    if plan.settings.keep_cubes:
        yield Step(list(plan.cubes.values()))


def _features(plan: Plan) -> Iterator[Step]:
    if plan.settings.keep_cubes:
        yield Step(list(plan.features.values()))
        return
    # Just enough cubes at a time to keep the cluster busy, each removed once it is reduced.
    waiting = list(plan.features)
    while waiting:
        count = 1 + thread_count() // _THREADS_PER_CUBE
        wave, waiting = waiting[:count], waiting[count:]
        needed = [place for place in wave if plan.ledger.state(plan.features[place]) != "done"]
        yield Step([plan.cubes[place] for place in needed])
        yield Step([plan.features[place] for place in wave], [plan.cubes[place] for place in wave])


def _reference(plan: Plan) -> Iterator[Step]:
    return (Step([unit]) for unit in plan.reference)


def _samples(plan: Plan) -> Iterator[Step]:
    if plan.samples:
        yield Step([plan.samples])


def _validation(plan: Plan) -> Iterator[Step]:
    if plan.validations:
        yield Step(list(plan.validations.values()))
        yield Step([scores_unit(plan.output, plan.validations)])


def _experiment(plan: Plan) -> Iterator[Step]:
    if plan.experiment:
        yield Step([plan.experiment])


def _diagnostics(plan: Plan) -> Iterator[Step]:
    yield Step(plan.diagnostics)


def _model(plan: Plan) -> Iterator[Step]:
    yield Step([model.unit for model in plan.models() if model.unit])


def _maps(plan: Plan) -> Iterator[Step]:
    if not plan.inputs.tiles:
        return
    output, settings = plan.output, plan.settings.map
    maps = [plan.predicted(model) for model in plan.models()]
    tiles = [(each.folder, tile, unit) for each in maps for tile, unit in each.predictions]
    yield Step([prediction for _, _, prediction in tiles])
    yield Step([map_unit(output, *each) for each in tiles])
    if settings.mosaic:
        yield Step([mosaic_unit(output, each, settings) for each in maps])
    if settings.zones and maps:
        yield Step([zones_unit(output, maps, settings)])


def _report(plan: Plan) -> Iterator[Step]:
    earlier = [stage for stage in STAGES if stage not in ("cubes", "features", "report")]
    upstream = [*plan.features.values(), *(u for stage in earlier for u in units_of(plan, stage))]
    yield Step([report_unit(plan, fingerprint([unit.fingerprint for unit in upstream]))])


STAGES: dict[str, Callable[[Plan], Iterator[Step]]] = {
    "cubes": _cubes,
    "features": _features,
    "reference": _reference,
    "samples": _samples,
    "validation": _validation,
    "experiment": _experiment,
    "diagnostics": _diagnostics,
    "model": _model,
    "maps": _maps,
    "report": _report,
}


def units_of(plan: Plan, stage: str) -> list[Unit]:
    return [unit for step in STAGES[stage](plan) for unit in step.units]
