"""The experiment's summaries across runs. `experiment.stage` describes their columns."""

import itertools
from collections.abc import Iterable

import numpy as np
import pandas as pd

FACTORS = ["imagery", "size", "split", "coordinates"]
METRICS = ["rmse", "me", "r2"]


def across_runs(table: pd.DataFrame, keys: list[str], values: list[str]) -> pd.DataFrame:
    """For each value, its `_mean` and its 2.5th and 97.5th percentiles, `_low` and `_high`."""
    grouped = table.groupby(keys, sort=False)[values]
    ends = {"mean": grouped.mean(), "low": grouped.quantile(0.025), "high": grouped.quantile(0.975)}
    columns = {f"{value}_{end}": ends[end][value] for value in values for end in ends}
    return pd.DataFrame(columns).reset_index()


def summary_table(runs: pd.DataFrame) -> pd.DataFrame:
    counts = runs.groupby(FACTORS, sort=False)[["n_train", "n_test"]].mean().reset_index()
    return counts.merge(across_runs(runs, FACTORS, METRICS), on=FACTORS)


def paired_differences(runs: pd.DataFrame) -> pd.DataFrame:
    """Each two levels of a factor, compared run by run with the other factors held."""
    parts = []
    for factor in "imagery", "split", "coordinates":
        held = [other for other in FACTORS if other != factor]
        by_level = runs.groupby(factor, sort=False)
        levels = {level: rows.set_index([*held, "run"])[METRICS] for level, rows in by_level}
        for first, second in itertools.combinations(levels, 2):
            differences = (levels[second] - levels[first]).reset_index()
            stacked = differences.melt(held, METRICS, "metric", "difference")
            labels = {"factor": factor, "first": str(first), "second": str(second)}
            parts.append(across_runs(stacked, [*held, "metric"], ["difference"]).assign(**labels))
    ends = [f"difference_{end}" for end in ("mean", "low", "high")]
    table = pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()
    table = table.reindex(columns=["factor", "first", "second", *FACTORS, "metric", *ends])
    low, high = table["difference_low"], table["difference_high"]
    verdict = np.select([low > 0, high < 0, low.isna()], ["higher", "lower", "undefined"], "tie")
    return table.astype({"coordinates": "boolean"}).assign(verdict=verdict)


def optimism(summary: pd.DataFrame, differences: pd.DataFrame, grouping: str) -> str:
    """A sentence on how far the random split flatters the model; empty without both splits."""
    compared = differences[(differences["factor"] == "split") & (differences["metric"] == "rmse")]
    if compared.empty:
        return ""
    size, coordinates = summary["size"].max(), summary["coordinates"].min()
    summary, compared = (
        table[(table["size"] == size) & (table["coordinates"] == coordinates)]
        for table in (summary, compared)
    )
    random, spatial = summary.groupby("split")["rmse_mean"].mean()[["random", "spatial"]]
    sentence = (
        f"With {100 * size:g}% of the samples, RMSE is {random:.3g} on a random split and "
        f"{spatial:.3g} on held-out {grouping}"
    )
    if random >= spatial:
        return f"{sentence}: the random split does not flatter the model."
    sentence += f": the random split understates the error by {1 - random / spatial:.0%}"
    if (compared["verdict"] == "tie").any():
        return f"{sentence} on average, though single runs can show the opposite."
    return f"{sentence}."


def cell_spread(predictions: Iterable[np.ndarray], observed: np.ndarray) -> pd.DataFrame:
    """Each sample's mean prediction and spread over the runs that predicted it, streamed."""
    count, mean, squares = np.zeros((3, len(observed)))
    for predicted in predictions:  # Welford's update
        known = ~np.isnan(predicted)
        count += known
        step = np.where(known, predicted - mean, 0)
        mean += step / np.maximum(count, 1)
        squares += step**2 * (1 - 1 / np.maximum(count, 1))
    mean[count == 0] = np.nan
    spread = np.sqrt(squares / np.where(count > 1, count - 1, np.nan))
    columns = {"predicted": mean, "spread": spread, "residual": mean - observed}
    return pd.DataFrame({"runs": count.astype(int), **columns})


def group_statistics(groups: pd.Series, observed: pd.Series) -> pd.DataFrame:
    """The response in each group, then over all of them in a row whose group is null."""
    described = pd.concat([observed.groupby(groups).describe(), observed.describe().to_frame().T])
    table = described.rename(columns={"25%": "p25", "50%": "p50", "75%": "p75"})
    table.insert(0, "group", [*described.index[:-1], None])
    return table.astype({"count": int}).reset_index(drop=True)
