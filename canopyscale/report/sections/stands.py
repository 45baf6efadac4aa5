"""The plots' own estimates, and the maps summed over zones."""

import io
import re
from collections.abc import Iterator, Sequence

import pandas as pd

from canopyscale.report.blocks import MOST_ROWS, Block, Column, Paragraph, Table
from canopyscale.report.results import Results, Target, rows_with
from canopyscale.report.wording import (
    MISSING,
    candidate_name,
    counted,
    decimals_for,
    level,
    number,
    percent,
)

_MOST_ZONES = 40
_MOST_ESTIMATED = 8
# Each estimate's heading, and its decimals unless they follow from its size.
_ESTIMATES = {
    "plots": ("Plots", 0),
    "mean": ("Mean", None),
    "minimum": ("Minimum", None),
    "maximum": ("Maximum", None),
    "standard_deviation": ("Standard deviation", None),
    "cv": ("Coefficient of variation (%)", 1),
    "standard_error": ("Standard error", None),
    "relative_error": ("Sampling error (%)", 1),
    "lower": ("Mean, lower limit", None),
    "upper": ("Mean, upper limit", None),
    "area_ha": ("Area (ha)", 1),
    "total": ("Total", None),
    "total_lower": ("Total, lower limit", None),
    "total_upper": ("Total, upper limit", None),
    "plots_needed": ("Plots needed for an error of 10%", 0),
}
_PER_HECTARE = "A total is the mean times the hectares, so it suits values per hectare only."


def plot_blocks(results: Results) -> Iterator[Block]:
    if results.output.exists("report/inventory.parquet"):
        yield _estimates(results)
    if results.output.exists("report/correlations.parquet"):
        yield _correlations(results.table("report/correlations"))


def zone_blocks(results: Results, detailed: Sequence[Target]) -> Iterator[Block]:
    if not results.facts.zones:
        return
    if results.output.exists("report/totals.parquet"):
        yield from _totals(results)
    stored = io.BytesIO(results.output.read_bytes("zones.csv"))
    zones = pd.read_csv(stored, converters={"zone": _unquoted, "target": _unquoted})
    for target in detailed:
        yield _zones(target, rows_with(zones, target=target.name, selected=True))


def _unquoted(cell: str) -> str:
    """A name without the quote that keeps a spreadsheet from taking it for a formula."""
    return re.sub(r"^'(?=\s*[=+@-])", "", cell)


def _estimates(results: Results) -> Table:
    table = results.table("report/inventory").set_index("target").astype(float)
    table = table.head(_MOST_ESTIMATED).dropna(axis="columns", how="all")
    keys = [key for key in _ESTIMATES if key in table]
    columns = [Column.of_text("Estimate", [_ESTIMATES[key][0] for key in keys])] + [
        Column(results.target(name).label, [number(row[key], _ESTIMATES[key][1]) for key in keys])
        for name, row in table.iterrows()
    ]
    which = "the plots inside the zones" if results.facts.zones else "the plots"
    caption = f"These treat {which} as a simple random sample. Limits are at 95% confidence."
    return Table(
        "What the plots alone estimate",
        columns,
        f"{caption} {_PER_HECTARE}" if "total" in table else caption,
        "report/inventory.csv",
        "Table 3 of the Eucalyptus paper",
    )


def _correlations(table: pd.DataFrame) -> Table:
    names, matrix = table.iloc[:, 0], table.iloc[:, 1:].to_numpy()
    columns = [Column.of_text("", [f"{place}  {name}" for place, name in enumerate(names, 1)])]
    for place, values in enumerate(matrix.T[:-1], 1):
        cells = [""] * place + [number(r, 2) for r in values[place:]]
        shades = [0.0] * place + pd.Series(values[place:]).fillna(0).tolist()
        columns.append(Column(str(place), cells, shades=shades))
    return Table(
        "Correlations",
        columns,
        "Pearson's r among the targets and the features that follow them most closely. Columns "
        "are numbered as the rows are.",
        "report/correlations.csv",
        "Table 4 of the Eucalyptus paper",
    )


