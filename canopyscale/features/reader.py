"""Reading a tile's features, with those that are cheaper to compute than to store."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.grid import LON_LAT, Window, centres_at, transform_points
from canopyscale.core.store import Blocks, RasterStore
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
        features_of = self.definition.window_features
        medians = [name for name in features_of if wanted.intersection(features_of[name])]
        for median, padded in zip(medians, self._padded(store, medians, window), strict=True):
            yield median, padded[halo:-halo, halo:-halo]
            statistics = window_statistics(padded, self.definition.window_sizes)
            yield from zip(features_of[median], statistics, strict=True)
            wanted -= {median, *features_of[median]}
        if wanted.intersection(COORDINATES):
            x, y = centres_at(self.tile.grid, *np.mgrid[window])
            yield from zip(
                COORDINATES, transform_points(x, y, self.tile.grid.crs, LON_LAT), strict=True
            )
        for name in wanted.intersection(self.covariates):
            yield name, average_onto(self.covariates[name], self.tile.grid[window])[0]
        stored = list(wanted.difference(COORDINATES, self.covariates))
        yield from zip(stored, store.read(stored, window), strict=True)

    def _open(self) -> Blocks:
        store = RasterStore(self.url).blocks()
        if not store.group.attrs["complete"]:
            raise CanopyscaleError(f"{self.url} is unfinished. Run the features stage first.")
        return store

    def _padded(self, store: Blocks, names: Sequence[str], window: Window) -> list[np.ndarray]:
        """Windows with the halo's cells on every side, which are NaN beyond the grid."""
        halo = self.definition.halo
        sides = zip(window, self.tile.grid.shape, strict=True)
        reach = [(min(halo, side.start), min(halo, length - side.stop)) for side, length in sides]
        rows, columns = (
            slice(side.start - before, side.stop + after)
            for side, (before, after) in zip(window, reach, strict=True)
        )
        layers = store.read(names, (rows, columns))
        return [np.pad(each, halo - np.array(reach), constant_values=np.nan) for each in layers]
