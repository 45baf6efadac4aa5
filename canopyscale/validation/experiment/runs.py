"""One run of one scenario: a forest at every size. All runs cost about the same."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from canopyscale.core.seeds import derive_seed
from canopyscale.models.forest import ForestRegressor
from canopyscale.validation.experiment.design import Material, Scenario
from canopyscale.validation.experiment.draws import Draws
from canopyscale.validation.scores import score


def fit_run(
    material: Material, scenario: Scenario, sizes: Sequence[float], trees: int, seed: int, run: int
) -> tuple[dict[str, Any], np.ndarray]:
    """The run's scores and importances as JSON, and a prediction for each sample.

    Importances and predictions come from the last and largest size. No sample is predicted by a
    tree that saw it; under the spatial split, those outside the held-out groups are NaN.
    """
    table, observed = material.predictors(scenario.coordinates), material.dataset.observed
    features, draws, scores = table.to_numpy(), Draws(material.groups, seed, run), []
    for size in sizes:
        train, test = draws.split(scenario.split, size)
        forest = ForestRegressor(
            trees,
            random_state=derive_seed(seed, "experiment forest", run, size),
            permutation_importance=size == sizes[-1],
        ).fit(features[train], observed[train])
        predicted = np.full(len(observed), np.nan)
        predicted[test] = forest.predict(features[test])
        measures = score(observed[test], predicted[test])
        counts = {"size": size, "n_train": len(train), "n_test": len(test)}
        scores.append(counts | {name: measures[name] for name in ("rmse", "me", "r2")})

    is_left = np.isnan(predicted)
    if scenario.split == "spatial":
        is_left &= draws.held_out()
    else:
        predicted[train], is_left[train] = forest.oob_prediction_, False
    if is_left.any():
        predicted[is_left] = forest.predict(features[is_left])
    importance = {
        "feature": list(table.columns),
        "impurity": forest.feature_importances_.tolist(),
        "permutation": forest.permutation_importances_.tolist(),
    }
    return {"scores": scores, "importance": importance}, predicted
