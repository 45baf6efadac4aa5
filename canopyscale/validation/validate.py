"""Scoring any regressor on a table of samples."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from canopyscale.core.errors import CanopyscaleError, suggest
from canopyscale.models.kinds import KINDS
from canopyscale.models.recipe import Recipe
from canopyscale.models.settings import ModelSettings
from canopyscale.validation.comparison import Contest, compare
from canopyscale.validation.dataset import DESIGN_COLUMNS, Dataset
from canopyscale.validation.settings import ValidationSettings
from canopyscale.validation.splits import Split, make_splits, random_split

_IMAGERY = "samples"
# Layers that describe how the ground was observed, not the ground.
_NOT_PREDICTORS = ("clear_count", "sun_zenith", "view_zenith")


def validate(
    model: Any,
    samples: pd.DataFrame,
    target: str = "height",
    predictors: Sequence[str] | None = None,
    split: Any = "auto",
    folds: Any = 5,
    *,
    block_size: float | None = None,
    buffer: float | None = None,
    kriging: str = "none",
    interval: float | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Cross-validate a model, on the Dask cluster if there is one.

    Parameters
    ----------
    model
        Any scikit-learn regressor, which is cloned and left as it is; the name of a kind, such as
        "svm"; or a list of those, or a dict of them by name, to compare with each other and with
        the baselines.
    samples
        The target and the predictors; for spatial splits and kriging, `x` and `y` in metres or
        `lon` and `lat`; and optionally `group` and `fold`. Rows with gaps are left out.
    predictors
        By default, the numeric columns other than the targets, `clear_count`, zenith angles and
        those that say where a sample is.
    split, block_size, buffer
        As in a study's [validation] table. `split` may also be a scikit-learn splitter.
    folds
        How many; or the column, or an array, that holds each row's fold.
    kriging
        Of the residuals: "none", "simple", "ordinary" or "auto".
    interval
        The level of the prediction intervals whose coverage to measure, such as 0.9.

    Returns
    -------
    DataFrame
        As scores.csv: a row for the chosen split and one for the random split, per candidate.
    """
    table = pd.DataFrame(samples).reset_index(drop=True)
    if not isinstance(folds, int | np.integer):
        if not isinstance(folds, str) and np.shape(folds) != (len(table),):
            raise CanopyscaleError(
                f"`folds` is {folds!r:.60}. Give a number, a column, or a fold for each of the "
                f"{len(table)} rows."
            )
        given = (
            table[_column(table, folds, "folds")] if isinstance(folds, str) else np.asarray(folds)
        )
        table = table.assign(fold=given)
    others = list(getattr(samples, "attrs", {}).get("targets", ()))
    others += [folds] if isinstance(folds, str) else []
    names = _predictors(table, _column(table, target, "target"), predictors, others)
    if interval is not None and not 0 < interval < 1:
        raise CanopyscaleError(f"`interval` is {interval}. Give a level between 0 and 1, like 0.9.")
    kriging = ModelSettings.checked({"kriging": kriging}).kriging
    settings = ValidationSettings.checked(
        {
            "split": split if isinstance(split, str) else "auto",
            "folds": int(folds) if isinstance(folds, int | np.integer) else "fold",
            "block_size": block_size,
            "buffer": buffer,
        }
    )

    is_whole = table[names].replace([np.inf, -np.inf], np.nan).notna().all(axis="columns")
    dataset = Dataset.of_responses(table[is_whole], target, len(table), seed)
    features = table.loc[dataset.places.index, names]
    features = features if all(isinstance(name, str) for name in names) else features.to_numpy()
    dataset = replace(dataset, features={_IMAGERY: features}, names={_IMAGERY: names})
    if isinstance(split, str):
        splits = make_splits(dataset, settings, None, seed)
    elif not hasattr(split, "split"):
        raise CanopyscaleError(f"`split` is {split!r:.60}. Give a name or a scikit-learn splitter.")
    else:
        groups = dataset.places.get("group") if _takes_groups(split) else None
        chosen = Split.of(type(split).__name__, split, len(dataset), groups)
        splits = [chosen, random_split(len(dataset), max(2, len(chosen.folds)), seed)]
    recipes = [(_IMAGERY, recipe) for recipe in _recipes(model, *features.shape)]
    contest = Contest.of(recipes, kriging, dataset, baselines=len(recipes) > 1)
    return compare(dataset, contest, splits, interval, seed).scores(dataset, target)


def _takes_groups(splitter: Any) -> bool:
    return "Group" in type(getattr(splitter, "splitter", splitter)).__name__


def _column(table: pd.DataFrame, name: str, argument: str) -> str:
    if name not in table:
        known = suggest(str(name), map(str, table.columns))
        raise CanopyscaleError(f"The samples have no column {name!r} for `{argument}`. {known}")
    return name


def _predictors(
    table: pd.DataFrame, target: str, given: Sequence[str] | None, others: list[str]
) -> list[str]:
    if not pd.api.types.is_numeric_dtype(table[target]):
        raise CanopyscaleError(f"The target {target!r} is not numeric. Convert it to numbers.")
    if given is None:
        excluded = {target, *DESIGN_COLUMNS, *others}
        given = [
            name
            for name in table.select_dtypes("number")
            if name not in excluded and not str(name).startswith(_NOT_PREDICTORS)
        ]
    names = [
        _column(table, name, "predictors")
        for name in ([given] if isinstance(given, str) else given)
    ]
    if not names or target in names:
        raise CanopyscaleError(
            f"The predictors are {names}. Name at least one column, and not the target {target!r}."
        )
    return list(dict.fromkeys(names))


def _recipes(models: Any, rows: int, features: int) -> list[Recipe]:
    if not isinstance(models, Mapping):
        listed = models if isinstance(models, list | tuple) else [models]
        names = [_name(model) for model in listed]
        unique = [
            f"{name}_{i + 1}" if names.count(name) > 1 else name for i, name in enumerate(names)
        ]
        models = dict(zip(unique, listed, strict=True))
    if not models or (len(models) > 1 and {"mean", "auto"} & set(models)):
        raise CanopyscaleError('Give at least one model, and name none "mean" or "auto".')
    recipes = []
    for name, model in models.items():
        if isinstance(model, str):
            if model not in KINDS:
                raise CanopyscaleError(f"Unknown kind of model {model!r}. {suggest(model, KINDS)}")
            recipes.append(replace(Recipe.of_kind(model, {}, rows, features), name=name))
        elif isinstance(model, type) or not hasattr(model, "fit"):
            raise CanopyscaleError(
                f"`model` is {model!r:.60}. Give a scikit-learn regressor, like ForestRegressor()."
            )
        else:
            recipes.append(Recipe(name, model, is_bounded=False))
    return recipes


def _name(model: Any) -> str:
    """The kind's name for one of ours, else the class's."""
    if isinstance(model, str):
        return model
    kinds = (name for name, kind in KINDS.items() if type(model) is kind.estimator_class())
    return next(kinds, type(model).__name__)