def _totals(results: Results) -> Iterator[Block]:
    everything = results.table("report/totals")
    table = everything.head(MOST_ROWS)
    if table.empty:
        return
    yield Paragraph(
        " ".join(
            f"The selected map of {row.target} totals {number(row.total)} over "
            f"{number(row.covered_ha)} ha, which is {'inside' if row.inside else 'outside'} the "
            f"inventory's interval of {_span(row.inventory_lower, row.inventory_upper)}."
            for row in table[table["selected"]].head(_MOST_ESTIMATED).itertuples()
        )
    )
    headings = {"mean": "Mean", "std": "SD", "min": "Min", "max": "Max", "total": "Total"}
    limits = map(_span, table["inventory_lower"], table["inventory_upper"])
    columns = [
        Column.of_text("Target", table["target"]),
        Column.of_text("Model", map(candidate_name, table["model"], table["kriging"])),
        Column.of_text(
            "Imagery", table["imagery"].where([len(results.facts.imagery) > 1] * len(table))
        ),
        *(Column(heading, [*map(number, table[key])]) for key, heading in headings.items()),
        Column("Inventory's interval", [*limits]),
        Column.of_text("Inside", table["inside"].map({True: "yes", False: "no"})),
    ]
    yield Table(
        "The maps against the inventory",
        columns,
        "Over all zones, with the inventory's 95% interval for the hectares that the map covers. "
        "The selected models are marked.",
        "report/totals.csv",
        "Table 9 of the Eucalyptus paper",
        table["selected"].tolist(),
        len(everything),
    )


def _zones(target: Target, zones: pd.DataFrame) -> Table:
    facts = target.results.facts
    overall = rows_with(pd.DataFrame(facts.zones), target=target.name, selected=True)
    shown = zones if len(zones) <= _MOST_ZONES else zones.nlargest(_MOST_ZONES, "covered_ha")
    figures = [name for name in zones.select_dtypes("number") if name in overall]
    table = pd.concat([shown[figures], overall[figures].astype(float)])
    decimals, whole = decimals_for(table["mean"]), decimals_for(table["total"])
    interval = f"{level(facts.interval)} interval" if facts.interval else ""
    columns = [
        Column.of_text("Zone", [*shown["zone"], f"All {counted(len(zones), 'zone')}"]),
        Column.of_numbers("Area (ha)", table["area_ha"]),
        Column.of_numbers("Mapped (ha)", table["covered_ha"], decimals_for(table["area_ha"])),
        Column.of_numbers(target.with_unit("Mean"), table["mean"], decimals),
        Column(interval, _spans(table, "mean", decimals)),
        Column.of_numbers("SD", table["std"], decimals),
    ]
    caption = "Cells count by the area that a zone covers."
    if table["mean_lower"].notna().any():
        caption += " The intervals allow for errors that are alike in nearby cells."
    if target.unit not in ("m", "cm"):
        columns.append(Column.of_numbers("Total", table["total"], whole))
        columns.append(Column(interval, _spans(table, "total", whole)))
        caption += f" {_PER_HECTARE}"
    columns.append(Column("Applicable", [*map(percent, table["applicable"])]))
    if len(shown) < len(zones):
        caption += f" These are the {len(shown)} zones with the most mapped area."
    marked = [False] * len(shown) + [True]
    return Table(f"Predicted {target.name} by zone", columns, caption, "zones.csv", marked=marked)


def _spans(table: pd.DataFrame, figure: str, decimals: int) -> list[str]:
    ends = zip(table[f"{figure}_lower"], table[f"{figure}_upper"], strict=True)
    return [_span(lower, upper, decimals) for lower, upper in ends]


def _span(lower: float, upper: float, decimals: int | None = None) -> str:
    return MISSING if pd.isna(lower) else f"{number(lower, decimals)} to {number(upper, decimals)}"
