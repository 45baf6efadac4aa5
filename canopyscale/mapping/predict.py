"""Applying a fitted model to labelled features."""

import math
import os
import pickle
import warnings
from collections.abc import Sequence
from typing import Any

import cloudpickle
import dask
import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from canopyscale.core.errors import CanopyscaleError, suggest
from canopyscale.core.grid import LON_LAT, cell_size, grid_of, transform_points
from canopyscale.core.tasks import current_client
from canopyscale.features.definition import CLEAR_COUNT, COORDINATES, FeatureDefinition
from canopyscale.features.reduction import encoding_of
from canopyscale.mapping.layers import PREDICTION
from canopyscale.validation.predictor import Predictor

# The most values, over all features, that one task is given.
_BLOCK_VALUES = 2**25
_BLOCK_CELLS = 512**2  # where the chunks are ours to choose
_LARGE_MODEL_BYTES = 5 * 10**6


def predict(model: Any, features: xr.Dataset) -> xr.DataArray:
    """A model's prediction for every cell that has all of its features, and NaN elsewhere.

    Parameters
    ----------
    model
        A fitted scikit-learn regressor, a study's `Predictor`, or the folder it is saved in.
    features
        Layers such as those of `temporal_metrics`. A model that was fitted on a DataFrame finds
        its columns by name, and `x`, `y`, `lon` and `lat` come from the grid. Any other model
        is given the layers in order, without `clear_count` if that is one too many.

    Returns
    -------
    A lazy float32 array on the features' grid. Each worker receives the model once.

    Examples
    --------
    >>> from sklearn.linear_model import LinearRegression
    >>> model = LinearRegression().fit(pd.DataFrame({"nir": [0.2, 0.4]}), [10, 30])
    >>> predict(model, xr.Dataset({"nir": (("y", "x"), [[0.3, np.nan]])})).values
    array([[20., nan]], dtype=float32)
    """
    if not isinstance(features, xr.Dataset):
        raise CanopyscaleError(
            f"The features are a {type(features).__name__}. Pass a Dataset with one variable each."
        )
    if isinstance(model, str | os.PathLike):
        model = Predictor.load(os.fspath(model))
    crs = None
    if isinstance(model, Predictor):
        _require_same_cells(model, features)
        names = list(model.features)
        if model.frame is not None:
            names, crs = [*names, "x", "y"], str(grid_of(features).crs)
    else:
        names = _columns_of(model, features)
    layers = _layers(features, names)
    values = da.map_blocks(
        _predict_block,
        _shared(model),
        crs,
        *_in_common_blocks([layer.data for layer in layers]),
        meta=np.empty((0,) * layers[0].ndim, np.float32),
        token="predict",
    )
    dimensions = layers[0].dims
    kept = {*features.coords, "spatial_ref"}
    coordinates = {
        name: variable
        for name, variable in features.variables.items()
        if name in kept and set(variable.dims) <= set(dimensions)
    }
    return xr.DataArray(values, coordinates, dimensions, PREDICTION)


def _shared(model: Any) -> Any:
    """One task that all blocks depend on. It holds a copy, which a later `fit` cannot change."""
    frozen = cloudpickle.dumps(model)
    client = current_client()
    if client is None or len(frozen) < _LARGE_MODEL_BYTES:
        return dask.delayed(pickle.loads, pure=False)(frozen)
    with warnings.catch_warnings():  # sent now and once, instead of with every `compute`
        warnings.filterwarnings("ignore", "Sending large graph")
        return dask.delayed(client.submit(pickle.loads, frozen, pure=False))


def _require_same_cells(predictor: Predictor, features: xr.Dataset) -> None:
    if predictor.definition:
        fitted = FeatureDefinition.model_validate(predictor.definition)
        fitted.require_same(fitted.model_copy(update={"resolution": cell_size(grid_of(features))}))


