"""A study's lidar as resumable work: each job stores its cells, and the last step joins them."""

from collections.abc import Iterator, Mapping
from functools import partial

from odc.geo.geobox import GeoBox

from canopyscale.core.files import RECORDS
from canopyscale.core.fingerprint import fingerprint
from canopyscale.core.folder import Folder
from canopyscale.core.units import Part, Unit
from canopyscale.reference.lidar.heights import jobs_for, reference_table
from canopyscale.reference.lidar.jobs import Job, run_job
from canopyscale.reference.lidar.survey import Survey

LIDAR_TABLE = "reference/lidar.parquet"

_ALGORITHM = 2
_JOB_TABLES = f"{RECORDS}/lidar"


def survey_unit(
    output: Folder,
    survey: Survey,
    grids: Mapping[str, GeoBox],
    ground: str = "auto",
    percentile: float = 95,
) -> Unit:
    """Stores `heights_on_grids` at `LIDAR_TABLE`. Its summary is `{"cells": how many}`.

    When files are added or replaced, only the jobs that they reach are done again.
    """
    layout = fingerprint(_ALGORITHM, ground, percentile)

    def start() -> Iterator[Part]:
        for job in jobs_for(survey, grids, ground, percentile):
            name = fingerprint(job)
            yield Part(name, partial(_store_job, job, ground, percentile, output, name))

    def finish(paths: list[str]) -> dict[str, int]:
        table = reference_table(output.read_tables(paths), grids)
        output.write_table(LIDAR_TABLE, table)
        return {"cells": len(table)}

    inputs = fingerprint(layout, survey.clouds, survey.transects, dict(grids))
    return Unit("reference/lidar", inputs, (LIDAR_TABLE,), start, finish, layout, (_JOB_TABLES,))


def _store_job(job: Job, ground: str, percentile: float, output: Folder, name: str) -> str:
    path = f"{_JOB_TABLES}/{name}.parquet"
    output.write_table(path, run_job(job, ground, percentile))
    return path
