"""Map forest structure from Landsat time series.

Public names load on first use, so that importing the package costs nothing.
"""

from importlib import import_module
from typing import Any

from canopyscale.core.version import __version__

_MODULE_OF = {
    "CanopyscaleError": "core.errors",
    "ForestRegressor": "models.forest",
    "StepwiseRegressor": "models.stepwise",
    "Study": "study.study",
    "Variogram": "spatial.variogram",
    "canopy_height": "reference.lidar.heights",
    "correlogram": "spatial.correlogram",
    "fit_variogram": "spatial.variogram",
    "hot_spots": "spatial.hot_spots",
    "krige": "spatial.kriging",
    "load_imagery": "imagery.load",
    "predict": "mapping.predict",
    "sample": "reference.sample",
    "temporal_metrics": "features.metrics",
    "validate": "validation.validate",
}
__all__ = ["__version__", *_MODULE_OF]


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'canopyscale' has no attribute {name!r}")
    return getattr(import_module(f"canopyscale.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
