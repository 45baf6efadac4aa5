"""Reducing one block of a cube through time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from canopyscale.core.grid import BANDS
from canopyscale.features.formulas import Encoding, compile_formulas
from canopyscale.features.percentiles import reduce_series
from canopyscale.features.sorting import LANES, RUN

# The kernel is compiled for each of these when it first meets it. Others are read as float32.
_NATIVE_TYPES = tuple(map(np.dtype, ["int16", "uint16", "float32", "float64"]))
_CACHE_LINE = 64


def encoding_of(attributes: Mapping[Any, Any]) -> Encoding:
    """What the CF attributes of a variable, or odc's `nodata`, say about its storage."""
    fills = (attributes.get(key) for key in ("_FillValue", "nodata", "missing_value"))
    return Encoding(
        fill=float(next((fill for fill in fills if fill is not None), np.nan)),
        scale=float(attributes.get("scale_factor", 1)),
        offset=float(attributes.get("add_offset", 0)),
    )


@dataclass(frozen=True)
class Reduction:
    """Percentiles of some formulas of the bands that `encodings` describes."""

    formulas: tuple[str, ...]
    percentiles: tuple[float, ...]
    encodings: Mapping[str, Encoding]

    @property
    def layer_count(self) -> int:
        return len(self.formulas) * len(self.percentiles) + 1

    def __call__(self, *bands: np.ndarray) -> np.ndarray:
        """From one (time, ...) array per band to float32 (layers, ...).

        The layers are each formula's percentiles in turn, and last the count of clear dates.
        """
        dates, *shape = bands[0].shape
        out = np.empty((self.layer_count, *shape), np.float32)
        steps, constants = compile_formulas(self.formulas, self.encodings)
        registers = _aligned_zeros(
            max(steps[:, 1].max() + 1, len(bands)) + 1, (dates + RUN) * LANES
        )
        with np.errstate(over="ignore"):  # a fill beyond float32 becomes infinite, so missing
            fills = np.array([encoding.fill for encoding in self.encodings.values()], np.float32)
        fractions = np.array(self.percentiles, np.float64) / 100
        flat = out.reshape(self.layer_count, -1)
        reduce_series(_as_series(bands), fills, steps, constants, fractions, registers, flat)
        return out


def _as_series(bands: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
    """Read-only (dates, pixels) arrays, always as many: anything else would compile anew."""
    dtype = np.result_type(*bands)
    dtype = dtype if dtype in _NATIVE_TYPES else np.dtype("float32")
    series = [np.ascontiguousarray(band, dtype).reshape(len(band), -1) for band in bands]
    for each in series:
        each.flags.writeable = False
    return (*series, *series[:1] * (len(BANDS) - len(series)))


def _aligned_zeros(rows: int, columns: int) -> np.ndarray:
    """A float32 table that starts on a cache line, since vectors that straddle two are slow."""
    memory = np.zeros(rows * columns + _CACHE_LINE, np.float32)
    start = -memory.ctypes.data % _CACHE_LINE // memory.itemsize
    return memory[start : start + rows * columns].reshape(rows, columns)
