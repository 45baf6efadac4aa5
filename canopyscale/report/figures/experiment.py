"""The factorial experiment's accuracy and importance."""

import numpy as np
import pandas as pd

from canopyscale.core.errors import CanopyscaleError, suggest
from canopyscale.report.figures.marks import agreement_panel, rank_rows, span, zero_line
from canopyscale.report.figures.sheet import (
    AROUND_RANKING,
    COLOURS,
    MARKERS,
    Sheet,
    Style,
    below_legend,
    styled,
)
from canopyscale.report.results import Output, Results
from canopyscale.report.wording import capitalised, scenario_name

_METRICS = {"rmse": "RMSE", "me": "Mean error", "r2": "R²"}
_MEASURES = {"impurity": "Share of impurity removed", "permutation": "Rise in MSE when shuffled"}
_MOST_FEATURES = 10


@styled
def example_run_figure(output: Output) -> Sheet:
    """Predicted against observed in the first run of each scenario, at the largest size."""
    results = Results.open(output)
    target = results.target(results.experiment["target"])
    pairs = first_imagery(results.table("experiment/example"))
    limits, products = span(pairs["observed"], pairs["predicted"]), pairs["imagery"].nunique()
    panels = pairs.groupby(["split", "coordinates"], sort=False)
    sheet = Sheet.of(products * len(panels), 2.8, in_groups_of=products)
    for (split, coordinates), scenario in panels:
        for imagery, rows in scenario.groupby("imagery", sort=False):
            title = f"{imagery}: {split}" + ", with coordinates" * bool(coordinates)
            agreement_panel(sheet, title, target, rows, limits)
    return sheet


@styled
def sample_size_figure(output: Output, metric: str = "rmse") -> Sheet:
    """The mean "rmse", "me" or "r2" by sample size, with the range of 95% of the runs."""
    if metric not in _METRICS:
        raise CanopyscaleError(f"There is no metric {metric!r}. {suggest(metric, _METRICS)}")
    results = Results.open(output)
    target = results.target(results.experiment["target"])
    table = first_imagery(results.table("experiment/summary"))
    mean, low, high = (f"{metric}_{end}" for end in ("mean", "low", "high"))
    label = _METRICS[metric] if metric == "r2" else target.with_unit(_METRICS[metric])
    names = table["imagery"].unique().tolist()
    panels = table.groupby(["coordinates", "split"], sort=True)
    sheet = Sheet(len(panels), across=2, height=2.5)
    limits = span(100 * table["size"], margin=0.07)
    step = np.ptp(limits) / 75  # products stand side by side, so that their ranges stay apart
    for (coordinates, split), scenario in panels:
        title = capitalised(scenario_name(split, coordinates))
        axes = sheet.panel(title, "Share of the samples (%)", label, below_legend(len(names)))
        lines = {}
        for place, name in enumerate(names):
            rows = scenario[scenario["imagery"] == name]
            sizes = 100 * rows["size"] + step * (place - (len(names) - 1) / 2)
            style: Style = {"color": COLOURS[place], "marker": MARKERS[place], "lw": 1}
            (lines[name],) = axes.plot(sizes, rows[mean], **style)
            axes.vlines(sizes, rows[low], rows[high], color=COLOURS[place], alpha=0.45, lw=1.6)
        if metric == "me":
            zero_line(axes)
        axes.set(xlim=limits, ylim=span(table[low], table[high]))
    sheet.name_marks(lines)
    return sheet


@styled
def experiment_importance_figure(output: Output) -> Sheet:
    """The leading features of each imagery, by impurity and by out-of-bag permutation."""
    results = Results.open(output)
    results.require_experiment()
    table = first_imagery(results.table("experiment/importance"))
    by_imagery = table.groupby("imagery", sort=False)
    sheet = Sheet.of(2 * len(by_imagery), 3.1, in_groups_of=len(by_imagery))
    margins = below_legend(4, 2, AROUND_RANKING)
    for measure, label in _MEASURES.items():
        column = f"{measure}_mean"
        for imagery, rows in by_imagery:
            means = rows.pivot(index="feature", columns=["split", "coordinates"], values=column)
            ranked = means.mean(axis="columns").sort_values(ascending=False, kind="stable").index
            leading = {*ranked[:_MOST_FEATURES], "lon", "lat", "x", "y"}
            means = means.loc[[name for name in ranked if name in leading]]
            axes = sheet.panel(f"{imagery}: {measure}", label, margins=margins)
            dots = [
                axes.plot(
                    means[split, coordinates],
                    range(len(means)),
                    "D" if coordinates else "o",
                    color=COLOURS[split != "random"],
                    markerfacecolor="none" if coordinates else None,
                    ms=4,
                    mew=0.8,
                )[0]
                for split, coordinates in means
            ]
            axes.set_xlim(span(table[column], 0, margin=0.06))
            rank_rows(axes, means.index.tolist())
    names = [split + ", lon/lat" * bool(located) for split, located in means]
    sheet.name_marks(dict(zip(names, dots, strict=True)), across=2)
    return sheet


def first_imagery(table: pd.DataFrame) -> pd.DataFrame:
    """The rows of as many products as there are colours."""
    return table[table["imagery"].isin(table["imagery"].unique()[: len(COLOURS)])]
