"""How much a model's predictions rest on each feature."""

from dataclasses import replace
from typing import Any

import numpy as np

from canopyscale.models.recipe import Recipe, Rows

MEASURED_ROWS = 500
_ROWS_AT_ONCE = 4096
_MOST_VALUES_FOR_REMOVAL = 5000
_MOST_FEATURES_FOR_REMOVAL = 20


def importance_method(setting: str, rows: int, features: int) -> str:
    """What "auto" means here. Removal multiplies the fits by the number of features."""
    if setting != "auto":
        return setting
    is_small = (
        features <= _MOST_FEATURES_FOR_REMOVAL and rows * features <= _MOST_VALUES_FOR_REMOVAL
    )
    return "removal" if is_small else "permutation"


def errors_without_features(
    method: str, recipe: Recipe, fitted: Any, training: Rows, test: Rows, seed: int
) -> np.ndarray:
    """For each feature, the sum of squared errors on `test` of a model that must do without it."""
    if method == "permutation":
        predicted = predict_shuffled(fitted, test.features, training.features, seed)
    else:
        predicted = np.empty((test.features.shape[1], len(test)))
        for column in range(len(predicted)):
            fewer = replace(training, features=np.delete(training.features, column, axis=1))
            predicted[column] = recipe.fit(fewer, seed).predict(np.delete(test.features, column, 1))
    return np.sum((predicted - test.observed) ** 2, axis=1)


def predict_shuffled(fitted: Any, features: np.ndarray, pool: np.ndarray, seed: int) -> np.ndarray:
    """(features, rows) predictions, with each feature in turn drawn at random from `pool`."""
    donors = pool[np.random.default_rng(seed).integers(len(pool), size=len(features))]
    count, predicted = features.shape[1], []
    batches = min(count, -(-features.size // _ROWS_AT_ONCE))
    for columns in np.array_split(np.arange(count), batches):
        copies = np.tile(features, (len(columns), 1, 1))
        copies[np.arange(len(columns)), :, columns] = donors[:, columns].T
        predicted.append(fitted.predict(copies.reshape(-1, count)))
    return np.concatenate(predicted).reshape(count, -1)
