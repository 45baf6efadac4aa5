"""The commands that act on a study."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from canopyscale.cli.head_start import prepare_workers

StudyFile = Annotated[Path, Argument(metavar="STUDY", help="The study file.")]
Workers = Annotated[int | None, Option(min=1, help="Local workers; one for each core by default.")]
Refresh = Annotated[bool, Option("--refresh", help="Search catalogues again for new scenes.")]
_USUAL = Path("study.toml")


class Demo(StrEnum):
    amazon = "amazon"
    eucalyptus = "eucalyptus"


def demo(
    folder: Annotated[Path, Argument(help="A new or empty folder.")] = Path("demo"),
    study: Annotated[Demo, Option(help="Which study to simulate.")] = Demo.amazon,
    workers: Workers = None,
) -> None:
    """Simulate a small study in real file formats, then run it."""
    prepare_workers()
    from canopyscale.core.cluster import connect
    from canopyscale.simulate.demo import write_demo

    with connect(workers=workers):
        typer.echo(f"Simulating the {study} study in {folder}", err=True)
        run(write_demo(folder, study))


def init(study: StudyFile = _USUAL) -> None:
    """Write a commented study file."""
    from canopyscale.study.template import write_template

    write_template(study)
    typer.echo(f"Wrote {study}. Point it at your data, then: canopyscale check {study}")


def check(study: StudyFile = _USUAL, refresh: Refresh = False) -> None:
    """Validate the inputs, and print tiles, scenes, tasks, memory and disk."""
    from canopyscale.study.study import Study

    typer.echo(Study.from_file(study).check(refresh=refresh))


def run(
    study: StudyFile = _USUAL,
    until: Annotated[str | None, Option(metavar="STAGE", help="Stop after this stage.")] = None,
    workers: Workers = None,
    memory: Annotated[str, Option(help="Memory of each local worker, such as 2GB.")] = "auto",
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Join this Dask scheduler.")
    ] = None,
    refresh: Refresh = False,
) -> None:
    """Do whatever is not done yet, then print the scores."""
    if not scheduler:
        prepare_workers()
    from canopyscale.study.study import Study

    result = Study.from_file(study).run(
        until, workers=workers, memory=memory, scheduler=scheduler, refresh=refresh
    )
    typer.echo(result)


def status(study: StudyFile = _USUAL) -> None:
    """Show what is done, stale and left."""
    from canopyscale.study.study import Study

    typer.echo(Study.from_file(study).status().to_string(index=False))
