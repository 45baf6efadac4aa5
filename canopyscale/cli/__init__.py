"""The command line. Commands hold no logic, and import what they need only when they run."""

import gc
import sys

import typer

from canopyscale.cli import inventory, rasters, studies
from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.version import __version__

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,  # it prints local variables, which may hold tokens
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    studies.demo,
    studies.init,
    studies.check,
    studies.run,
    studies.status,
    rasters.lidar,
    rasters.correlogram,
    inventory.inventory,
):
    app.command()(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"canopyscale {__version__}")
        raise typer.Exit


@app.callback()
def _overview(
    version: bool = typer.Option(False, "--version", callback=_print_version, help="Print it."),
) -> None:
    """Map forest structure from Landsat time series."""


def main() -> None:
    gc.set_threshold(50_000)  # collecting during the imports takes a fifth of their time
    try:
        app(prog_name="canopyscale")
    except (CanopyscaleError, OSError) as error:
        from canopyscale.core.files import redact

        sys.exit(f"Error: {redact(str(error))}")
