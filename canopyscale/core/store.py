"""Zarr stores of rasters, which plain `xarray.open_zarr` reads correctly."""

import base64
import struct
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import setitem
from typing import Any

import numpy as np
import xarray as xr
import zarr
from odc.geo.geobox import GeoBox
from zarr.codecs import BloscCodec
from zarr.storage import MemoryStore

from canopyscale.core.errors import CanopyscaleError, require_known_format
from canopyscale.core.files import overlapped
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
class Blocks:
    """An open store, from which tasks read blocks of unscaled values."""

    url: str
    group: Any  # a zarr.Group

    def read(self, names: Iterable[str], where: tuple[slice, ...]) -> list[np.ndarray]:
        return overlapped(lambda name: self.group[name][where], names, self.url)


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
        # Drafted in memory, because Zarr would make eight requests in a row for each variable.
        files: dict[str, Any] = {}
        group = zarr.create_group(MemoryStore(files), attributes=stamp)
        shape = (*([] if times is None else [len(times)]), *grid.shape)
        dimensions = ("time", "y", "x")[-len(shape) :]
        for name, coordinate in coordinates.items():
            variable = xr.conventions.encode_cf_variable(coordinate.variable)
            variable.attrs.pop("_FillValue", None)
            group.create_array(
                name,
                data=variable.values,
                chunks=variable.shape,
                config={"write_empty_chunks": True},  # or an earlier run's values would stay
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
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Consolidated metadata")  # is not yet in the standard
            zarr.consolidate_metadata(group.store)
        folder = Folder(self.url)
        overlapped(lambda name: folder.write_bytes(name, files[name].to_bytes()), files, self.url)

    def blocks(self, *, writable: bool = False) -> "Blocks":
        """The variables as stored, all opened by one request."""
        mode: Any = "r+" if writable else "r"
        group = zarr.open_group(self.url, mode=mode, zarr_format=3, use_consolidated=True)
        return Blocks(self.url, group)

    def write(self, layers: Mapping[str, np.ndarray], where: tuple[slice, ...]) -> None:
        """Store a block of some variables."""
        group = self.blocks(writable=True).group
        overlapped(lambda name: setitem(group[name], where, layers[name]), layers, self.url)

    def finish(self) -> None:
        """Mark the store whole, once every chunk is written."""
        metadata = Folder(self.url).read_json("zarr.json")
        metadata["attributes"]["complete"] = True
        Folder(self.url).write_json("zarr.json", metadata)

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
