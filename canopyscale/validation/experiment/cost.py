"""How long an experiment will take."""

import math

from canopyscale.validation.experiment.draws import LEAST_DRAWN, drawn_rows
from canopyscale.validation.experiment.settings import ExperimentSettings

# Seconds on one core of an AMD EPYC. `python -m benchmarks experiment` checks the estimate.
_PER_TREE = 30e-6
_PER_SORTED_VALUE = 4.4e-9  # for one row and feature at one level of a tree
_PER_STEP = 1.8e-9  # for one predicted row at one level


def estimate_core_hours(
    settings: ExperimentSettings, rows: int, features: int, products: int
) -> float:
    """Roughly the processor time for `rows` samples of `features` predictors in each product."""
    seconds = 0.0
    for size in settings.sizes:
        drawn, training = drawn_rows(size, rows)
        if drawn < LEAST_DRAWN:
            continue
        bag = 0.632 * training
        predicted = drawn - bag
        if size == settings.sizes[-1]:  # the other samples, and the permutation importance
            predicted = rows - bag + features * (training - bag)
        growing = bag * (max(1, features // 3) + 2) * _PER_SORTED_VALUE
        seconds += _PER_TREE + math.log2(bag) * (growing + predicted * _PER_STEP)
    scenarios = products * len(settings.splits) * len(settings.coordinates)
    return seconds * settings.trees * settings.runs * scenarios / 3600
