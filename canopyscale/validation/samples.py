"""The stored sample tables that validation and fitting read."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

EIGENVECTOR = "eigenvector_"  # and a number: a feature that is added to the stored samples


@dataclass(frozen=True)
class SampleSet:
    """Where a study's samples are, and what their columns mean.

    Attributes
    ----------
    imagery
        The products to compare. Their tables hold the same rows in the same order.
    paths
        Each product's Parquet file, relative to the output folder.
    predictors
        Each product's feature columns, in order.
    targets
        The response columns. A row without a value is left out for that target alone.
    definitions
        Each product's feature definition as JSON; empty for a table without imagery.
    cell_size
        Of the map, in metres; None without imagery.
    domain
        A Parquet file (`x, y, epsg, lon, lat`) of a few thousand evenly spread places that the map
        covers, relative to the output folder; None when there is no map.
    fingerprint
        Of all of the above, contents included.
    """

    imagery: tuple[str, ...]
    paths: Mapping[str, str]
    predictors: Mapping[str, tuple[str, ...]]
    targets: tuple[str, ...]
    definitions: Mapping[str, dict[str, Any]]
    cell_size: float | None
    domain: str | None
    fingerprint: str
