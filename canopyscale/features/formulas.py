"""Turning the formulas of indices into steps that the percentile kernel runs.

Numba cannot cache a kernel that is handed functions, so formulas reach it as data. Each step
applies one operation to whole registers; the first registers hold the bands as they are stored.
"""

import ast
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from canopyscale.features.percentiles import Operation

_OPERATORS = {
    ast.Add: Operation.ADD,
    ast.Sub: Operation.SUBTRACT,
    ast.Mult: Operation.MULTIPLY,
    ast.Div: Operation.DIVIDE,
}
_FUNCTIONS = {"sqrt": Operation.ROOT, "nd": Operation.NORMALISED_DIFFERENCE}


@dataclass(frozen=True)
class Encoding:
    """How a band is stored: its value is `stored * scale + offset`, unless that is `fill`."""

    fill: float = np.nan
    scale: float = 1.0
    offset: float = 0.0


def bands_in(formulas: Iterable[str]) -> set[str]:
    nodes = (node for formula in formulas for node in ast.walk(ast.parse(formula)))
    return {node.id for node in nodes if isinstance(node, ast.Name)} - set(_FUNCTIONS)


def compile_formulas(
    formulas: Sequence[str], encodings: Mapping[str, Encoding]
) -> tuple[np.ndarray, np.ndarray]:
    """Rows of (operation, target, left, right), and for each the (factor, addend) of a `SCALE`."""
    bands = list(encodings)
    steps: list[tuple[int, int, int, int]] = []
    constants: list[tuple[float, float]] = []

    def step(
        operation: Operation, target: int, *sources: int, factor: float = 1, addend: float = 0
    ) -> int:
        steps.append((operation, target, sources[0], sources[-1]))
        constants.append((factor, addend))
        return target

    def apply(operation: Operation, operands: Sequence[ast.expr], free: int) -> int:
        # The target differs from every source, or the kernel's loops would not vectorise.
        sources = [evaluate(operand, free + 1 + index) for index, operand in enumerate(operands)]
        return step(operation, free, *sources)

    def evaluate(node: ast.expr, free: int) -> int:
        """Add the steps for a node, using registers from `free` on. Returns that of its value."""
        match node:
            case ast.Constant(int() | float() as number):
                return step(Operation.CONSTANT, free, 0, addend=number)
            case ast.Name(band):
                scale, offset = encodings[band].scale, encodings[band].offset
                if (scale, offset) == (1, 0):
                    return bands.index(band)
                return step(Operation.SCALE, free, bands.index(band), factor=scale, addend=offset)
            case ast.Call(ast.Name("nd"), [ast.Name(a), ast.Name(b)]) if _scale_cancels(
                encodings[a], encodings[b]
            ):
                return step(Operation.NORMALISED_DIFFERENCE, free, bands.index(a), bands.index(b))
            case ast.Call(ast.Name(function), arguments) if function in _FUNCTIONS:
                return apply(_FUNCTIONS[function], arguments, free)
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                return apply(_OPERATORS[type(operator)], [left, right], free)
        raise ValueError(f"a formula cannot hold {ast.unparse(node)!r}")

    for formula in formulas:
        step(Operation.REDUCE, 0, evaluate(ast.parse(formula, mode="eval").body, len(bands)))
    return np.array(steps, np.int64), np.array(constants, np.float64)


def _scale_cancels(a: Encoding, b: Encoding) -> bool:
    """Whether stored integers, whose sums and differences are exact, can stand for the values."""
    return a.scale == b.scale > 0 and a.offset == b.offset == 0
