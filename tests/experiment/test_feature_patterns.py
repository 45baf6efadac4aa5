import numpy as np
import pytest

from canopyscale import correlogram
from canopyscale.core.units import Ledger
from canopyscale.validation.experiment.settings import ExperimentSettings
from canopyscale.validation.experiment.stage import experiment_unit
from canopyscale.validation.feature_patterns import PATH, feature_diagnostics_unit


def test_each_transect_gets_the_correlograms_of_its_own_raster(transects, store):
    output, samples = store(transects.assign(red_p50=transects["height"]))
    blurred = output.read_table(samples.paths["blurred"])
    output.write_table(samples.paths["blurred"], blurred.assign(red_p50=transects["noise"]))
    design = ExperimentSettings(sizes=[0.2], coordinates=[False], runs=1, trees=5)
    experiment = experiment_unit(output, samples, design, 0)
    Ledger(output).complete([experiment])
    Ledger(output).complete([feature_diagnostics_unit(output, samples, experiment)])

    found = output.read_table(PATH).query("group == 'T3'").set_index(["imagery", "lag"])
    own = transects.query("group == 'T3'")
    for imagery, values in ("sharp", own.height), ("sharp - blurred", own.height - own.noise):
        expected = correlogram(np.reshape(values.to_numpy(), (4, 20)), lags=3)["moran_i"]
        assert list(found.loc[imagery, "moran_i"][:3]) == pytest.approx(list(expected), abs=1e-6)
