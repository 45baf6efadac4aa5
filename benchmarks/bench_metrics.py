"""Temporal metrics beside hand-written NumPy, Dask's quantiles and numbagg, on simulated cubes."""

import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import combinations

import dask
import dask.array as da
import numbagg
import numpy as np
import xarray as xr

from benchmarks.harness import Row, cpu_seconds
from canopyscale import temporal_metrics

BANDS = ("red", "nir", "swir1", "swir2")
FRACTIONS = (0.25, 0.5, 0.75)
STORED = {"dtype": "int16", "scale_factor": 1e-4, "_FillValue": -9999}


def simulate(dates: int, clear: float, side: int) -> xr.Dataset:
    """Float32 reflectance. Each pixel's clouds are its own, which is the kernel's hardest case."""
    rng = np.random.default_rng(dates)
    cloud = rng.random((dates, side, side), np.float32) > clear
    bands = {}
    for name in BANDS:
        values = rng.integers(100, 5000, cloud.shape, np.int16) * np.float32(1e-4)
        bands[name] = ("time", "y", "x"), np.where(cloud, np.float32("nan"), values)
    return xr.Dataset(bands)


def variables(cube: xr.Dataset) -> Iterator[tuple[str, xr.DataArray]]:
    yield from ((name, cube[name]) for name in BANDS)
    for a, b in combinations(BANDS, 2):
        yield f"nd_{a}_{b}", (cube[a] - cube[b]) / (cube[a] + cube[b])


def by_sorting(series: np.ndarray) -> np.ndarray:
    ordered = np.moveaxis(series, 0, -1).copy()
    last = np.maximum((ordered == ordered).sum(-1, keepdims=True) - 1, 0)
    ordered.sort()
    rank = last * np.array(FRACTIONS)
    below = rank.astype(int)
    low, high = (np.take_along_axis(ordered, i, -1) for i in (below, np.minimum(below + 1, last)))
    return np.moveaxis(low + (high - low) * (rank - below), -1, 0)


def by_dask(series: np.ndarray) -> np.ndarray:
    time_last = da.from_array(np.moveaxis(series, 0, -1), -1, name=False)  # its fast path
    return da.nanquantile(time_last, FRACTIONS, axis=-1).compute()


PEERS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "np.sort": by_sorting,
    "dask nanquantile": by_dask,
    "numbagg": partial(numbagg.nanquantile, quantiles=FRACTIONS, axis=0),
}


def peer_metrics(peer: str, cube: xr.Dataset) -> np.ndarray:
    return np.concatenate([PEERS[peer](series.values) for _, series in variables(cube)])


def require_agreement(ours: xr.Dataset, theirs: np.ndarray) -> None:
    np.testing.assert_allclose(ours.drop_vars("clear_count").to_array(), theirs, atol=1e-6)


def in_memory(dates: int, clear: float, side: int, target: float | None = None) -> Row:
    """Against whichever peer is the fastest on a strip of the cube."""
    cube = simulate(dates, clear, side)
    strip = cube.isel(y=slice(side // 16))
    trial = {peer: cpu_seconds(partial(peer_metrics, peer, strip), 2)[0] for peer in PEERS}
    peer = min(trial, key=trial.__getitem__)
    theirs, expected = cpu_seconds(partial(peer_metrics, peer, cube), 1)
    ours, metrics = cpu_seconds(partial(temporal_metrics, cube), 5)
    require_agreement(metrics, expected)
    work = f"30 metrics, {dates} date(s), {clear:.0%} clear, in memory"
    return Row(work, "µs/pixel", ours / side**2 * 1e6, peer, theirs / side**2 * 1e6, target)


def with_xarray(source: str, result: str) -> None:
    cube = xr.open_zarr(source).chunk(time=-1)
    layers = {}
    for name, series in variables(cube):
        quantiles = series.quantile(FRACTIONS, "time").astype(np.float32)
        for index, fraction in enumerate(FRACTIONS):
            layers[f"{name}_p{100 * fraction:g}"] = quantiles.isel(quantile=index, drop=True)
    xr.Dataset(layers | {"clear_count": cube.red.count("time")}).to_zarr(result, mode="w")


def with_canopyscale(source: str, result: str) -> None:
    temporal_metrics(xr.open_zarr(source)).to_zarr(result, mode="w")


def zarr_to_zarr(
    dates: int, side: int, chunks: tuple[int, ...], target: float | None = None
) -> Row:
    with tempfile.TemporaryDirectory() as folder:
        source, our_result, their_result = (f"{folder}/{name}.zarr" for name in "abc")
        encoding = {name: STORED | {"chunks": chunks} for name in BANDS}
        simulate(dates, 0.3, side).to_zarr(source, encoding=encoding)
        ours, _ = cpu_seconds(partial(with_canopyscale, source, our_result))
        theirs, _ = cpu_seconds(partial(with_xarray, source, their_result), 1)
        metrics = xr.open_zarr(our_result)
        names = [name for name in metrics if name != "clear_count"]
        require_agreement(metrics, xr.open_zarr(their_result)[names].to_array().values)
    work = f"30 metrics, {dates} dates, 30% clear, Zarr to Zarr, {chunks[0]} date(s) a chunk"
    return Row(work, "µs/pixel", ours / side**2 * 1e6, "xarray", theirs / side**2 * 1e6, target)


def rows() -> list[Row]:
    with dask.config.set(scheduler="synchronous"), warnings.catch_warnings(action="ignore"):
        return [
            in_memory(230, 0.3, 256, target=15),
            in_memory(230, 0.8, 200, target=6),
            in_memory(1, 0.9, 400),
            in_memory(20, 0.6, 256),
            in_memory(2000, 0.3, 64),
            zarr_to_zarr(230, 384, (230, 192, 192), target=8),
            zarr_to_zarr(40, 256, (1, 256, 256)),
        ]
