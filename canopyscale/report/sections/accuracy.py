"""How large the errors are, and where."""

from collections.abc import Iterator

import pandas as pd

from canopyscale.report.blocks import Block, Chart
from canopyscale.report.results import Target
from canopyscale.report.wording import amount, distance, level, percent


def blocks(target: Target) -> Iterator[Block]:
    name = (target.name,)
    yield Chart(
        "agreement_figure",
        name,
        "Predicted against observed, and bias",
        "Every prediction is of a sample that was held out. Bias is the mean error in classes of "
        "equal counts. Models pull extremes toward the mean, so high values tend to come out low.",
        f"{target.path('held_out.parquet')}, by_decile.parquet",
    )
    if target.has("map_distances") or _has_distance_classes(target):
        data = target.path("by_distance.parquet")
        yield Chart("distance_figure", name, "Error by distance", _on_distance(target), data)
    scores = target.headline_scores()
    if pd.notna(scores["coverage"]):
        classes = target.table("by_decile").dropna(subset="width")
        width = (classes["width"] * classes["n"]).sum() / classes["n"].sum()
        yield Chart(
            "coverage_figure",
            name,
            "How often the intervals hold",
            f"The {level(target.summary['interval'])} intervals are {amount(width, target.unit)} "
            f"wide on average, and held {percent(scores['coverage'], 1)} of the held-out values. "
            "The promise is for all samples together, and extreme values usually fall short of it.",
            target.path("by_decile.parquet") + ", by_distance.parquet" * target.has("by_distance"),
        )


def _has_distance_classes(target: Target) -> bool:
    return target.has("by_distance") and len(target.table("by_distance")) > 1


def _on_distance(target: Target) -> str:
    reach = f"Validation reached {distance(target.summary['reach'])} from the training samples."
    if not target.has("map_distances"):
        return reach
    places = target.table("map_distances")["distance"]
    usual = places.median()
    if usual < target.table("by_distance")["low"].min():
        verdict = "Most of it is nearer than any held-out sample was, so the map may do better."
    else:
        verdict = "The scores speak for the map as far as the two distributions overlap."
    return (
        f"{reach} Half of the area lies within {distance(usual)} of a sample, and all of it within "
        f"about {distance(places.max())}. {verdict}"
    )
