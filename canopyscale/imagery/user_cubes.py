"""A user's own Zarr cube as a source: each of its time steps is a scene."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pandas as pd
import xarray as xr
from affine import Affine
from odc.geo.geobox import GeoBox

from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.files import find_files, redact
from canopyscale.core.fingerprint import fingerprint
from canopyscale.core.folder import Folder
from canopyscale.core.store import RasterStore
from canopyscale.imagery.painting import paint_layer
from canopyscale.imagery.placement import place
from canopyscale.imagery.products import ANGLE_LAYERS, CUBE, role_named
from canopyscale.imagery.recipe import Recipe, is_unflagged
from canopyscale.imagery.scaling import Scaling
from canopyscale.imagery.scenes import Asset, Scene

_FILL_ATTRIBUTES = ("_FillValue", "nodata", "missing_value")
_DIMENSIONS = {
    **dict.fromkeys(("time", "date", "t"), "time"),
    **dict.fromkeys(("y", "lat", "latitude", "northing"), "y"),
    **dict.fromkeys(("x", "lon", "longitude", "easting"), "x"),
    **dict.fromkeys(("band", "bands", "variable"), "band"),
}


def is_cube(url: str) -> bool:
    return not url.startswith("http") and any(map(Folder(url).exists, ("zarr.json", ".zgroup")))


class UserCube:
    """A cube's variables by role, undecoded and not yet read, each (time, y, x)."""

    def __init__(self, url: str, crs: str | None) -> None:
        self.url, self.name = url, redact(url)
        with self._naming_damage():
            stored = RasterStore(url).open(chunks=None, mask_and_scale=False, decode_coords="all")
        self.attributes = stored.attrs
        names = {name: _DIMENSIONS.get(str(name).lower(), name) for name in stored.dims}
        dataset = stored.rename({old: new for old, new in names.items() if old != new})
        if not {"time", "y", "x"} <= set(dataset.indexes) or dataset["time"].dtype.kind != "M":
            raise CanopyscaleError(
                f"{self.name} has the dimensions {tuple(stored.dims)}. A cube needs the "
                "coordinates time (as dates), y and x."
            )
        arrays = {str(name): array for name, array in dataset.data_vars.items() if array.ndim == 3}
        for array in dataset.data_vars.values():
            if array.ndim == 4 and "band" in array.indexes:
                arrays |= {str(band): array.sel(band=band) for band in array["band"].values}
        self.variables = {
            role: array for name, array in arrays.items() if (role := role_named(name))
        }
        if not self.variables:
            raise CanopyscaleError(
                f"{self.name} has the variables {list(arrays)}. Name its bands blue, green, red, "
                "nir, swir1 and swir2."
            )
        self.dates = pd.DatetimeIndex(dataset["time"].values)
        self.grid = self._grid(next(iter(self.variables.values())), dataset, crs)

    def _grid(self, array: xr.DataArray, dataset: xr.Dataset, crs: str | None) -> GeoBox:
        mappings = (
            v.attrs.get("crs_wkt") or v.attrs.get("spatial_ref") for v in dataset.variables.values()
        )
        crs = next(filter(None, mappings), None) or array.odc.crs or dataset.attrs.get("crs") or crs
        if not crs:
            raise CanopyscaleError(f'{self.name} has no CRS. Set it, as in crs = "EPSG:32719".')
        x, y = (dataset[axis].values.astype(float) for axis in ("x", "y"))
        dx, dy = self._step(x), self._step(y)
        return GeoBox((len(y), len(x)), Affine(dx, 0, x[0] - dx / 2, 0, dy, y[0] - dy / 2), crs)

    def _step(self, centres: np.ndarray) -> float:
        steps = np.diff(centres)
        if not steps.size or np.ptp(steps) >= 0.05 * abs(steps[0]):
            raise CanopyscaleError(
                f"{self.name} needs evenly spaced x and y, at least two of each. Resample it."
            )
        return float(f"{steps.mean():.12g}")

    @property
    def dates_per_chunk(self) -> int:
        array = next(iter(self.variables.values()))
        chunks = array.encoding["preferred_chunks"]
        return next(
            size for name, size in chunks.items() if _DIMENSIONS.get(name.lower()) == "time"
        )

    def scenes(self) -> list[Scene]:
        version = fingerprint(find_files(self.url))
        scenes = []
        for position, stamp in enumerate(self.dates):
            if pd.isna(stamp):
                raise CanopyscaleError(f"Time step {position} of {self.name} has no date.")
            assets = dict.fromkeys(self.variables, Asset(self.url, version, position))
            scenes.append(Scene(stamp.isoformat(), stamp.date(), CUBE, assets))
            scenes[-1].place(self.grid)
        return scenes

    def read(self, role: str, **selection: object) -> np.ndarray:
        with self._naming_damage():
            return self.variables[role].isel(selection).transpose("time", "y", "x").values

    @contextmanager
    def _naming_damage(self) -> Iterator[None]:
        try:
            yield
        except CanopyscaleError:
            raise
        except (KeyError, OSError, RuntimeError, TypeError, ValueError) as error:
            raise CanopyscaleError(
                f"Cannot read {self.name} as a Zarr cube: {redact(str(error))}. Write it again "
                "with xarray's `to_zarr`."
            ) from error

    def scaling(self, role: str, recipe: Recipe) -> Scaling:
        """The user's, else the cube's own."""
        attributes = self.variables[role].attrs
        fills = (attributes[key] for key in _FILL_ATTRIBUTES if key in attributes)
        stated = Scaling.stated(
            next(fills, None), *map(attributes.get, ("scale_factor", "add_offset"))
        )
        return stated if role in ANGLE_LAYERS else stated.replaced_by(recipe)


class CubeSlab:
    """Several dates of a cube, read together because its chunks may span them."""

    def __init__(self, scenes: Sequence[Scene], recipe: Recipe, grid: GeoBox) -> None:
        self.recipe, self.first = recipe, recipe.bands[0]
        self.cube = UserCube(scenes[0].assets[self.first].url, recipe.crs)
        self.placement = place(self.cube.grid, grid)
        self.positions = [scene.assets[self.first].band for scene in scenes]
        if self.placement:
            rows, columns = self.placement.window
            self.stored = {
                role: self.cube.read(role, time=self.positions, y=rows, x=columns)
                for role in scenes[0].assets
            }

    def paint(self, scene: Scene, canvas: np.ndarray) -> None:
        if not self.placement:
            return
        index = self.positions.index(scene.assets[self.first].band)
        clear = np.ones(self.placement.shape, bool)
        for role in CUBE.flags.keys() & self.stored.keys():
            clear &= is_unflagged(self.stored[role][index], self.recipe.patterns(CUBE, role))
        with self.placement.surface(canvas) as surface:
            for layer, (role, step) in zip(surface, self.recipe.steps.items(), strict=True):
                stored, scaling = self.stored[role][index], self.cube.scaling(role, self.recipe)
                if role == self.first:
                    scaling.refuse_unscaled(stored[::16, ::16], f"{self.cube.name} at {scene.date}")
                paint_layer(stored, clear, scaling, step, layer, self.placement.corner)
