"""What a reader of the scores should also be told."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from canopyscale.models.kinds import KINDS
from canopyscale.validation.intervals import least_rows


def notes_on(summary: Mapping[str, Any], tables: Mapping[str, pd.DataFrame]) -> list[str]:
    """Sentences on a validation, from its summary and tables."""
    return [*_on_samples(summary), *_on_intervals(summary, tables), *_on_models(summary, tables)]


def _on_samples(summary: Mapping[str, Any]) -> list[str]:
    notes, rows = [], summary["n"]
    if summary["available"] > rows:
        notes.append(f"The {summary['available']:,} samples were thinned evenly to {rows:,}.")
    for kind in dict.fromkeys(candidate.model for candidate in summary["candidates"]):
        if (limit := KINDS[kind].max_rows) and limit < rows:
            notes.append(f"The {kind} model is trained on at most {limit:,} evenly spread samples.")
    if (summary["t_test"] or {}).get("p_value", 1) < 0.05:
        notes.append("The training and test sets differ in their means (t test, p < 0.05).")
    return notes


def _on_intervals(summary: Mapping[str, Any], tables: Mapping[str, pd.DataFrame]) -> list[str]:
    notes, level = [], summary["interval"]
    errors = int((tables["calibration"]["fold"] >= 0).sum())
    if level and errors < least_rows(level):
        notes.append(
            f"There are no intervals: calibrating {level * 100:g}% intervals takes "
            f"{least_rows(level)} held-out samples, and there are {errors}."
        )
    elif level and tables["scores"].query("selected")["coverage"].isna().all():
        notes.append("There are too few samples to measure how often the intervals hold.")
    if "map_distances" in tables:
        beyond = (tables["map_distances"]["distance"] > summary["reach"]).mean()
        if beyond >= 0.05:
            notes.append(
                f"{beyond:.0%} of the area lies further from the samples than the "
                f"{summary['reach']:,.0f} m that validation reached. The scores and intervals do "
                "not vouch for that part: where it is mapped, it is marked as not applicable."
            )
    return notes


def _on_models(summary: Mapping[str, Any], tables: Mapping[str, pd.DataFrame]) -> list[str]:
    notes = []
    scores = tables["scores"][tables["scores"]["split"] == summary["split"]]
    selected = scores.loc[scores["selected"], "rmse"].item()
    baselines = scores[scores["model"] == "mean"].set_index("kriging")["rmse"]
    if tables["samples"]["observed"].nunique() == 1:
        notes.append("The target has the same value in every sample, so there is nothing to learn.")
    elif baselines["none"] <= selected:
        notes.append("The selected model predicts no better than the mean of the samples.")
    elif baselines.min() <= selected:
        notes.append("Kriging the samples alone, without features, predicts at least as well.")
    if summary["kriging"] != "none":
        fits = tables.get("variogram_fits", pd.DataFrame(columns=["imagery", "model", "selected"]))
        own = fits[(fits["imagery"] == summary["imagery"]) & (fits["model"] == summary["model"])]
        if not own["selected"].any():
            notes.append("The residuals' variogram is a pure nugget, so kriging changes nothing.")
    return notes
