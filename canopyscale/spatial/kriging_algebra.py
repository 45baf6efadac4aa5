"""Cholesky factors and triangular solves, on panels of 16 columns.

A kriging system is too small for LAPACK to pay, and BLAS rounds a column differently according to
its place in a matrix, which would leave seams between tiles. Here every column of a panel goes
through the same operations in the same order. A factor is lower triangular, and its diagonal is
stored as reciprocals.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from canopyscale.core.jit import kernel

LANES = 16

# A smaller pivot of a correlation matrix is mostly rounding error.
_LEAST_PIVOT = 1e-10


@intrinsic
def _eliminate(typing_context: Any, panel: Any, factor: Any, row: Any, scale: Any) -> Any:
    """`panel[row] = (panel[row] - factor[row, :row] @ panel[:row]) * scale`, kept in registers."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        panel, factor = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args[:2], arguments[:2], strict=True)
        )
        row, scale = arguments[2:]
        vector = ir.VectorType(ir.DoubleType(), LANES)

        def spread(value: Any) -> Any:
            first = builder.insert_element(vector(None), value, ir.IntType(32)(0))
            return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))

        def lanes(index: Any) -> Any:
            start = builder.gep(panel.data, [builder.mul(index, index.type(LANES))])
            return builder.bitcast(start, vector.as_pointer())

        weights = builder.gep(
            factor.data, [builder.mul(row, builder.extract_value(factor.shape, 1))]
        )
        total = cgutils.alloca_once_value(builder, builder.load(lanes(row), align=8))
        with cgutils.for_range(builder, row) as loop:
            weight = spread(builder.load(builder.gep(weights, [loop.index])))
            term = builder.fmul(
                weight, builder.load(lanes(loop.index), align=8), flags=["contract"]
            )
            builder.store(builder.fsub(builder.load(total), term, flags=["contract"]), total)
        builder.store(builder.fmul(builder.load(total), spread(scale)), lanes(row), align=8)

    matrix = types.float64[:, ::1]
    return types.void(matrix, matrix, types.intp, types.float64), generate


@kernel
def solve_panel(factor: np.ndarray, panel: np.ndarray, rows: int) -> None:
    """Forward substitution, in place, through the first `rows` rows."""
    for row in range(rows):
        _eliminate(panel, factor, row, factor[row, row])


@kernel
def extend_factor(factor: np.ndarray, panel: np.ndarray, start: int, stop: int) -> bool:
    """Add the rows from `start` to `stop`, given those columns of the matrix. False if singular."""
    solve_panel(factor, panel, start)
    for row in range(start, stop):
        lane = np.uint64(row - start)
        for column in range(row):
            factor[np.uint64(row), np.uint64(column)] = panel[np.uint64(column), lane]
        _eliminate(panel, factor, row, 1.0)
        if not panel[row, lane] > _LEAST_PIVOT:
            return False
        factor[row, row] = scale = 1.0 / np.sqrt(panel[row, lane])
        for each in range(LANES):
            panel[np.uint64(row), each] *= scale
    return True


@kernel(fastmath={"contract"})
def solve_transposed(factor: np.ndarray, vector: np.ndarray) -> None:
    """Back substitution, in place."""
    for row in range(len(vector) - 1, -1, -1):
        vector[row] = value = vector[row] * factor[row, row]
        for column in range(row):
            vector[np.uint64(column)] -= value * factor[np.uint64(row), np.uint64(column)]
