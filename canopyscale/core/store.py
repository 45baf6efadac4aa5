"""Zarr stores of rasters, which plain `xarray.open_zarr` reads correctly."""

import base64
import struct
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
import zarr
from odc.geo.geobox import GeoBox
from zarr.codecs import BloscCodec

from canopyscale.core.errors import CanopyscaleError, require_known_format
from canopyscale.core.folder import Folder
from canopyscale.core.grid import grid_coordinates
from canopyscale.core.version import FORMAT_VERSION

# Zstandard would save a fifth of the bytes, and take three times as long each way.
_COMPRESSOR = BloscCodec(cname="lz4", clevel=5, shuffle="shuffle")


@dataclass(frozen=True)
class Layer:
    """How one variable is stored. Users see `stored * scale`, and NaN in place of `fill`."""

    dtype: str
    fill: float
    scale: float | None = None


@dataclass(frozen=True)
class RasterStore:
    """Variables on one grid, (y, x) or (time, y, x). One task writes each chunk."""

    url: str

    def declare(
        self,
        grid: GeoBox,
        layers: Mapping[str, Layer],
        chunks: tuple[int, ...],
        times: Sequence[np.datetime64] | np.ndarray | None = None,
        attributes: Mapping[str, Any] | None = None,
    ) -> None:
        """Write the metadata and mark the store unfinished. Chunks already there are kept."""
        stamp = {"canopyscale_format": FORMAT_VERSION, "complete": False, **(attributes or {})}
        coordinates = grid_coordinates(grid)
        if times is not None:
            coordinates["time"] = xr.DataArray(np.asarray(times, "datetime64[ns]"), dims="time")
        group = zarr.open_group(self.url, mode="a", use_consolidated=False)
        group.attrs.put(stamp)
        for name in [*coordinates, *(f"{name}/zarr.json" for name in layers)]:
            Folder(self.url).remove(name)
        shape = (*([] if times is None else [len(times)]), *grid.shape)
        dimensions = ("time", "y", "x")[-len(shape) :]
        for name, coordinate in coordinates.items():
            variable = xr.conventions.encode_cf_variable(coordinate.variable)
            variable.attrs.pop("_FillValue", None)
            group.create_array(
                name,
                data=variable.values,
                dimension_names=[str(dimension) for dimension in variable.dims],
                attributes=variable.attrs,
            )
        for name, layer in layers.items():
            group.create_array(
                name,
                shape=shape,
                chunks=chunks,
                dtype=layer.dtype,
                fill_value=layer.fill,
                compressors=_COMPRESSOR,
                dimension_names=dimensions,
                attributes=_cf_attributes(layer),
            )

    def array(self, name: str, *, writable: bool = False) -> zarr.Array:
        """One variable as stored, unscaled. Tasks read and write blocks through this."""
        return zarr.open_array(f"{self.url}/{name}", mode="r+" if writable else "r", zarr_format=3)

    def finish(self) -> None:
        """Mark the store whole, once every chunk is written."""
        zarr.open_group(self.url, mode="r+", use_consolidated=False).attrs["complete"] = True
        with warnings.catch_warnings():  # xarray looks for this, and warns when it is missing
            warnings.filterwarnings("ignore", "Consolidated metadata")
            zarr.consolidate_metadata(self.url)

    def open(self, **options: Any) -> xr.Dataset:
        """The store as a lazy Dataset. An unfinished one is refused: its gaps look like nodata."""
        dataset = xr.open_zarr(self.url, consolidated=False, **options)
        require_known_format(dataset.attrs.get("canopyscale_format", 1), self.url)
        if not dataset.attrs.get("complete", True):
            raise CanopyscaleError(f"{self.url} is unfinished. Run its study again to finish it.")
        return dataset


def _cf_attributes(layer: Layer) -> dict[str, Any]:
    # xarray expects a float's fill value as base64, since JSON has no NaN.
    is_float = np.dtype(layer.dtype).kind == "f"
    fill = base64.b64encode(struct.pack("<d", layer.fill)).decode() if is_float else layer.fill
    scale = {} if layer.scale is None else {"scale_factor": layer.scale}
    return {"_FillValue": fill, "grid_mapping": "spatial_ref", "coordinates": "spatial_ref"} | scale
