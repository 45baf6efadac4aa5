import numpy as np
import pandas as pd
import pytest
from scipy.ndimage import gaussian_filter

from canopyscale.core.fingerprint import fingerprint
from canopyscale.core.folder import Folder
from canopyscale.validation.samples import SampleSet


@pytest.fixture
def transects():
    """Ten simulated transects of 4 x 20 cells, with a smooth effect that no feature explains."""
    random = np.random.default_rng(0)
    number, row, column = np.indices((10, 4, 20)).reshape(3, -1)
    hidden = gaussian_filter(random.normal(size=(10, 4, 20)), (0, 2, 2)).ravel()
    signal, noise = random.normal(size=(2, len(row)))
    x, y = 400_045.0 + 90 * column + 5_400 * number, 8_900_045.0 + 90 * row
    return pd.DataFrame(
        {
            "x": x,
            "y": y,
            "epsg": 32719,
            "lon": -70 + (x - 400_000) / 110_000,
            "lat": -10 + (y - 8_900_000) / 110_000,
            "group": [f"T{each}" for each in number],
            "height": 30 + 3 * signal + 2 * hidden / hidden.std(),
            "signal": signal,
            "noise": noise,
            "other": random.normal(size=len(row)),
        }
    )


@pytest.fixture
def store(tmp_path):
    """Writes a table as the samples of a sharp and a blurred product, and returns where."""

    def write(table, name="out", predictors=("signal", "noise", "other"), targets=("height",)):
        output = Folder(str(tmp_path / name))
        paths = {imagery: f"samples/{imagery}.parquet" for imagery in ("sharp", "blurred")}
        output.write_table(paths["sharp"], table)
        output.write_table(paths["blurred"], table.assign(signal=table.other.to_numpy()[::-1]))
        digest = fingerprint(table.to_csv(), predictors)
        names = dict.fromkeys(paths, predictors)
        return output, SampleSet(tuple(paths), paths, names, targets, {}, 90.0, None, digest)

    return write
