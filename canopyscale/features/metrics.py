"""Temporal metrics of a labelled cube."""

from collections.abc import Iterable
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from canopyscale.core.errors import CanopyscaleError
from canopyscale.features.definition import CLEAR_COUNT, FeatureDefinition
from canopyscale.features.neighbourhood import window_statistics
from canopyscale.features.reduction import Reduction, encoding_of
from canopyscale.features.settings import FeatureSettings
from canopyscale.features.undecoded import undecoded

# The most that a task holds of all bands through all dates.
_BLOCK_BYTES = 384 * 2**20


def temporal_metrics(
    cube: xr.Dataset, percentiles: Iterable[float] | float | None = None, *, preset: str = "amazon"
) -> xr.Dataset:
    """Percentiles through time of bands and spectral indices, and the count of clear dates.

    Indices are computed for each date and then reduced. The result equals `numpy.nanpercentile`
    to float32 precision, and does not depend on the chunks.

    Parameters
    ----------
    cube
        The bands that the preset needs, out of blue, green, red, nir, swir1 and swir2, as
        (time, y, x). Floats have NaN for nodata, and integers a `_FillValue` or `nodata`
        attribute. The attributes `scale_factor` and `add_offset` are applied.
    percentiles
        From 0 to 100. By default 25, 50 and 75, or only 50 for "eucalyptus".
    preset
        "amazon" (red, NIR, both SWIR bands and their six normalised differences), "eucalyptus"
        (six bands and eight indices) or "full" (which adds window statistics of the medians).

    Returns
    -------
    Float32 layers such as `red_p25` and `nd_red_nir_p50`, with NaN where there is no observation,
    and `clear_count`, the dates that have all the preset's bands. Lazy when the cube is.

    Examples
    --------
    >>> series = (("time", "y", "x"), [[[0.1]], [[np.nan]], [[0.3]]])
    >>> cube = xr.Dataset(dict.fromkeys(["red", "nir", "swir1", "swir2"], series))
    >>> metrics = temporal_metrics(cube)
    >>> round(metrics.red_p25.item(), 3), metrics.clear_count.item()
    (0.15, 2)
    """
    if not isinstance(cube, xr.Dataset):
        raise CanopyscaleError(
            f"The cube is a {type(cube).__name__}. Pass a Dataset with one variable per band, "
            'for example from `.to_dataset("band")`.'
        )
    settings = FeatureSettings.checked({"preset": preset, "percentiles": percentiles})
    definition = FeatureDefinition.of(settings, [str(name) for name in cube.data_vars])
    bands = cube[list(definition.bands)]
    bands = _time_first(bands.assign({name: undecoded(bands[name].variable) for name in bands}))
    encodings = {name: encoding_of(bands[name].attrs) for name in definition.bands}
    _require_reflectance(bands, definition)
    reduction = Reduction(tuple(definition.formulas.values()), definition.percentiles, encodings)

    stack = _reduce(reduction, [bands[name].data for name in definition.bands])
    layers = dict(zip(definition.metrics, stack, strict=False))
    for median, names in definition.window_features.items():
        layers.update(zip(names, _in_windows(layers[median], definition), strict=True))
    layers[CLEAR_COUNT] = stack[-1].astype(np.int32)

    first = bands[definition.bands[0]]
    mapping = first.encoding.get("grid_mapping", first.attrs.get("grid_mapping", "spatial_ref"))
    coordinates = {name: each.variable for name, each in bands.drop_dims("time").coords.items()}
    attributes = {}
    if mapping in cube.variables:
        coordinates[mapping], attributes["grid_mapping"] = cube[mapping].variable, mapping
    variables = {name: (first.dims[1:], data, attributes) for name, data in layers.items()}
    return xr.Dataset(variables, coordinates)


def _time_first(bands: xr.Dataset) -> xr.Dataset:
    if len({frozenset(band.dims) for band in bands.values()}) > 1:
        raise CanopyscaleError("The bands differ in their dimensions. Give each (time, y, x).")
    dimensions = next(iter(bands.values())).dims
    if "time" not in dimensions:
        if len(dimensions) != 2:
            raise CanopyscaleError(
                f"The cube's dimensions are {dimensions}. Rename that of the dates to 'time'."
            )
        bands = bands.expand_dims("time")
    if not bands.sizes["time"]:
        raise CanopyscaleError("The cube has no dates. Select a longer period.")
    return bands.transpose("time", *(name for name in dimensions if name != "time"), ...)


def _require_reflectance(bands: xr.Dataset, definition: FeatureDefinition) -> None:
    """Bands and their normalised differences make sense in any unit, but other indices do not."""
    formulas = definition.formulas
    sensitive = [name for name in formulas if name not in bands and formulas[name][:3] != "nd("]
    for name, band in bands.items():
        if sensitive and band.dtype.kind in "iu" and encoding_of(band.attrs).scale == 1:
            raise CanopyscaleError(
                f"The band {name!r} holds integers without a scale, but {', '.join(sensitive)} "
                "need reflectance from 0 to 1. Set its `scale_factor` attribute, such as 0.0001."
            )


def _reduce(reduction: Reduction, bands: list[Any]) -> Any:
    lazy = [band for band in bands if isinstance(band, da.Array)]
    if not lazy:
        return reduction(*bands)
    limit = _BLOCK_BYTES // len(bands)
    first = lazy[0]
    column_bytes = first.dtype.itemsize * len(first) * np.prod(first.chunksize[1:], dtype=float)
    across = first.chunks[1:] if column_bytes <= limit else ["auto"] * (first.ndim - 1)
    chunks = da.core.normalize_chunks(
        (-1, *across), first.shape, limit, first.dtype, previous_chunks=first.chunks
    )
    return da.map_blocks(
        reduction,
        *(da.asarray(band).rechunk(chunks) for band in bands),
        chunks=((reduction.layer_count,), *chunks[1:]),
        meta=np.empty((0,) * first.ndim, np.float32),
        token="temporal-metrics",
    )


def _in_windows(layer: Any, definition: FeatureDefinition) -> Any:
    if layer.ndim != 2:
        raise CanopyscaleError(
            f"The preset {definition.preset!r} needs a cube of (time, y, x) for its windows. "
            "Use another preset."
        )
    sizes, halo = definition.window_sizes, definition.halo
    if not isinstance(layer, da.Array):
        return window_statistics(np.pad(layer, halo, constant_values=np.nan), sizes)
    height, width = layer.shape
    short = [(0, max(0, halo - length)) for length in layer.shape]  # Dask refuses tiny arrays
    padded = da.overlap.overlap(da.pad(layer, short, constant_values=np.nan), halo, np.nan)
    inner = [tuple(length - 2 * halo for length in lengths) for lengths in padded.chunks]
    statistics = padded.map_blocks(
        window_statistics,
        sizes,
        new_axis=0,
        chunks=((2 * len(sizes),), *inner),
        meta=np.empty((0, 0, 0), np.float32),
    )
    return statistics[:, :height, :width].rechunk((-1, *layer.chunks))
