"""Reading a tile's features, with those that are cheaper to compute than to store."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import zarr

from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.grid import LON_LAT, Window, centres_at, transform_points
from canopyscale.core.tiles import Tile
from canopyscale.core.warp import average_onto
from canopyscale.features.definition import COORDINATES, FeatureDefinition
from canopyscale.features.neighbourhood import window_statistics


@dataclass(frozen=True)
class FeatureReader:
    """The features of one tile. It holds no open file, so it can travel to workers.

    `url` is the store that `features_unit` wrote, and `covariates` gives each one's raster.
    """

    url: str
    tile: Tile
    definition: FeatureDefinition
    covariates: Mapping[str, str] = field(default_factory=dict)

    def read(self, window: Window, names: Sequence[str] | None = None) -> np.ndarray:
        """Float32 (features, h, w) with NaN for nodata: the predictors, or any `names`.

        A cell's values are the same, bit for bit, in whichever window it is read.
        """
        names = self.definition.names if names is None else names
        out = np.empty((len(names), *(side.stop - side.start for side in window)), np.float32)
        positions = {name: position for position, name in enumerate(names)}
        for name, values in self._layers(window, set(names)):
            if name in positions:
                out[positions[name]] = values
        return out

    def _layers(self, window: Window, wanted: set[str]) -> Iterator[tuple[str, np.ndarray]]:
        """The wanted layers, and any that come with them for free."""
        store = self._open()
        halo = self.definition.halo
        for median, names in self.definition.window_features.items():
            if wanted.intersection(names):
                padded = self._padded(store[median], window, halo)
                yield median, padded[halo:-halo, halo:-halo]
                statistics = window_statistics(padded, self.definition.window_sizes)
                yield from zip(names, statistics, strict=True)
                wanted -= {median, *names}
        if wanted.intersection(COORDINATES):
            x, y = centres_at(self.tile.grid, *np.mgrid[window])
            yield from zip(
                COORDINATES, transform_points(x, y, self.tile.grid.crs, LON_LAT), strict=True
            )
        for name in wanted.difference(COORDINATES):
            if name in self.covariates:
                yield name, average_onto(self.covariates[name], self.tile.grid[window])[0]
            else:
                yield name, store[name][window]

    def _open(self) -> Any:
        store = zarr.open_group(self.url, mode="r", zarr_format=3)
        if not store.attrs["complete"]:
            raise CanopyscaleError(f"{self.url} is unfinished. Run the features stage first.")
        return store

    def _padded(self, layer: zarr.Array, window: Window, halo: int) -> np.ndarray:
        """A window with `halo` more cells on every side, which are NaN beyond the grid."""
        sides = zip(window, self.tile.grid.shape, strict=True)
        reach = [(min(halo, side.start), min(halo, length - side.stop)) for side, length in sides]
        rows, columns = (
            slice(side.start - before, side.stop + after)
            for side, (before, after) in zip(window, reach, strict=True)
        )
        return np.pad(layer[rows, columns], halo - np.array(reach), constant_values=np.nan)
