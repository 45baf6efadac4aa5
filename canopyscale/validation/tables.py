"""The tables that a validation stores. `validation.stage` describes their columns."""

from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from canopyscale.spatial.splitters import compare_means, nearest_distance
from canopyscale.validation.candidate import Candidate
from canopyscale.validation.comparison import Comparison, coverage
from canopyscale.validation.dataset import Dataset
from canopyscale.validation.fitting import least_possible
from canopyscale.validation.held_out import HeldOut
from canopyscale.validation.scores import score

_ROWS_PER_CLASS = 5
_CORRELATED_FEATURES = 20


def report_tables(
    comparison: Comparison, dataset: Dataset, target: str, domain: np.ndarray | None
) -> dict[str, pd.DataFrame]:
    """Every table that applies, by name."""
    scores = comparison.scores(dataset, target)
    chosen = next(iter(comparison.held_out.values()))
    headline = comparison.contest.auto or comparison.selected
    held_out = _held_out(comparison, dataset)
    errors = _errors(comparison, dataset)
    tables = {
        "scores": scores,
        "samples": dataset.places.assign(observed=dataset.observed).reset_index(names="row"),
        "held_out": held_out,
        "calibration": _calibration(comparison.calibration),
        "errors": errors,
        "by_decile": _by_class(chosen, headline, dataset, dataset.observed),
        "importance": _importance(comparison, dataset),
        "correlations": _correlations(dataset, comparison.selected.imagery, target),
    }
    if dataset.positions is not None:
        tables["by_distance"] = _by_class(chosen, headline, dataset, chosen.distance)
        if domain is not None:
            distances = nearest_distance(dataset.positions, domain)
            tables["map_distances"] = pd.DataFrame({"distance": distances})
    for name in "variograms", "variogram_fits", "coefficients":
        tables[name] = _stack(
            job.answers.description[name].assign(imagery=model.imagery, model=model.recipe.name)
            for model, job in comparison.final_jobs.items()
            if name in job.answers.description
        )
    return {name: table for name, table in tables.items() if len(table)}


def split_test(held_out: HeldOut, dataset: Dataset) -> dict[str, float] | None:
    """For a single holdout: the t test of its mean against the training set's."""
    if held_out.fold.max() > 0:
        return None
    test = compare_means(dataset.observed[~held_out.rows], dataset.observed[held_out.rows])
    return {name: value for name, value in asdict(test).items() if np.isfinite(value)}


def _stack(tables: Any) -> pd.DataFrame:
    filled = [table for table in tables if len(table)]
    return pd.concat(filled, ignore_index=True) if filled else pd.DataFrame()


def _held_out(comparison: Comparison, dataset: Dataset) -> pd.DataFrame:
    parts = []
    for split in comparison.splits:
        held_out = comparison.held_out[split.name]
        floors = np.array([least_possible(dataset.observed[fold.train]) for fold in split.folds])
        for candidate, predicted in held_out.predicted.items():
            half_width = held_out.half_width[candidate]
            columns = {
                "row": dataset.places.index,
                "fold": held_out.fold.astype(np.int16),
                "distance": held_out.distance if dataset.frame else np.nan,
                "observed": dataset.observed,
                "predicted": predicted,
                "lower": np.maximum(predicted - half_width, floors[held_out.fold]),
                "upper": predicted + half_width,
            }
            labels = {**candidate._asdict(), "split": split.name}
            parts.append(pd.DataFrame({**labels, **columns})[held_out.rows])
    return _stack(parts)


def _calibration(held_out: HeldOut) -> pd.DataFrame:
    predicted = {candidate.name: values for candidate, values in held_out.predicted.items()}
    return pd.DataFrame({"fold": held_out.fold, "distance": held_out.distance, **predicted})


