"""Sorting many short columns at once.

A sorting network makes the same comparisons whatever the values, so one pass through it sorts
`LANES` columns side by side, each comparison being a vector minimum and maximum of two rows. The
network is Batcher's merge exchange, which suits any number of rows.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from canopyscale.core.jit import kernel

# Wide enough to hide the loop's overhead, narrow enough for 250 rows to fit the first cache.
LANES = 32


@intrinsic
def _order_rows(typing_context: Any, table: Any, low: Any, high: Any) -> Any:
    """Put the lesser of each lane in row `low` and the greater in row `high`.

    Written in LLVM's portable vector type: a plain loop must check whether the rows overlap.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        row_type = ir.VectorType(ir.FloatType(), LANES)
        rows = builder.bitcast(data, row_type.as_pointer())
        first, second = (builder.gep(rows, [index]) for index in arguments[1:])
        a, b = builder.load(first, align=4), builder.load(second, align=4)
        builder.store(builder.select(builder.fcmp_ordered("<", a, b), a, b), first, align=4)
        builder.store(builder.select(builder.fcmp_ordered(">", a, b), a, b), second, align=4)

    return types.void(table, types.intp, types.intp), generate


@kernel
def sort_lanes(table: np.ndarray, rows: int) -> None:
    """Sort each column of the first `rows` rows of a float32 (rows, LANES) table without NaN."""
    top = 1
    while 2 * top < rows:
        top *= 2
    bit = top
    while bit:
        distance, wanted, span = bit, 0, top
        while distance > 0:
            row = wanted
            while row + distance < rows:
                _order_rows(table, row, row + distance)
                row = ((row | bit) + 1) & ~bit | wanted  # the next row with `bit` as wanted
            distance, wanted, span = span - bit, bit, span // 2
        bit //= 2
