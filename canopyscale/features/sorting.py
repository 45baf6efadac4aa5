"""Sorting many short columns at once.

A sorting network makes the same comparisons whatever the values, so one pass through it sorts
`LANES` columns side by side, each comparison being a vector minimum and maximum of two rows. The
network is Batcher's merge exchange, which suits any number of rows.

Row by row, the time would go on loads and stores. But a network also sorts sorted runs, when each
comparison becomes a merge that leaves the lesser half in the first run. So runs of `RUN` rows are
sorted, and then merged in pairs, without leaving the processor's registers. Floats are sorted as
integer keys, which processors compare faster.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types, uintp
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic

from canopyscale.core.jit import kernel

LANES = 32
RUN = 8
LAST = np.int32(2**31 - 1)
_WIDTH = 8  # the lanes in one register; LLVM splits them where registers are narrower


def _merging(rows: Sequence[int]) -> Iterator[tuple[int, int]]:
    """The comparisons of Batcher's odd-even merge of two sorted halves, each a power of two."""
    if len(rows) == 2:
        yield rows[0], rows[1]
        return
    yield from _merging(rows[::2])
    yield from _merging(rows[1::2])
    yield from zip(rows[1:-1:2], rows[2::2], strict=True)


def _sorting(rows: Sequence[int]) -> Iterator[tuple[int, int]]:
    if len(rows) > 1:
        yield from _sorting(rows[: len(rows) // 2])
        yield from _sorting(rows[len(rows) // 2 :])
        yield from _merging(rows)


def _emit(
    network: list[tuple[int, int]], context: Any, builder: Any, signature: Any, arguments: Any
) -> None:
    """Write LLVM code that loads the runs named in `arguments`, compares, and stores them."""
    vector = ir.VectorType(ir.IntType(32), _WIDTH)
    extremes = [
        get_or_insert_function(
            builder.module, ir.FunctionType(vector, [vector, vector]), f"llvm.{name}.v{_WIDTH}i32"
        )
        for name in ("smin", "smax")  # a comparison and a choice would become masked stores
    ]
    table = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    starts = [
        builder.gep(table, [builder.mul(run, run.type(RUN * LANES))]) for run in arguments[1:]
    ]
    for lane in range(0, LANES, _WIDTH):
        addresses = [
            builder.bitcast(builder.gep(start, [ir.IntType(32)(offset)]), vector.as_pointer())
            for start in starts
            for offset in range(lane, RUN * LANES, LANES)
        ]
        rows = [builder.load(address, align=4) for address in addresses]
        for low, high in network:
            pair = [rows[low], rows[high]]
            rows[low], rows[high] = (builder.call(f, pair) for f in extremes)
        for row, address in zip(rows, addresses, strict=True):
            builder.store(row, address, align=4)


@intrinsic
def _sort_run(typing_context: Any, table: Any, run: Any) -> Any:
    return types.void(table, types.intp), partial(_emit, list(_sorting(range(RUN))))


@intrinsic
def _merge_runs(typing_context: Any, table: Any, low: Any, high: Any) -> Any:
    return types.void(table, types.intp, types.intp), partial(_emit, list(_merging(range(2 * RUN))))


@kernel(inline="always")
def key_of(value: np.float32) -> np.int32:
    """An int32 that sorts as the float32 does."""
    return _flip_negative(np.float32(value).view(np.int32))


@kernel(inline="always")
def value_of(key: np.int32) -> np.float32:
    return np.int32(_flip_negative(key)).view(np.float32)


@kernel(inline="always")
def _flip_negative(bits: np.int32) -> np.int32:
    return np.int32(bits ^ (bits >> 31 & LAST))


@kernel
def sort_lanes(table: np.ndarray, rows: int) -> None:
    """Sort each column of the first `rows` rows of a flat int32 (rows, LANES) table.

    It must have room for a whole last run, which is filled with `LAST`.
    """
    runs = (rows + RUN - 1) // RUN
    for cell in range(rows * LANES, runs * RUN * LANES):
        table[uintp(cell)] = LAST
    for run in range(runs):
        _sort_run(table, run)  # type: ignore[call-arg]
    top = 1
    while 2 * top < runs:
        top *= 2
    bit = top
    while bit:
        distance, wanted, span = bit, 0, top
        while distance > 0:
            run = wanted
            while run + distance < runs:
                _merge_runs(table, run, run + distance)  # type: ignore[call-arg]
                run = ((run | bit) + 1) & ~bit | wanted  # the next run with `bit` as wanted
            distance, wanted, span = span - bit, bit, span // 2
        bit //= 2
