"""A study: one settings file and one output folder."""

import os
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, Self

import pandas as pd

from canopyscale.core.cluster import check_workers, connect
from canopyscale.core.errors import CanopyscaleError, suggest
from canopyscale.core.lease import exclusive
from canopyscale.core.units import Ledger
from canopyscale.study.display import Display
from canopyscale.study.inputs import open_inputs
from canopyscale.study.overview import Overview, overview_of
from canopyscale.study.plan import Plan
from canopyscale.study.result import Result, result_of
from canopyscale.study.settings import StudySettings, read_settings
from canopyscale.study.stages import STAGES, units_of


class Study:
    """Checks, runs and reports on a study.

    Parameters
    ----------
    settings
        The tables of a study file, as nested dictionaries. Paths are relative to the working
        folder.

    Examples
    --------
    >>> result = Study.from_file("study.toml").run()  # doctest: +SKIP
    >>> result.scores  # doctest: +SKIP
    """

    def __init__(self, settings: Mapping[str, Any] | StudySettings) -> None:
        self.settings = (
            settings if isinstance(settings, StudySettings) else StudySettings.checked(settings)
        )

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Self:
        return cls(read_settings(path))

    def check(self, *, refresh: bool = False) -> Overview:
        """Validate the inputs and estimate the work, without writing anything."""
        return overview_of(self._plan(refresh=refresh, pin=False))

    def status(self) -> pd.DataFrame:
        """How many units of each stage are `done`, `stale` and `left`."""
        plan, rows = self._plan(pin=False), []
        for stage in STAGES:
            if states := Counter(plan.ledger.states(units_of(plan, stage))):
                rows.append([stage, states["done"], states["stale"], states["left"]])
        return pd.DataFrame(rows, columns=["stage", "done", "stale", "left"])

    def run(
        self,
        until: str | None = None,
        *,
        workers: int | None = None,
        memory: str = "auto",
        scheduler: str | None = None,
        refresh: bool = False,
        quiet: bool = False,
    ) -> Result:
        """Do whatever is not done yet.

        Parameters
        ----------
        until
            The last stage to do.
        workers, memory
            The size of the local cluster that is started when there is no Dask client.
        scheduler
            The address of a Dask scheduler to join.
        refresh
            Search catalogues again. Otherwise a study keeps the scenes of its first search.
        quiet
            Show no progress.
        """
        stages, display = self._stages_until(until), Display(quiet=quiet)
        plan = self._plan(refresh=refresh)
        units = [unit for stage in stages for unit in units_of(plan, stage)]
        computed: Counter[str] = Counter()
        with ExitStack() as stack:
            ledger = Ledger(plan.output, lease := stack.enter_context(exclusive(plan.output)))
            if ledger.pending(units):
                client = stack.enter_context(connect(scheduler, workers, memory))
                check_workers(client, plan.inputs.examples, lease)
            for stage in stages:
                with display.stage(stage) as line:
                    for step in STAGES[stage](plan):
                        line.units += len(step.units)
                        line.computed += ledger.complete(step.units)
                        for unit in step.discards:
                            ledger.discard(unit)
                computed[stage] = line.computed
        return result_of(plan, stages, dict(+computed))

    def _plan(self, *, refresh: bool = False, pin: bool = True) -> Plan:
        return Plan(self.settings, open_inputs(self.settings, refresh=refresh, pin=pin))

    def _stages_until(self, last: str | None) -> list[str]:
        stages = list(STAGES)
        if last is not None and last not in stages:
            raise CanopyscaleError(f"There is no stage {last!r}. {suggest(last, stages)}")
        if last == "cubes" and not self.settings.keep_cubes:
            raise CanopyscaleError("With keep_cubes = false there are no cubes to stop at.")
        return stages[: stages.index(last) + 1] if last else stages
