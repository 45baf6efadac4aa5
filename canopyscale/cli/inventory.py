"""The `inventory` command."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from canopyscale.core.errors import CanopyscaleError


def _column(holding: str) -> typer.models.OptionInfo:
    return Option(
        help=f"Column of {holding}.",
        metavar="COLUMN",
        rich_help_panel="Columns, where their names are not the usual ones",
    )


def inventory(
    trees: Annotated[Path, Argument(help="A table or vector file with a row for each stem.")],
    output: Annotated[Path, Option("--output", "-o", help="The CSV file of plots to write.")],
    plot_area: Annotated[str | None, Option(help="Square metres, or a column.")] = None,
    locations: Annotated[
        Path | None, Option(help="A file of plot positions, if the tree list has none.")
    ] = None,
    volume_equation: Annotated[
        tuple[float, float, float] | None,
        Option(help="Coefficients of ln V = B0 + B1 ln D + B2 ln H.", metavar="B0 B1 B2"),
    ] = None,
    form_factor: Annotated[float | None, Option(help="f in V = f * basal area * H.")] = None,
    dominant: Annotated[list[str] | None, Option(help="A code of dominant trees.")] = None,
    dead: Annotated[list[str] | None, Option(help="A code of dead trees.")] = None,
    total_area: Annotated[float | None, Option(help="Hectares of forest, for totals.")] = None,
    confidence: Annotated[float, Option(help="Level of the confidence intervals.")] = 0.95,
    error: Annotated[float, Option(help="Wanted sampling error, in percent.")] = 10,
    sheet: Annotated[str | None, Option(help="The sheet or layer to read.")] = None,
    crs: Annotated[str | None, Option(help="CRS of the coordinates, such as EPSG:31983.")] = None,
    plot: Annotated[str | None, _column("plot names")] = None,
    stratum: Annotated[str | None, _column("strata within which plots are numbered")] = None,
    diameter: Annotated[str | None, _column("diameters (cm)")] = None,
    circumference: Annotated[str | None, _column("circumferences (cm)")] = None,
    height: Annotated[str | None, _column("heights (m)")] = None,
    status: Annotated[str | None, _column("codes for dominant and dead trees")] = None,
    tree_volume: Annotated[str | None, _column("tree volumes (m3)")] = None,
    x: Annotated[str | None, _column("eastings or longitudes")] = None,
    y: Annotated[str | None, _column("northings or latitudes")] = None,
) -> None:
    """Summarise a tree list by plot, and print the sampling estimates."""
    from canopyscale.core.files import find_files
    from canopyscale.core.folder import Folder
    from canopyscale.reference.inventory.sampling import sampling_table
    from canopyscale.reference.inventory.summary import summarise_plots

    inputs = find_files([trees, locations] if locations else trees)
    if output.exists() and any(output.samefile(file.url) for file in inputs):
        raise CanopyscaleError(f"{output} is an input. Give the output another name.")
    if output.suffix.lower() != ".csv":
        raise CanopyscaleError(f"The plots are written as CSV, so {output} must end in .csv.")
    plots = summarise_plots(
        trees,
        sheet=sheet,
        locations=locations,
        x=x,
        y=y,
        crs=crs,
        plot=plot,
        stratum=stratum,
        plot_area=plot_area,
        diameter=diameter,
        circumference=circumference,
        height=height,
        status=status,
        dominant=dominant or None,
        dead=dead or None,
        volume_equation=volume_equation,
        form_factor=form_factor,
        tree_volume=tree_volume,
    )
    estimates = sampling_table(plots, total_area, confidence, error) if len(plots) > 1 else None
    Folder(str(output.absolute().parent)).write_csv(output.name, plots)
    typer.echo(f"Wrote {len(plots)} plots with {plots['trees'].sum()} living trees to {output}")
    if "volume" not in plots:
        typer.echo("For volume, add --volume-equation, --form-factor or --tree-volume.")
    if estimates is not None:
        typer.echo(f"\nSimple random sampling, per hectare, at {confidence:.0%} confidence:")
        typer.echo(estimates.to_string(float_format="{:.2f}".format))
