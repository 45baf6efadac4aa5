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
from canopyscale.features.sorting import LANES, LAST, key_of, sort_lanes, value_of

_MISSING = np.float32(np.nan)
_INFINITY = np.float32(np.inf)
# Many groups of lanes are loaded at once, since memory gives long runs of pixels much faster.
_LOADED_ROWS = 8192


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
    float32 working space, (registers + 1, (dates + RUN) x LANES); sorting happens in the last.
    """
    dates, pixels = bands[0].shape
    groups = max(1, min(_LOADED_ROWS // dates, 32))
    # One date more than there are, which stays empty: lanes are padded from it.
    series = np.full((groups, len(fills), (dates + 1) * LANES), _MISSING)
    work = np.empty((3, (dates + 1) * LANES), np.uint32)
    for first in range(0, pixels, LANES):
        group = first // LANES % groups
        if group == 0:
            for band in range(len(fills)):
                _load(bands[band], first, fills[band], series, band)
        rows = _order_dates(
            series[group], work[0], work[1], work[2], out[-1, first : first + LANES]
        )
        for band in range(len(fills)):
            _take(series[group, band], work[2], rows * LANES, registers[band])
        _run(steps, constants, fractions, registers, rows, out, first)


@kernel
def _load(source: np.ndarray, first: int, fill: float, series: np.ndarray, band: int) -> None:
    dates, pixels = source.shape
    for date in range(dates):
        for group in range(len(series)):
            start = first + group * LANES
            for lane in range(min(LANES, pixels - start)):
                value = np.float32(source[date, uintp(start + lane)])
                is_valid = (value != fill) & (abs(value) < _INFINITY)
                series[group, band, uintp(date * LANES + lane)] = value if is_valid else _MISSING


@kernel
def _order_dates(
    series: np.ndarray,
    present: np.ndarray,
    place: np.ndarray,
    order: np.ndarray,
    clear_counts: np.ndarray,
) -> int:
    """List in `order`, lane by lane, the cells that have any band, and then an empty cell.

    Returns how many rows the fullest lane takes. Dates with all bands are counted as clear.
    """
    bands, empty = np.uint32(len(series)), np.uint32(len(order) - LANES)
    present[:] = 0
    for band in range(bands):
        for cell in range(empty):
            present[cell] += series[band, cell] == series[band, cell]
    ends = np.arange(LANES).astype(np.uint32)
    clear_counts[:] = 0
    for start in range(0, empty, LANES):
        for lane in range(len(ends)):
            count = present[uintp(start + lane)]
            place[uintp(start + lane)] = ends[lane] if count else empty
            ends[lane] += LANES if count else 0
        for lane in range(len(clear_counts)):
            clear_counts[lane] += np.float32(present[uintp(start + lane)] == bands)
    order[:] = empty
    for cell in range(empty):
        order[place[cell]] = cell
    return ends.max() // LANES


@kernel
def _take(source: np.ndarray, order: np.ndarray, size: int, target: np.ndarray) -> None:
    for cell in range(size):
        target[cell] = source[order[cell]]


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
    table = registers[-1].view(np.int32)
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
def _ratio(numerator: np.float32, denominator: np.float32) -> np.float32:
    return numerator / (denominator if denominator > 0 else _MISSING)


@kernel
def _missing_last(values: np.ndarray, rows: int, table: np.ndarray, counts: np.ndarray) -> None:
    """Copy to `table` as keys, `LAST` where missing, and count each lane's other values."""
    counts[:] = 0
    for row in range(rows):
        for lane in range(len(counts)):  # a constant length would be unrolled, not vectorised
            cell = uintp(row * LANES + lane)
            value = values[cell]
            is_valid = abs(value) < _INFINITY
            table[cell] = key_of(value) if is_valid else LAST
            counts[lane] += is_valid


@kernel(inline="always")
def _interpolate(table: np.ndarray, lane: int, count: int, fraction: float) -> float:
    if count == 0:
        return np.nan
    rank = (count - 1) * fraction
    below = int(rank)
    low = np.float64(value_of(table[uintp(below * LANES + lane)]))
    high = np.float64(value_of(table[uintp(min(below + 1, count - 1) * LANES + lane)]))
    return low + (high - low) * (rank - below)
