"""The fused kernel: from bands through time to exact percentiles of bands and indices.

It works across pixels, `LANES` at a time, so that everything stays in the cache and vectorises:

1. Load the pixels' series as float32, with NaN for what is missing.
2. Move each pixel's observed dates to the front, once for all bands. What follows costs only as
   much as the clearest of these pixels needs.
3. Compute each variable on those dates by the steps that `formulas` made.
4. Sort all the pixels' values together, missing ones last, and interpolate as NumPy does.
"""

from enum import IntEnum

import numpy as np
from numba import uintp

from canopyscale.core.jit import kernel
from canopyscale.features.sorting import LANES, sort_lanes

_MISSING = np.float32(np.nan)
_LAST = np.float32(np.inf)


class Operation(IntEnum):
    REDUCE = 0  # take the percentiles of a register as the next variable
    NORMALISED_DIFFERENCE = 1
    SCALE = 2
    CONSTANT = 3
    ADD = 4
    SUBTRACT = 5
    MULTIPLY = 6
    DIVIDE = 7
    ROOT = 8


@kernel
def reduce_series(
    bands: tuple[np.ndarray, ...],
    fills: np.ndarray,
    steps: np.ndarray,
    constants: np.ndarray,
    fractions: np.ndarray,
    registers: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill `out` (variables x fractions + 1, pixels); its last row counts the clear dates.

    `bands` are (dates, pixels) arrays, of which the first `len(fills)` are used. `registers` is
    float32 working space, (registers + 1, dates x LANES); sorting happens in the last.
    """
    dates, pixels = bands[0].shape
    series = np.full((len(fills), dates * LANES), _MISSING)
    present = np.zeros(dates * LANES, np.uint8)
    order = np.zeros((dates + 1) * LANES, np.uint32)
    for first in range(0, pixels, LANES):
        lanes = min(LANES, pixels - first)
        for band in range(len(fills)):
            _load(bands[band], first, lanes, fills[band], series[band])
        rows = _pack(series, present, order, registers, out[-1, first : first + lanes])
        _run(steps, constants, fractions, registers, rows, out, first)


@kernel
def _load(band: np.ndarray, first: int, lanes: int, fill: float, series: np.ndarray) -> None:
    for date in range(band.shape[0]):
        for lane in range(lanes):
            value = np.float32(band[date, uintp(first + lane)])
            is_valid = (value != fill) & (abs(value) < _LAST)
            series[uintp(date * LANES + lane)] = value if is_valid else _MISSING


@kernel
def _pack(
    series: np.ndarray,
    present: np.ndarray,
    order: np.ndarray,
    registers: np.ndarray,
    clear_counts: np.ndarray,
) -> int:
    """Copy the dates on which any band is present to the front of the first registers.

    Returns how many rows the fullest lane takes. Dates with all bands are counted as clear.
    """
    bands, size = series.shape
    present[:] = 0
    for band in range(bands):
        for cell in range(size):
            present[cell] += series[band, cell] == series[band, cell]
    rows = 0
    for lane in range(len(clear_counts)):
        clear, front, back = 0, lane, lane + size - LANES
        for cell in range(lane, size, LANES):
            # Empty dates fill the back, and so pad the lane. Writing both ends saves a branch.
            order[uintp(front)] = order[uintp(back)] = cell
            count = present[uintp(cell)]
            front += LANES * (count != 0)
            back -= LANES * (count == 0)
            clear += count == bands
        clear_counts[lane] = clear
        rows = max(rows, front // LANES)
    for band in range(bands):
        for cell in range(rows * LANES):
            registers[band, cell] = series[band, order[cell]]
    return rows


@kernel
def _run(
    steps: np.ndarray,
    constants: np.ndarray,
    fractions: np.ndarray,
    registers: np.ndarray,
    rows: int,
    out: np.ndarray,
    first: int,
) -> None:
    size, layer = rows * LANES, 0
    counts = np.empty(LANES, np.int32)
    table = registers[-1]
    for step in range(len(steps)):
        operation, target = steps[step, 0], registers[steps[step, 1]]
        left, right = registers[steps[step, 2]], registers[steps[step, 3]]
        if operation != Operation.REDUCE:
            _apply(operation, target, left, right, constants[step, 0], constants[step, 1], size)
            continue
        _missing_last(left, rows, table, counts)
        sort_lanes(table, rows)
        for fraction in fractions:
            for lane in range(min(LANES, out.shape[1] - first)):
                out[layer, uintp(first + lane)] = _interpolate(table, lane, counts[lane], fraction)
            layer += 1


@kernel
def _apply(
    operation: int,
    target: np.ndarray,
    a: np.ndarray,
    b: np.ndarray,
    factor: float,
    addend: float,
    size: int,
) -> None:
    if operation == Operation.NORMALISED_DIFFERENCE:
        for i in range(size):
            target[i] = _ratio(a[i] - b[i], a[i] + b[i])
    elif operation == Operation.SCALE:
        for i in range(size):
            target[i] = a[i] * factor + addend
    elif operation == Operation.CONSTANT:
        for i in range(size):
            target[i] = addend
    elif operation == Operation.ADD:
        for i in range(size):
            target[i] = a[i] + b[i]
    elif operation == Operation.SUBTRACT:
        for i in range(size):
            target[i] = a[i] - b[i]
    elif operation == Operation.MULTIPLY:
        for i in range(size):
            target[i] = a[i] * b[i]
    elif operation == Operation.DIVIDE:
        for i in range(size):
            target[i] = _ratio(a[i], b[i])
    elif operation == Operation.ROOT:
        for i in range(size):
            target[i] = np.sqrt(a[i])


@kernel(inline="always")
def _ratio(numerator: float, denominator: float) -> float:
    return numerator / (denominator if denominator > 0 else _MISSING)


@kernel
def _missing_last(values: np.ndarray, rows: int, table: np.ndarray, counts: np.ndarray) -> None:
    """Copy to `table` with infinity for what is missing, and count each lane's other values."""
    for cell in range(rows * LANES):
        table[cell] = values[cell] if abs(values[cell]) < _LAST else _LAST
    counts[:] = 0
    for row in range(rows):
        for lane in range(len(counts)):
            counts[lane] += table[uintp(row * LANES + lane)] < _LAST


@kernel(inline="always")
def _interpolate(table: np.ndarray, lane: int, count: int, fraction: float) -> float:
    if count == 0:
        return np.nan
    rank = (count - 1) * fraction
    below = int(rank)
    low = np.float64(table[uintp(below * LANES + lane)])
    high = np.float64(table[uintp(min(below + 1, count - 1) * LANES + lane)])
    return low + (high - low) * (rank - below)
