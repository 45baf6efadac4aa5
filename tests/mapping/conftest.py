"""Three overlapping tiles across a UTM zone boundary, with a known feature and a linear model."""

from dataclasses import dataclass

import numpy as np
import pytest
from affine import Affine
from odc.geo.geobox import GeoBox

from canopyscale import StepwiseRegressor
from canopyscale.core.folder import Folder
from canopyscale.core.frame import Frame
from canopyscale.core.grid import BANDS, LON_LAT, cell_centres, transform_points
from canopyscale.core.store import Layer, RasterStore
from canopyscale.core.tiles import make_tiles
from canopyscale.core.units import Ledger
from canopyscale.features.definition import FeatureDefinition
from canopyscale.features.reader import FeatureReader
from canopyscale.features.settings import FeatureSettings
from canopyscale.mapping.layers import MapSource, PredictedMap
from canopyscale.mapping.settings import MapSettings
from canopyscale.mapping.stage import map_unit, prediction_unit
from canopyscale.validation.applicability import Applicability
from canopyscale.validation.candidate import Candidate
from canopyscale.validation.fitting import Fit
from canopyscale.validation.intervals import Intervals
from canopyscale.validation.predictor import Predictor
from canopyscale.validation.zonal_error import ErrorModel


def grid_at(left, top, shape, epsg):
    return GeoBox(shape, Affine(30, 0, left, 0, -30, top), f"EPSG:{epsg}")


GRIDS = {
    "a": grid_at(811_020, -1_104_000, (90, 600), 32618),
    "b": grid_at(811_020, -1_105_800, (80, 600), 32618),
    "c": grid_at(169_500, -1_104_000, (140, 100), 32619),
}


@dataclass
class Landscape:
    folder: Folder
    tiles: list
    definition: FeatureDefinition

    @staticmethod
    def height(x, y, crs):
        """What the model predicts: a plane that rises a metre in about 1.1 km."""
        lon, lat = transform_points(x, y, crs, LON_LAT)
        return 30 + 100 * (lon + 72) + 100 * (lat + 10)

    def source(self, tile):
        reader = FeatureReader(self.folder.url(f"{tile.name}.zarr"), tile, self.definition)
        return MapSource(self.folder.url("model"), reader, ("2016-01-01", "2020-12-31"))

    def map(self, root, block_size=None, tiles=None, **settings):
        """Predict and write the COGs."""
        output, settings, tiles = Folder(str(root)), MapSettings(**settings), tiles or self.tiles
        units = [
            prediction_unit(
                output, "maps/h", tile, lambda t=tile: self.source(t), "up", settings, block_size
            )
            for tile in tiles
        ]
        predictions = list(zip(tiles, units, strict=True))
        Ledger(output).complete(units)
        Ledger(output).complete([map_unit(output, "maps/h", *each) for each in predictions])
        return output, PredictedMap("maps/h", self.folder.url("model"), predictions)


@pytest.fixture(scope="session")
def landscape(tmp_path_factory):
    folder = Folder(str(tmp_path_factory.mktemp("landscape")))
    definition = FeatureDefinition.of(FeatureSettings(preset="amazon"), BANDS, 30)
    for name, grid in GRIDS.items():
        store = RasterStore(folder.url(f"{name}.zarr"))
        store.declare(grid, {"nir_p50": Layer("float32", np.nan)}, (256, 256))
        values = Landscape.height(*cell_centres(grid), grid.crs) / 100
        if name == "a":
            values[11:20, 11:30] = np.nan
        store.write({"nir_p50": values}, ...)
        store.finish()
    nir = np.linspace(0.1, 0.5, 30)[:, None]
    model = StepwiseRegressor().fit(nir, 100 * nir[:, 0] + 1e-7 * (-1) ** np.arange(30))
    no_columns = np.zeros(0, int)
    Predictor(
        Candidate("hls", "linear", "none"),
        "height",
        ("nir_p50",),
        definition.model_dump(mode="json"),
        Fit(model, 0.0, {}),
        Frame(32618),
        np.array([[812_000.0, -1_105_000.0]]),
        5000.0,
        Applicability(np.array([0]), np.zeros(1), np.ones(1), nir, 1.0),
        Intervals(0.9, np.zeros(2), no_columns, np.zeros((2, 4)), np.zeros(4), np.log(2)),
        ErrorModel(0.9, np.array([0.37]), np.array([300.0]), shared=0.0),
    ).save(folder / "model")
    return Landscape(folder, make_tiles(GRIDS, GRIDS), definition)
