"""The commands that act on single files."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from canopyscale.core.errors import CanopyscaleError


def lidar(
    files: Annotated[list[str], Argument(help="LAS, LAZ or COPC files, folders or globs.")],
    output: Annotated[Path, Option("--output", "-o", help="The GeoTIFF to write.")],
    resolution: Annotated[float, Option(help="Cell size in metres.")] = 30,
    like: Annotated[str | None, Option(help="A raster whose grid to use.")] = None,
    ground: Annotated[str, Option(help="auto, provided or classify.")] = "auto",
    percentile: Annotated[float, Option(help="Of the first returns' heights.")] = 95,
    crs: Annotated[str | None, Option(help="CRS of the files, such as EPSG:31983.")] = None,
) -> None:
    """Turn point clouds into a raster of canopy height, point count and coverage."""
    from canopyscale.reference.lidar.heights import canopy_height, write_heights

    if output.suffix.lower() not in (".tif", ".tiff"):
        raise CanopyscaleError(f"Heights are written as GeoTIFF, so {output} must end in .tif.")
    if like and output.resolve() == Path(like).resolve():
        raise CanopyscaleError(f"Writing {output} would replace --like. Choose another name.")
    heights = canopy_height(files, resolution, like, ground, crs, percentile)
    write_heights(heights, output)
    typer.echo(f"Wrote {int(heights['height'].count()):,} cells with a height to {output}")


def correlogram(
    raster: Annotated[str, Argument(help="A raster's path or URL.")],
    lags: Annotated[int, Option(help="The highest order of queen contiguity.")] = 12,
    band: Annotated[int, Option(help="The band to read, counted from 1.")] = 1,
    permutations: Annotated[int, Option(help="Shuffles for an envelope.")] = 0,
    seed: Annotated[int, Option(help="Of the shuffles.")] = 0,
) -> None:
    """Print Moran's I at each lag, as CSV."""
    from canopyscale.spatial.correlogram import correlogram

    table = correlogram(raster, lags, permutations=permutations, seed=seed, band=band)
    typer.echo(table.to_csv(index=False, lineterminator="\n"), nl=False)
    if note := table.attrs["note"]:
        typer.echo(note, err=True)