def _errors(comparison: Comparison, dataset: Dataset) -> pd.DataFrame:
    held_out, rows = next(iter(comparison.held_out.values())), []
    for model in comparison.contest.models:
        jobs = comparison.outer_jobs[model]
        trained_mean = np.mean([dataset.observed[job.train].mean() for job in jobs])
        observed = dataset.observed[held_out.rows]
        for method in model.methods:
            candidate = Candidate(model.imagery, model.recipe.name, method)
            folds = pd.DataFrame([job.answers.training_scores[method] for job in jobs])
            training = {**folds.mean(), "n": round(np.mean([job.train.sum() for job in jobs]))}
            test = score(observed, held_out.predicted[candidate][held_out.rows])
            for name, scores, mean in (
                ("training", training, trained_mean),
                ("test", test, observed.mean()),
            ):
                rows.append({**candidate._asdict(), "set": name, **scores, "mean": mean})
    table = pd.DataFrame(rows)
    for name in "me", "mae", "rmse":
        table[f"{name}_percent"] = 100 * table[name] / table["mean"].where(table["mean"] > 0)
    plain = table.groupby(["imagery", "model", "set"])["rmse"].transform("first")
    improvement = 100 * (plain - table["rmse"]) / plain.where(plain > 0)
    return table.assign(relative_improvement=improvement.where(table["kriging"] != "none"))


def _by_class(
    held_out: HeldOut, candidate: Candidate, dataset: Dataset, values: np.ndarray
) -> pd.DataFrame:
    """Scores in up to ten classes of `values`, of equal counts as far as ties allow."""
    rows = held_out.rows
    values, observed = values[rows], dataset.observed[rows]
    predicted, half_width = (
        held_out.predicted[candidate][rows],
        held_out.half_width[candidate][rows],
    )
    count = int(np.clip(len(values) // _ROWS_PER_CLASS, 1, 10))
    classes = np.searchsorted(np.quantile(values, np.arange(1, count) / count), values)
    return pd.DataFrame(
        {
            "low": values[members].min(),
            "high": values[members].max(),
            "mean": values[members].mean(),
            **score(observed[members], predicted[members]),
            "coverage": coverage((predicted - observed)[members], half_width[members]),
            "width": 2 * pd.Series(half_width[members]).mean(),  # some folds may have no interval
        }
        for members in (classes == number for number in np.unique(classes))
    )


def _importance(comparison: Comparison, dataset: Dataset) -> pd.DataFrame:
    parts = []
    for model in comparison.contest.models:
        jobs = comparison.outer_jobs[model]
        asked = [job.importance for job in jobs if job.importance]
        if not asked:
            continue
        squares = np.sum([job.answers.errors_without for job in jobs], axis=0)  # type: ignore
        rmse = np.sqrt(squares / sum(rows.sum() for _, rows in asked))
        columns = {
            "imagery": model.imagery,
            "model": model.recipe.name,
            "method": asked[0][0],
            "feature": list(dataset.names[model.imagery]),
            "rmse": rmse,
            "importance": 100 * (rmse / rmse.max()) if rmse.max() > 0 else 100.0,
        }
        parts.append(pd.DataFrame(columns).sort_values("rmse", ascending=False, kind="stable"))
    return _stack(parts)


def _correlations(dataset: Dataset, imagery: str, target: str) -> pd.DataFrame:
    """Pearson's r among the target and the features that follow it most closely."""
    table = np.column_stack([dataset.observed, dataset.features[imagery]])
    with np.errstate(divide="ignore", invalid="ignore"):
        matrix = np.corrcoef(table, rowvar=False)
    closest = np.argsort(-np.nan_to_num(np.abs(matrix[0, 1:])), kind="stable")
    kept = np.append(0, 1 + np.sort(closest[:_CORRELATED_FEATURES]))
    names = np.array([target, *dataset.names[imagery]])[kept]
    first, second = (axis.ravel() for axis in np.meshgrid(names, names, indexing="ij"))
    return pd.DataFrame({"first": first, "second": second, "r": matrix[np.ix_(kept, kept)].ravel()})
