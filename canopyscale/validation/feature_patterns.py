"""The spatial pattern of the features themselves, which a random split lets a model exploit.

diagnostics/feature_correlograms.parquet
    For the experiment's largest groups: `group, imagery, feature, lag, distance, moran_i, expected,
    variance, n, p_value, method`. The features are the medians of the bands and of the zenith
    angles. An `imagery` such as "l2 - l1" is the difference between two products.
"""

import itertools
from typing import Any

import pandas as pd

from canopyscale.core.fingerprint import fingerprint
from canopyscale.core.folder import Folder
from canopyscale.core.tasks import parallel_map
from canopyscale.core.units import Unit
from canopyscale.validation.samples import SampleSet

PATH = "diagnostics/feature_correlograms.parquet"

_VERSION = 1
_MEDIANS = [f"{name}_p50" for name in ("red", "nir", "swir1", "swir2", "sun_zenith", "view_zenith")]
_MOST_GROUPS, _LEAST_SAMPLES = 20, 30
_COLUMNS = "group imagery feature lag distance moran_i expected variance n p_value method".split()  # noqa: SIM905


def feature_diagnostics_unit(output: Folder, samples: SampleSet, experiment: Unit) -> Unit:
    def finish(_: list[Any]) -> None:
        places = output.read_table("experiment/samples.parquet").set_index("row")
        if places["group"].value_counts().max() < _LEAST_SAMPLES:
            places = places.assign(group="all")
        sizes = places["group"].value_counts().head(_MOST_GROUPS)
        layers = _layers(output, samples)
        members = (places[places["group"] == name] for name in sizes.index[sizes >= _LEAST_SAMPLES])
        groups = [(rows, layers.loc[rows.index]) for rows in members if layers.shape[1]]
        tables = parallel_map(_correlograms, groups, samples.cell_size)
        output.write_table(PATH, pd.concat(tables or [pd.DataFrame()]).reindex(columns=_COLUMNS))

    digest = fingerprint(_VERSION, experiment.fingerprint)
    return Unit("diagnostics/features", digest, (PATH,), finish=finish)


def _layers(output: Folder, samples: SampleSet) -> pd.DataFrame:
    """Columns by imagery and feature."""
    layers = {
        name: output.read_table(samples.paths[name]).filter(_MEDIANS) for name in samples.imagery
    }
    for first, second in itertools.combinations(samples.imagery, 2):
        layers[f"{first} - {second}"] = (layers[first] - layers[second]).filter(_MEDIANS[:4])
    return pd.concat(layers, axis=1)


def _correlograms(
    group: tuple[pd.DataFrame, pd.DataFrame], cell_size: float | None
) -> pd.DataFrame:
    from canopyscale.validation.experiment.residuals import Layout

    places, layers = group
    layout, name = Layout.of(places, cell_size), places["group"].iloc[0]
    return pd.concat(
        layout.correlogram(values.to_numpy(float)).assign(
            group=name, imagery=imagery, feature=feature
        )
        for (imagery, feature), values in layers.items()
    )
