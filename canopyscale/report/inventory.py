"""What the plots say by themselves, and whether the maps agree.

Each table is stored in `report/`, as CSV and as Parquet.

inventory
    By `target`, the fields of `SamplingEstimates` at 95% confidence and a wanted error of 10%, and
    the zones' `area_ha`. With zones, only the plots inside them count.
totals
    For each map, over all zones: `target, imagery, model, kriging, selected, covered_ha, mean, std,
    min, max, total, total_lower, total_upper`; the inventory's interval for the same hectares,
    `inventory_lower` and `inventory_upper`; and whether the total lies `inside` it.
correlations
    The matrix of Pearson's r among the targets and the features that follow them most closely.
    The first column names the rows.
"""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from canopyscale.core.polygons import read_polygons
from canopyscale.reference.inventory.sampling import sampling_estimates
from canopyscale.report.results import CANDIDATE, Results
from canopyscale.validation.samples import EIGENVECTOR

if TYPE_CHECKING:
    from geopandas import GeoDataFrame

_MOST_TARGETS, _MOST_FEATURES = 6, 14
_TOTALS = ["covered_ha", "mean", "std", "min", "max", "total", "total_lower", "total_upper"]


@dataclass(frozen=True)
class Inventory:
    """Every measured plot, a plot's square metres, and the location of the study's zones."""

    plots: "GeoDataFrame"
    plot_area: float | None = None
    zones: str | None = None

    def in_zones(self) -> pd.DataFrame:
        if not self.zones:
            return self.plots
        zones = read_polygons(self.zones)
        anchors = self.plots.representative_point().to_crs(zones.crs)
        return self.plots.iloc[np.unique(zones.sindex.query(anchors, "intersects")[0])]


def store_tables(results: Results, inventory: Inventory) -> None:
    estimates = _estimates(results, inventory)
    tables = {"inventory": estimates, "correlations": _correlations(results)}
    if results.facts.zones and len(estimates):
        tables["totals"] = _totals(pd.DataFrame(results.facts.zones), estimates)
    for name, table in tables.items():
        if len(table):
            results.output.write_table(f"report/{name}.parquet", table)
            results.output.write_csv(f"report/{name}.csv", table)


def _estimates(results: Results, inventory: Inventory) -> pd.DataFrame:
    plots, rows = inventory.in_zones(), []
    hectares = float(results.facts.zones[0]["area_ha"] or 0) if results.facts.zones else 0
    for target in results.targets:
        values = plots[target].dropna()
        # Plots that overlap, or are measured twice, can add up to more than the forest.
        do_fit = len(values) * (inventory.plot_area or 0) <= hectares * 10_000
        if len(values) > 1:
            plot_area = inventory.plot_area if do_fit else None
            estimates = sampling_estimates(values, plot_area, hectares or None)
            rows.append({"target": target, **asdict(estimates), "area_ha": hectares or None})
    return pd.DataFrame(rows)


def _totals(zones: pd.DataFrame, estimates: pd.DataFrame) -> pd.DataFrame:
    table = zones[["target", *CANDIDATE, "selected"]].join(zones[_TOTALS].astype(float))
    table = table.merge(estimates[["target", "lower", "upper"]]).dropna(subset="total")
    lower, upper = (table.pop(end) * table["covered_ha"] for end in ("lower", "upper"))
    inside = table["total"].between(lower, upper)
    return table.assign(inventory_lower=lower, inventory_upper=upper, inside=inside)


def _correlations(results: Results) -> pd.DataFrame:
    assert results.facts.reference
    first, targets = results.target(), list(results.targets[:_MOST_TARGETS])
    features = first.table("correlations", first=first.name)["second"].iloc[1:].tolist()
    features = [name for name in features if not name.startswith(EIGENVECTOR)]
    path = results.facts.reference.samples_paths[first.summary["imagery"]]
    matrix = results.output.read_table(path, targets + features).corr()
    closest = matrix.loc[features, targets].abs().max(axis="columns").nlargest(_MOST_FEATURES)
    kept = targets + [name for name in features if name in closest]
    return matrix.loc[kept, kept].reset_index(names="")
