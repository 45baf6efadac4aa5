"""The selected map, and those of other candidates."""

import posixpath
from collections.abc import Iterator

from canopyscale.report.blocks import Block, Chart
from canopyscale.report.results import Target


def blocks(target: Target) -> Iterator[Block]:
    if target.maps:
        folder = posixpath.dirname(target.maps[0].tiles[0])
        caption = (
            "The map is not applicable where its features are unlike those of the samples, or "
            "where it lies further from them than validation reached."
        )
        yield Chart("map_figure", (target.name,), f"Predicted {target.name}", caption, f"{folder}/")
    elif {"x", "lon"} & set(target.table("samples").dropna(axis="columns")):
        caption = "The study has no imagery, and so no map."
        data = target.path("samples.parquet")
        yield Chart("samples_figure", (target.name,), "Where the samples are", caption, data)
    if len(target.maps) > 1:
        yield Chart(
            "candidate_maps_figure",
            (target.name,),
            "The map of each candidate",
            "All share one colour scale.",
            f"{folder}/",
            "Figures 5 to 7 of the Eucalyptus paper",
        )
