"""The stored predictions, from which COGs, mosaics and zonal totals are all made.

A tile's store holds the predictor's bands for the cells that the tile owns and a rim of one cell
around them. The rim lets a mosaic cross from one UTM zone to the next without gaps; the layer
`owned` tells it apart.
"""

import datetime
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from canopyscale.core.files import overlapped
from canopyscale.core.folder import Folder
from canopyscale.core.grid import Window
from canopyscale.core.store import Blocks, RasterStore
from canopyscale.core.tiles import Tile
from canopyscale.core.units import Unit
from canopyscale.features.reader import FeatureReader

PREDICTION = "prediction"
OWNED = "owned"


@dataclass(frozen=True)
class MapSource:
    """A saved predictor and one tile's features, with what the STAC item should say of them."""

    model_url: str
    reader: FeatureReader
    period: tuple[datetime.date | np.datetime64, datetime.date | np.datetime64] | None = None
    provenance: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class PredictedMap:
    """One map: its folder, its predictor, and each tile with its `prediction_unit`."""

    folder: str
    model_url: str
    predictions: Sequence[tuple[Tile, Unit]]
    selected: bool = True

    @property
    def fingerprints(self) -> list[str]:
        return [unit.fingerprint for _, unit in self.predictions]

    def open(self, output: Folder) -> list["PredictedTile"]:
        """The tiles that had imagery."""
        urls = ((output.url(unit.paths[0]), tile) for tile, unit in self.predictions)
        tiles = overlapped(lambda pair: PredictedTile.open(*pair), urls, output.root)
        return [tile for tile in tiles if "target" in tile.provenance]


@dataclass(frozen=True)
class PredictedTile:
    """A finished store of predictions, open for reading."""

    tile: Tile
    store: Blocks

    @classmethod
    def open(cls, url: str, tile: Tile) -> "PredictedTile":
        return cls(tile, RasterStore(url).blocks())

    @property
    def bands(self) -> tuple[str, ...]:
        return tuple(self.store.group.attrs["bands"])

    @property
    def provenance(self) -> dict[str, Any]:
        return dict(self.store.group.attrs["provenance"])

    def read(self, window: Window, *, rim: bool = False) -> np.ndarray:
        """Float32 (bands, h, w), with NaN where there is no prediction."""
        *bands, owned = self.store.read((*self.bands, OWNED), window)
        values = np.stack(bands)
        if not rim:
            np.copyto(values, np.nan, where=owned == 0)
        return values
