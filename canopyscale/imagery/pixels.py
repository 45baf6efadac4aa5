"""Kernels that turn stored numbers into a cube's int16 cells.

A day's scenes are painted in turn onto a canvas that starts as `FILL`. A scene paints only where
it is clear and the canvas is still empty, so masking comes before merging and an overlap counts
once. The canvas is then averaged into coarser cells, if any are wanted. Inner loops run over one
row without branches, which lets them vectorise.
"""

import numpy as np

from canopyscale.core.jit import kernel
from canopyscale.imagery.products import FILL

_LARGEST = 32767
# One 32-bit tally holds the sum of a column of pixels, and their count above that.
_SUM_BITS = 24
LARGEST_FACTOR = 2 ** (32 - _SUM_BITS) - 1


@kernel
def unflagged(qa: np.ndarray, single_bits: int, fields: np.ndarray) -> np.ndarray:
    """Where none of the single bits is set, and no field has all of its bits set."""
    clear = np.empty(qa.shape, np.bool_)
    numbers, answers = qa.reshape(-1), clear.reshape(-1)
    for pixel in range(len(numbers)):
        answers[pixel] = numbers[pixel] & single_bits == 0
    for field in fields:
        for pixel in range(len(numbers)):
            answers[pixel] &= numbers[pixel] & field != field
    return clear


@kernel
def paint(
    stored: np.ndarray,
    clear: np.ndarray,
    nodata: np.float32,
    scale: np.float32,
    offset: np.float32,
    canvas: np.ndarray,
    top: int,
    left: int,
) -> None:
    """Paint `stored * scale + offset`, rounded, from (top, left). What no cell can hold is left."""
    height, width = stored.shape
    for row in range(height):
        numbers, is_clear = stored[row], clear[row].view(np.uint8)
        cells = canvas[top + row, left : left + width]
        for column in range(width):
            number, old = np.float32(numbers[column]), cells[column]
            value = np.rint(number * scale + offset)
            is_data = (is_clear[column] != 0) & (number != nodata)
            fits = is_data & (value > np.float32(FILL)) & (value < np.float32(_LARGEST))
            new = np.int16(np.int32(value if fits else np.float32(FILL)))
            # FILL is the least value. A plain choice here compiles to a slow masked store.
            cells[column] = max(old, np.int16(new if old == FILL else FILL))


@kernel
def coarsen(canvas: np.ndarray, factor: int, needed: int, cells: np.ndarray) -> None:
    """Average squares of `factor` pixels that hold at least `needed` values; halves round up."""
    width = canvas.shape[1]
    tallies = np.empty(width, np.uint32)
    for row in range(cells.shape[0]):
        tallies.fill(0)
        for line in range(row * factor, (row + 1) * factor):
            pixels = canvas[line]
            for column in range(width):
                above_fill = int(pixels[column]) - FILL
                tallies[column] += np.uint32(above_fill + ((above_fill > 0) << _SUM_BITS))
        if factor == 3:  # a constant stride vectorises, and 30 m to 90 m is the usual case
            _average_runs(tallies, 3, needed, cells[row])
        else:
            _average_runs(tallies, factor, needed, cells[row])


@kernel(inline="always")
def _average_runs(tallies: np.ndarray, length: int, needed: int, means: np.ndarray) -> None:
    for run in range(len(means)):
        total, count = np.uint32(0), np.int32(0)
        for inner in range(length):
            tally = tallies[np.uint64(run * length + inner)]
            total = np.uint32(total + (tally & np.uint32(2**_SUM_BITS - 1)))
            count = np.int32(count + np.int32(tally >> _SUM_BITS))
        mean = np.float64(total) / np.float64(count) + 0.5
        means[run] = FILL + np.int32(mean if count >= needed else 0.0)


@kernel
def interpolate_positions(
    node_rows: np.ndarray,
    node_columns: np.ndarray,
    step: int,
    top: int,
    left: int,
    height: int,
    width: int,
    positions: np.ndarray,
) -> None:
    """Find each cell's pixel in a source of (height, width), as a flat position or -1.

    The source's rows and columns are known at nodes `step` cells apart, and are interpolated
    bilinearly between them. The first cell lies (top, left) cells from the first node.
    """
    for row in range(positions.shape[0]):
        above, down = divmod(row + top, step)
        rows = node_rows[above] + (node_rows[above + 1] - node_rows[above]) * (down / step)
        columns = node_columns[above] + (node_columns[above + 1] - node_columns[above]) * (
            down / step
        )
        for node in range(len(rows) - 1):
            first = node * step - left
            span = positions[row, max(first, 0) : first + step]
            skipped = max(first, 0) - first
            y0, dy = rows[node], (rows[node + 1] - rows[node]) / step
            x0, dx = columns[node], (columns[node + 1] - columns[node]) / step
            for cell in range(len(span)):
                y, x = y0 + dy * (cell + skipped), x0 + dx * (cell + skipped)
                inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
                span[cell] = np.int32(y) * width + np.int32(x) if inside else -1


@kernel
def gather(source: np.ndarray, positions: np.ndarray, canvas: np.ndarray) -> None:
    """Paint each empty cell with the source pixel at its position. All three arrays are flat."""
    for cell in range(len(canvas)):
        if positions[cell] >= 0 and canvas[cell] == FILL:
            canvas[cell] = source[np.uint32(positions[cell])]
