"""Reading a Zarr cube's integers in place of the floats that xarray would make of them.

Masking and scaling into float64 takes xarray several times as long as all the metrics do, and the
kernel does both for free as it loads.
"""

import dask.array as da
import xarray as xr
import zarr

_CODING = ("_FillValue", "scale_factor", "add_offset")


def undecoded(band: xr.Variable) -> xr.Variable:
    """The stored form of a band that is just as `open_zarr` gave it; otherwise the band."""
    stored = _zarr_array_behind(band)
    if stored is None or stored.dtype.kind not in "iu" or band.dtype.kind != "f":
        return band
    attributes = dict(stored.attrs)
    if stored.metadata.zarr_format == 2:
        attributes["_FillValue"] = stored.fill_value
    coding = {key: attributes[key] for key in _CODING if key in attributes}
    is_plain = not {"_Unsigned", "missing_value"}.intersection(attributes)
    if not is_plain or coding != {
        key: band.encoding[key] for key in _CODING if key in band.encoding
    }:
        return band
    integers = da.from_array(stored, band.chunks, name=f"stored-{band.data.name}")
    return xr.Variable(band.dims, integers, band.attrs | coding, band.encoding)


def _zarr_array_behind(band: xr.Variable) -> zarr.Array | None:
    # Any selection or arithmetic gives the array another name.
    if band.chunks is None or not band.data.name.startswith("open_dataset-"):
        return None
    key = f"original-{band.data.name}"
    source = band.data.dask.layers.get(key, {}).get(key)
    while hasattr(source, "array"):  # xarray's lazy decoders wrap one another
        source = source.array
    stored = source.get_array() if hasattr(source, "get_array") else None
    return stored if isinstance(stored, zarr.Array) else None
