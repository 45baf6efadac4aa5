"""The stored work of the experiment, and of the diagnostics of its residuals.

All tables are Parquet and always present, though some may have no rows. "Scenario" stands for the
columns `imagery, split, coordinates`. Errors are predicted minus observed. `_low` and `_high` are
the 2.5th and 97.5th percentiles across runs.

experiment/summary.json
    `target`; `n` samples; `runs`; `trees`; the `sizes` that were run; `grouping` ("groups",
    "blocks" or "none") and the number of `groups`; `optimism`, a sentence on how far the random
    split flatters the model (empty without both splits); and `notes`, further sentences.
experiment/runs
    `imagery, size, split, coordinates, run, n_train, n_test, rmse, me, r2`.
experiment/groups
    The response by `group`: `count, mean, std, min, p25, p50, p75, max`. The last row, whose group
    is null, is over all samples.
experiment/sizes
    `size, n_total, n_train, n_test` of the random split.
experiment/summary
    Scenario, `size`, mean `n_train` and `n_test`, and `_mean, _low, _high` of `rmse`, `me`, `r2`.
experiment/differences
    Level `second` minus level `first` (as text) of a `factor`, paired by run: scenario and `size`
    (null for the factor itself), `metric`, `difference_mean, _low, _high`, and `verdict`, which is
    "higher", "lower", "tie" when the interval holds zero, or "undefined".
experiment/samples
    `row` in the samples' file, its place columns (`x, y, epsg, lon, lat`, ...), the `group` or
    block that the experiment used, and `observed`.

The rest come from the largest size.

experiment/importance
    Scenario, `feature`, and `_mean, _low, _high` of `impurity` (a share of 1) and of
    `permutation` (the rise in out-of-bag mean squared error).
experiment/example
    The test rows of the first run: scenario, `row, observed, predicted`.
experiment/cells
    Scenario, `row`, the number of `runs` that predicted it without training on it, their mean
    `predicted`, its `residual`, and `spread`, their standard deviation. The spatial split predicts
    a sample only when its whole group is held out; with no such run, the values are NaN.
diagnostics/residual_correlograms
    Scenario, `group, lag, moran_i, expected, variance, n, p_value`, `method` ("contiguity" or
    "distance") and the lag's `distance` in metres. Groups of under 30 samples are left out; if most
    samples lie in such groups, all are taken as one group, "all".
diagnostics/residual_hot_spots
    Scenario, `group, row, residual, gi_star`, and those of `x, y, epsg, lon, lat` that exist.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

from canopyscale.core.errors import CanopyscaleError, suggest
from canopyscale.core.files import RECORDS
from canopyscale.core.fingerprint import fingerprint
from canopyscale.core.folder import Folder
from canopyscale.core.units import Part, Unit
from canopyscale.validation.experiment.settings import ExperimentSettings
from canopyscale.validation.samples import SampleSet

VERSION = 1
TABLES = (
    "runs",
    "groups",
    "sizes",
    "summary",
    "differences",
    "samples",
    "importance",
    "example",
    "cells",
)
DIAGNOSTICS = ("residual_correlograms", "residual_hot_spots")
# Each run's predictions, kept so that more runs can be added.
PREDICTIONS = f"{RECORDS}/experiment"


def experiment_unit(
    output: Folder, samples: SampleSet, settings: ExperimentSettings, seed: int
) -> Unit:
    """The factorial experiment. Its summary is that in `experiment/summary.json`.

    A part is one run of one scenario. Finished parts are kept when `runs`, `splits` or
    `coordinates` change.
    """
    target = samples.targets[0] if settings.target is None else settings.target
    if target not in samples.targets:
        raise CanopyscaleError(
            f"experiment.target = {target!r} is not one of the study's targets. "
            f"{suggest(target, samples.targets)}"
        )

    def experiment() -> Any:
        from canopyscale.validation.experiment.experiment import Experiment

        return Experiment(output, output / PREDICTIONS, samples, target, settings, seed)

    def start() -> Iterator[Part]:
        planned = experiment()
        design = planned.design()
        for scenario in design.scenarios:
            for run in range(settings.runs):
                work = partial(planned.do_run, scenario, design.sizes, run)
                yield Part(planned.run_name(scenario, run), work)

    def finish(results: list[Any]) -> dict[str, Any]:
        tables, summary = experiment().summarise(results)
        for name in TABLES:
            output.write_table(f"experiment/{name}.parquet", tables[name])
        output.write_json("experiment/summary.json", summary)
        return summary

    layout = fingerprint(VERSION, samples.fingerprint, target, settings.sizes, settings.trees, seed)
    paths = (*(f"experiment/{name}.parquet" for name in TABLES), "experiment/summary.json")
    return Unit(
        "experiment", fingerprint(layout, settings), paths, start, finish, layout, (PREDICTIONS,)
    )


def residual_diagnostics_unit(output: Folder, samples: SampleSet, experiment: Unit) -> Unit:
    """Correlograms and Gi* of the experiment's mean residuals, for each group and scenario."""
    paths = tuple(f"diagnostics/{name}.parquet" for name in DIAGNOSTICS)

    def finish(_: list[Any]) -> None:
        from canopyscale.validation.experiment.residuals import diagnose

        places, cells = (
            output.read_table(f"experiment/{name}.parquet") for name in ("samples", "cells")
        )
        for path, table in zip(paths, diagnose(places, cells, samples.cell_size), strict=True):
            output.write_table(path, table)

    return Unit(
        "diagnostics/residuals", fingerprint(VERSION, experiment.fingerprint), paths, finish=finish
    )
