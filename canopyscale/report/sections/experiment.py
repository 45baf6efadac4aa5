"""The factorial experiment and its diagnostics: the Amazon paper's tables and figures."""

from collections.abc import Iterator

import pandas as pd

from canopyscale.report.blocks import (
    MOST_ROWS,
    Block,
    Chart,
    Column,
    Heading,
    Notes,
    Paragraph,
    Table,
)
from canopyscale.report.results import Results, rows_with
from canopyscale.report.wording import counted, decimals_for, level, number

_MOST_GROUPS = 40
_BARS = "Dots are means over the runs, and bars reach from the 2.5th to the 97.5th percentile."


def blocks(results: Results) -> Iterator[Block]:
    if not results.facts.has_experiment:
        return
    design = results.experiment
    largest = level(max(design["sizes"]))
    if design["optimism"]:
        yield Paragraph(design["optimism"], True)
    yield Paragraph(
        f"Forests of {counted(design['trees'], 'tree')} were fitted to {design['target']} in "
        f"{counted(design['runs'], 'run')} for each imagery, sample size, split and choice of "
        "coordinates. All of them share the same draws, so comparisons are paired."
    )
    yield Notes(design["notes"])
    yield _groups(results)
    yield _sizes(results.table("experiment/sizes"))
    yield Heading("Accuracy across runs")
    caption = f"The test samples of the first run, at {largest} of the samples."
    yield _chart(3, "example_run_figure", "One run", caption, "experiment/example")
    for figure, metric, title in (4, "rmse", "RMSE"), (5, "me", "Mean error"):
        title = f"{title} by sample size"
        yield _chart(figure, "sample_size_figure", title, _BARS, "experiment/summary", metric)
    yield from _differences(results)
    caption = f"The leading features at {largest} of the samples, as means over the runs."
    title = "Importance in the forests"
    yield _chart(7, "experiment_importance_figure", title, caption, "experiment/importance")
    yield from _diagnostics(results)


def _diagnostics(results: Results) -> Iterator[Block]:
    residuals, features = "diagnostics/residual_correlograms", "diagnostics/feature_correlograms"
    has_residuals, has_features = (
        results.table(name)["moran_i"].notna().any() for name in (residuals, features)
    )
    if has_residuals or has_features:
        yield Heading("Spatial autocorrelation")
    if has_residuals:
        caption = (
            "Moran's I is near 0 where errors at that distance are unrelated. Dashed lines are "
            "models with coordinates. The groups shown have the weakest, a middling and the "
            "strongest pattern at the first lag."
        )
        title = "Correlograms of the residuals"
        yield _chart(6, "residual_correlogram_figure", title, caption, residuals)
        caption = (
            "Means over the runs that did not train on a sample; grey ones were held out too "
            "seldom. Long groups are turned to lie along the page. Blue is predicted too high, and "
            "red too low. Gi* beyond ±2 marks a cluster of such errors."
        )
        title, data = "Where the residuals are", "diagnostics/residual_hot_spots"
        yield _chart(9, "residual_map_figure", title, caption, data)
    if has_features:
        caption = (
            "Medians over time in the largest group, and differences between products. A feature "
            "that varies smoothly tells a model where it is, and a random split rewards that."
        )
        title = "Correlograms of the features"
        yield _chart(8, "feature_correlogram_figure", title, caption, features)


def _chart(figure: int, function: str, title: str, caption: str, data: str, *given: str) -> Chart:
    after = f"Figure {figure} of the Amazon paper"
    return Chart(function, given, title, caption, f"{data}.parquet", after)


def _groups(results: Results) -> Table:
    groups = results.table("experiment/groups")
    shown = pd.concat([groups[:-1].head(_MOST_GROUPS), groups[-1:]])
    decimals = decimals_for(shown["mean"])
    headings = {"mean": "Mean", "std": "SD", "min": "Min", "p25": "P25", "p50": "P50"}
    headings |= {"p75": "P75", "max": "Max"}
    columns = [
        Column.of_text("Group", [*shown["group"][:-1], "All"]),
        Column.of_numbers("Samples", shown["count"], 0),
        *(Column.of_numbers(text, shown[key], decimals) for key, text in headings.items()),
    ]
    return Table(
        f"Observed {results.target(results.experiment['target']).label} by group",
        columns,
        data="experiment/groups.parquet",
        after="Table 1 of the Amazon paper",
        marked=[False] * (len(shown) - 1) + [True],
        total=len(groups),
    )


def _sizes(sizes: pd.DataFrame) -> Table:
    shown = sizes.head(MOST_ROWS)
    headings = {"n_total": "Drawn", "n_train": "Training", "n_test": "Test"}
    return Table(
        "Sample sizes",
        [Column.of_text("Share of the samples", map(level, shown["size"]))]
        + [Column.of_numbers(text, shown[key], 0) for key, text in headings.items()],
        "Of the random split. The spatial split's counts vary with the groups that it holds out.",
        "experiment/sizes.parquet",
        "Table 2 of the Amazon paper",
        total=len(sizes),
    )


def _differences(results: Results) -> Iterator[Table]:
    largest = max(results.experiment["sizes"])
    table = rows_with(results.table("experiment/differences"), metric="rmse", size=largest)
    if table.empty:
        return
    shown, decimals = table.head(MOST_ROWS), decimals_for(table["difference_high"])
    words = {"True": "with coordinates", "False": "without"}
    changes = [
        " against ".join(
            words[each] if row.factor == "coordinates" else each for each in (row.second, row.first)
        )
        for row in shown.itertuples()
    ]
    ends = zip(shown["difference_low"], shown["difference_high"], strict=True)
    columns = [
        Column.of_text("Comparison", changes),
        Column.of_text("Imagery", shown["imagery"]),
        Column.of_text("Split", shown["split"]),
        Column.of_text("Coordinates", shown["coordinates"].map({True: "yes", False: "no"})),
        Column.of_numbers("Difference", shown["difference_mean"], decimals),
        Column("Across runs", [f"{number(a, decimals)} to {number(b, decimals)}" for a, b in ends]),
        Column.of_text("RMSE is", shown["verdict"].replace("tie", "a tie")),
    ]
    yield Table(
        "Paired differences in RMSE",
        columns,
        f"At {level(largest)} of the samples. A difference is a tie when its range across runs, "
        "from the 2.5th to the 97.5th percentile, holds zero.",
        "experiment/differences.parquet",
        marked=shown["verdict"].isin(["higher", "lower"]).tolist(),
        total=len(table),
    )
