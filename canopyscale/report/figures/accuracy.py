"""The errors of the candidate whose scores are quoted."""

import numpy as np

from canopyscale.core.errors import CanopyscaleError
from canopyscale.report.figures.marks import agreement_panel, distance_scale, span, zero_line
from canopyscale.report.figures.sheet import (
    BLUE,
    INK,
    ORANGE,
    RED,
    Sheet,
    Style,
    below_legend,
    styled,
)
from canopyscale.report.results import Output, Results, rows_with
from canopyscale.report.wording import capitalised, level, split_name

_DISTANCES: dict[str, Style] = {
    "held out": {"color": BLUE},
    "random folds": {"color": ORANGE, "dashes": (3, 1.5)},
    "the area": {"color": INK, "lw": 2},
}


@styled
def agreement_figure(output: Output, target: str | None = None) -> Sheet:
    """Predicted against observed on the chosen and the random split, and bias by decile."""
    subject = Results.open(output).target(target)
    pairs, classes = subject.table("held_out", **subject.headline), subject.table("by_decile")
    limits = span(pairs["observed"], pairs["predicted"])
    sheet = Sheet(len(subject.splits) + 1, height=3.1)
    for split in subject.splits:
        title = capitalised(split_name(split))
        agreement_panel(sheet, title, subject, rows_with(pairs, split=split), limits)
    title = "Bias by decile" if len(classes) == 10 else "Bias by class"
    axes = sheet.panel(title, f"Observed {subject.label}", subject.with_unit("Mean error"))
    for is_high, colour in (True, BLUE), (False, RED):
        side = classes[(classes["me"] >= 0) == is_high]
        axes.vlines(side["mean"], 0, side["me"], color=colour)
        axes.plot(side["mean"], side["me"], "o", color=colour, ms=5)
    zero_line(axes)
    room = subject.headline_scores()["rmse"] / 2  # so that a slight bias looks slight
    limits = span(classes["me"], -room, room, margin=0.08)
    axes.set(xlim=span(classes["mean"], margin=0.08), ylim=limits)
    return sheet


@styled
def distance_figure(output: Output, target: str | None = None) -> Sheet:
    """RMSE by distance to the training data, beside the distances of validation and of the map."""
    subject = Results.open(output).target(target)
    classes = subject.table("by_distance")
    held_out = subject.table("held_out", **subject.headline)
    names = dict(zip(subject.splits, ["held out", "random folds"], strict=False))
    distances = {name: rows_with(held_out, split=key)["distance"] for key, name in names.items()}
    if subject.has("map_distances"):
        distances["the area"] = subject.table("map_distances")["distance"]
    farthest = max(1.0, *(each.max() for each in distances.values()))
    metres, unit = distance_scale(farthest)
    label, margins = f"Distance to the nearest training sample ({unit})", below_legend(3)

    sheet = Sheet(2, across=2, height=2.9)
    errors = sheet.panel("Error", label, subject.with_unit("RMSE"), margins)
    errors.plot(classes["mean"] / metres, classes["rmse"], "o-", color=BLUE)
    errors.set_ylim(0, span(classes["rmse"], 0, margin=0.15)[1])
    shares = sheet.panel("Distances", label, "Share within (%)", margins)
    steps = np.linspace(0, 100, 201)
    lines = {
        name: shares.plot(np.nanpercentile(each, steps) / metres, steps, **_DISTANCES[name])[0]
        for name, each in distances.items()
    }
    shares.legend(lines.values(), lines, loc="lower left", bbox_to_anchor=(0, 1.02), ncols=3)
    shares.set_ylim(0, 102)
    for axes in errors, shares:
        axes.set_xlim(0, 1.03 * farthest / metres)
    return sheet


@styled
def coverage_figure(output: Output, target: str | None = None) -> Sheet:
    """The share of held-out values inside their intervals, by observed value and by distance."""
    subject = Results.open(output).target(target)
    if np.isnan(subject.headline_scores()["coverage"]):
        raise CanopyscaleError(f"{subject.name!r} has too few samples to measure coverage.")
    promised = subject.summary["interval"]
    panels = [("By observed value", f"Observed {subject.label}", subject.table("by_decile"))]
    if subject.has("by_distance"):
        classes = subject.table("by_distance")
        metres, unit = distance_scale(classes["mean"].max())
        label = f"Distance to the nearest training sample ({unit})"
        panels.append(("By distance", label, classes.assign(mean=classes["mean"] / metres)))
    lowest = np.nanmin([promised - 0.15, *(each["coverage"].min() for *_, each in panels)])
    sheet = Sheet(len(panels), across=2, height=2.6)
    for title, label, classes in panels:
        axes = sheet.panel(title, label, "Coverage (%)", below_legend(2))
        (measured,) = axes.plot(classes["mean"], 100 * classes["coverage"], "o-", color=BLUE)
        nominal = axes.axhline(100 * promised, color=INK, lw=0.7, dashes=(4, 3))
        axes.set(xlim=span(classes["mean"]), ylim=(100 * lowest - 4, 102))
    sheet.name_marks({"measured": measured, f"nominal {level(promised)}": nominal})
    return sheet
