"""The factorial forest experiment: imagery x sample size x split x coordinates, many times over."""

from canopyscale.validation.experiment.cost import estimate_core_hours
from canopyscale.validation.experiment.settings import ExperimentSettings
from canopyscale.validation.experiment.stage import experiment_unit, residual_diagnostics_unit

__all__ = [
    "ExperimentSettings",
    "estimate_core_hours",
    "experiment_unit",
    "residual_diagnostics_unit",
]
