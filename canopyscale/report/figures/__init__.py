"""The report's figures, drawn from a finished study's output folder.

Each function returns a Matplotlib figure, which shows itself in a notebook. `target` is by default
the study's first.

>>> map_figure("out", "height").savefig("height.png", dpi=200)  # doctest: +SKIP
"""

from canopyscale.report.figures.accuracy import agreement_figure, coverage_figure, distance_figure
from canopyscale.report.figures.autocorrelation import (
    feature_correlogram_figure,
    residual_correlogram_figure,
    residual_map_figure,
)
from canopyscale.report.figures.experiment import (
    example_run_figure,
    experiment_importance_figure,
    sample_size_figure,
)
from canopyscale.report.figures.maps import candidate_maps_figure, map_figure, samples_figure
from canopyscale.report.figures.models import importance_figure, models_figure, variogram_figure
from canopyscale.report.figures.timeline import timeline_figure

__all__ = [
    "agreement_figure",
    "candidate_maps_figure",
    "coverage_figure",
    "distance_figure",
    "example_run_figure",
    "experiment_importance_figure",
    "feature_correlogram_figure",
    "importance_figure",
    "map_figure",
    "models_figure",
    "residual_correlogram_figure",
    "residual_map_figure",
    "sample_size_figure",
    "samples_figure",
    "timeline_figure",
    "variogram_figure",
]