def _columns_of(model: Any, features: xr.Dataset) -> list[str]:
    try:
        check_is_fitted(model)
    except (NotFittedError, TypeError) as error:
        raise CanopyscaleError(
            f"The model is no fitted regressor ({error}). Call its `fit` method first."
        ) from error
    if hasattr(model, "feature_names_in_"):
        return list(model.feature_names_in_)
    names = [str(name) for name, layer in features.items() if layer.ndim]
    expected = getattr(model, "n_features_in_", len(names))
    if len(names) == expected + 1 and CLEAR_COUNT in names:
        names.remove(CLEAR_COUNT)
    if len(names) != expected:
        raise CanopyscaleError(
            f"The model was fitted on {expected} unnamed columns, but there are {len(names)} "
            "layers. Fit it on a DataFrame, or select its layers in order."
        )
    return names


def _layers(features: xr.Dataset, names: Sequence[str]) -> list[xr.Variable]:
    """The named layers with the same dimensions, and with NaN for nodata."""
    known = {str(name): layer for name, layer in features.variables.items()}
    if set(COORDINATES).intersection(names).difference(known):
        known = _degrees(features) | known
    for name in names:
        if name not in known:
            raise CanopyscaleError(f"The model needs the feature {name!r}. {suggest(name, known)}")
    layers = [known[name].to_base_variable() for name in names]
    widest_first = sorted(layers, key=lambda layer: -layer.ndim)
    sizes = {name: size for layer in widest_first for name, size in layer.sizes.items()}
    return [_without_fill(layer).set_dims(sizes) for layer in layers]


def _without_fill(layer: xr.Variable) -> xr.Variable:
    fill = encoding_of(layer.attrs).fill
    return layer if np.isnan(fill) else layer.where(layer != fill)


def _degrees(features: xr.Dataset) -> dict[str, xr.Variable]:
    grid = grid_of(features)
    down, across = (features[name].variable.to_base_variable() for name in grid.dimensions)
    sizes = {**down.sizes, **across.sizes}
    x, y = (axis.chunk(1024).set_dims(sizes) for axis in (across, down))
    degrees = xr.apply_ufunc(
        transform_points,
        x,
        y,
        kwargs={"source": str(grid.crs), "target": LON_LAT},
        output_core_dims=[[], []],
        dask="parallelized",
        output_dtypes=[float, float],
    )
    return dict(zip(COORDINATES, degrees, strict=True))


def _in_common_blocks(layers: list[Any]) -> list[da.Array]:
    """Dask arrays in the chunks of the first lazy layer, unless those are too large for a task."""
    shape = layers[0].shape
    chunks = next((layer.chunks for layer in layers if isinstance(layer, da.Array)), None)
    limit = _BLOCK_VALUES // len(layers)
    if chunks is None or math.prod(map(max, chunks)) > limit:
        cells = min(limit, _BLOCK_CELLS)
        chunks = da.core.normalize_chunks("auto", shape, cells, np.dtype("u1"), chunks)
    return [
        layer.rechunk(chunks)
        if isinstance(layer, da.Array)
        else da.from_array(layer, chunks, name=False)  # hashing would cost more than small models
        for layer in layers
    ]


def _predict_block(model: Any, crs: str | None, *layers: np.ndarray) -> np.ndarray:
    valid = np.ones(layers[0].shape, bool)
    for layer in layers:
        valid &= np.isfinite(layer)
    out = np.full(valid.shape, np.nan, np.float32)
    if not valid.any():
        return out
    positions = None
    if crs is not None:
        *layers, x, y = layers  # type: ignore[assignment]
        positions = model.frame.locate(x[valid], y[valid], crs)
    dtype = np.result_type(
        np.float32, *(layer.dtype for layer in layers if layer.dtype.kind == "f")
    )
    columns = np.empty((len(layers), valid.sum()), dtype)
    for column, layer in zip(columns, layers, strict=True):
        column[:] = layer[valid]
    out[valid] = _predict_rows(model, columns.T, positions)
    return out


def _predict_rows(model: Any, rows: np.ndarray, positions: np.ndarray | None) -> np.ndarray:
    if isinstance(model, Predictor):
        return model.predict_bands(rows.astype(np.float32, copy=False), positions)[PREDICTION]
    names = getattr(model, "feature_names_in_", None)
    table = rows if names is None else pd.DataFrame(rows, columns=names, copy=False)
    predicted = np.asarray(model.predict(table))
    if predicted.size != len(rows):
        raise CanopyscaleError(
            f"The model predicts {predicted.size // len(rows)} targets. Fit one model for each."
        )
    return predicted.ravel()
