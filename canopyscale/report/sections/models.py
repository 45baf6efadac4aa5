"""The candidates, and what each model learned. A study of plots shows every model in detail."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from canopyscale.report.blocks import MOST_ROWS, Block, Chart, Column, Paragraph, Table
from canopyscale.report.results import CANDIDATE, Target, rows_with
from canopyscale.report.wording import (
    amount,
    decimals_for,
    number,
    p_value,
    percent,
    split_name,
)

_MOST_CANDIDATES = 200
_METHODS = {"removal": "refitted without it", "permutation": "given shuffled values for it"}


def blocks(target: Target) -> Iterator[Block]:
    summary, is_detailed = target.summary, target.results.is_plot_study
    shown = {key: summary[key] for key in (["imagery"] if is_detailed else ["imagery", "model"])}

    def paper(item: str) -> str:
        return f"{item} of the Eucalyptus paper" if is_detailed else ""

    yield _candidates(target)
    if "p_value" in (summary["t_test"] or {}):
        yield Paragraph(_t_test(summary["t_test"], target.unit))
    if is_detailed:
        yield Chart(
            "models_figure",
            (target.name,),
            "Predicted against observed, by model",
            "Held-out samples, before kriging.",
            target.path("held_out.parquet"),
            paper("Figure 3"),
        )
        yield from _errors(target, target.table("errors", **shown))
    if target.has("coefficients") and len(terms := target.table("coefficients", **shown)):
        yield replace(_coefficients(target, terms), after=paper("Table 5"))
    if target.has("importance"):
        method = _METHODS[target.table("importance", **shown)["method"].iloc[0]]
        yield Chart(
            "importance_figure",
            (target.name,),
            "What the models rest on",
            f"A feature's importance is the held-out RMSE of the model {method}, as a percentage "
            "of the largest such RMSE. Features that stand in for each other all score low.",
            target.path("importance.parquet"),
            paper("Figure 2"),
        )
    if target.has("variograms") and len(target.table("variograms", imagery=summary["imagery"])):
        yield Chart(
            "variogram_figure",
            (target.name,),
            "Variograms of the residuals",
            "A rising curve means that nearby errors are alike, which kriging can use. A flat one "
            "is a pure nugget. Larger dots stand for more pairs.",
            target.path("variograms.parquet"),
            paper("Figure 4"),
        )
        if is_detailed:
            yield _variogram_fits(target)


def _candidates(target: Target) -> Table:
    split = target.summary["split"]
    random = rows_with(target.scores, split="random")[[*CANDIDATE, "rmse"]]
    table = rows_with(target.scores, split=split).merge(random, on=CANDIDATE, suffixes=("", "_"))
    is_headline = (table[CANDIDATE] == pd.Series(target.headline)).all(axis="columns")
    roles = (
        pd.Series("", table.index).mask(is_headline, "quoted").mask(table["selected"], "selected")
    )
    roles = roles.mask(table["model"] == "mean", "baseline")
    order = roles.map({"quoted": 0, "selected": 1, "": 2, "baseline": 3})
    ranked = table.assign(role=roles, order=order).sort_values(["order", "rmse"], kind="stable")
    table = ranked.groupby("order").head(_MOST_CANDIDATES)
    is_baseline, decimals = table["model"] == "mean", decimals_for(table["rmse"])
    names = table["model"].mask(is_baseline, "mean only")
    names = names.mask(is_baseline & (table["kriging"] != "none"), "kriging only")
    imagery = table["imagery"].mask(is_baseline | (table["imagery"].nunique() == 1))
    bars = (table["rmse"] / table["rmse"].max()).fillna(0).tolist()
    columns = [
        Column.of_text("Model", names),
        Column.of_text("Kriging", table["kriging"]),
        Column.of_text("Imagery", imagery),
        replace(Column.of_numbers(target.with_unit("RMSE"), table["rmse"], decimals), bars=bars),
        Column.of_numbers(
            "Random RMSE", table["rmse_"].where([split != "random"] * len(table)), decimals
        ),
        Column.of_numbers("MAE", table["mae"], decimals),
        Column.of_numbers("Mean error", table["me"], decimals),
        Column.of_numbers("R²", table["r2"], 2),
        Column("Coverage", [*map(percent, table["coverage"])]),
        Column.of_text("", table["role"]),
    ]
    caption = f"Scored on {split_name(split)}."
    if target.headline != target.selected:
        caption += (
            " The winner's own score is optimistic, because it was picked for that score. The row "
            "“auto” repeats the choice inside each fold, and is the one to quote."
        )
    marked = (table["order"] < 2).tolist()
    return Table(
        "Every candidate", columns, caption, "scores.csv", marked=marked, total=len(ranked)
    )


def _t_test(test: dict[str, float], unit: str) -> str:
    verdict = "differ" if test["p_value"] < 0.05 else "do not differ"
    return (
        f"The training set has a mean of {amount(test['mean_a'], unit)} and the test set of "
        f"{amount(test['mean_b'], unit)}. They {verdict} significantly (Student's t = "
        f"{number(test['t'], 2)}, {test['df']:g} degrees of freedom, p {_equals(test['p_value'])})."
    )


def _equals(p: float) -> str:
    return "< 0.001" if p < 0.001 else f"= {p_value(p)}"


def _errors(target: Target, errors: pd.DataFrame) -> Iterator[Block]:
    decimals, data = decimals_for(errors["rmse"]), target.path("errors.parquet")
    is_plain = errors["kriging"] == "none"
    gains = errors["relative_improvement"].abs().groupby([errors["model"], errors["kriging"]])
    is_changed = gains.transform("max") > 1e-6
    headings = {"me": "ME", "mae": "MAE", "rmse": "RMSE"}
    for rows, title, caption, after in (
        (
            errors[is_plain],
            "Errors on the training and the test set",
            "Percentages are of the set's mean. Only the test rows say how well a model predicts.",
            "Table 6",
        ),
        (
            errors[is_changed],
            "Errors with the residuals kriged",
            "Improvement is the fall in RMSE that kriging brings. Below zero, it did harm. "
            "Models that it leaves unchanged are left out.",
            "Table 8",
        ),
    ):
        columns = [
            Column.of_text("Model", rows["model"]),
            Column.of_text("Kriging", rows["kriging"].mask(is_plain)),
            Column.of_text("Set", rows["set"]),
            Column.of_numbers("n", rows["n"], 0),
            *(Column.of_numbers(text, rows[key], decimals) for key, text in headings.items()),
            *(
                Column.of_numbers(f"{t} %", rows[f"{key}_percent"], 1)
                for key, t in headings.items()
            ),
            Column.of_numbers("Improvement %", rows["relative_improvement"], 1),
        ]
        if len(rows):
            yield Table(title, columns, caption, data, f"{after} of the Eucalyptus paper")
    if not is_plain.all() and not is_changed.any():
        yield Paragraph(
            "Kriging the residuals changed no model's errors: the training samples show no "
            "spatial pattern in them."
        )


def _coefficients(target: Target, terms: pd.DataFrame) -> Table:
    fit, shown = terms.iloc[0], terms.head(MOST_ROWS)
    columns = [
        Column.of_text("Term", shown["term"]),
        Column("Estimate", [*map(number, shown["estimate"])]),
        Column("Standard error", [*map(number, shown["std_error"])]),
        Column.of_numbers("t", shown["t"], 2),
        Column("p", [*map(p_value, shown["p_value"])]),
        Column.of_numbers("VIF", shown["vif"], 1),
    ]
    caption = (
        f"Fitted to all samples: R² {number(fit['r2'], 2)}, adjusted R² "
        f"{number(fit['adjusted_r2'], 2)}, residual standard error "
        f"{amount(fit['residual_error'], target.unit)}. The terms were selected on the same "
        "samples, so these p-values are too small."
    )
    data = target.path("coefficients.parquet")
    return Table("The linear model", columns, caption, data, total=len(terms))


def _variogram_fits(target: Target) -> Table:
    imagery = target.summary["imagery"]
    table = target.table("variograms", imagery=imagery)[["model"]].drop_duplicates()
    if target.has("variogram_fits"):
        fits = target.table("variogram_fits", imagery=imagery, selected=True)
        table = table.merge(fits, how="left")
    table = table.reindex(
        columns=["model", "shape", "nugget", "partial_sill", "range", "rae", "sre"]
    )
    sill = table["nugget"] + table["partial_sill"]
    columns = [
        Column.of_text("Model", table["model"]),
        Column.of_text("Variogram", table["shape"].astype(object).fillna("pure nugget")),
        Column.of_numbers("Nugget", table["nugget"], decimals_for(sill)),
        Column.of_numbers("Sill", sill),
        Column.of_numbers("Range (m)", table["range"], 0),
        Column.of_numbers("RAE", table["rae"], 3),
        Column.of_numbers("SRE", table["sre"], 2),
    ]
    return Table(
        "The selected variograms",
        columns,
        "The sill includes the nugget. RAE and SRE are the mean and the spread of the standardised "
        "leave-one-out errors, ideally 0 and 1. With a pure nugget, kriging changes nothing. "
        "These are fitted to all samples; the errors above used variograms of the training set.",
        target.path("variogram_fits.parquet") if target.has("variogram_fits") else "",
        "Table 7 of the Eucalyptus paper",
    )
