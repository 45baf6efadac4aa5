"""Vectors of 8 or 32 floats for numba kernels, which LLVM maps onto any processor's registers.

A lane holds one of several independent problems. Every lane goes through the same operations, so
its result cannot depend on the others. Where widths differ, the narrower operand is repeated: a
float fills every lane, and 8 lanes fill 32 four times over. These functions work only in kernels.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

LANES = 8
WIDE = 32

Lanes = Any  # for annotations
intrinsic: Any = extending.intrinsic  # its own annotation counts the typing context as an argument

_index = ir.IntType(32)


class _LanesType(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"Lanes{width}")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _LanesType) -> None:
        super().__init__(manager, kind, ir.VectorType(ir.DoubleType(), kind.width))


def aligned_zeros(*shape: int) -> np.ndarray:
    """An array that starts on a cache line, so that no vector in it straddles two."""
    room = np.zeros(int(np.prod(shape)) + LANES)
    start = -room.ctypes.data % 64 // 8
    return room[start : start - LANES].reshape(shape)


def _widest(*kinds: Any) -> Any:
    return max((types.float64, *kinds), key=lambda kind: getattr(kind, "width", 1))


def _widen(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """The arguments, each repeated to the width of the widest."""
    width, widened = getattr(_widest(*signature.args), "width", 1), []
    for kind, value in zip(signature.args, arguments, strict=True):
        if not isinstance(kind, _LanesType):
            value = context.cast(builder, value, kind, types.float64)
            if width > 1:
                value = builder.insert_element(ir.VectorType(value.type, 1)(None), value, _index(0))
        if width > 1:
            pattern = [_index(lane % value.type.count) for lane in range(width)]
            value = builder.shuffle_vector(value, value, ir.VectorType(_index, width)(pattern))
        widened.append(value)
    return widened


def _lanewise(emit: Callable[..., Any]) -> Callable[..., Any]:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit(builder, *_widen(context, builder, signature, arguments))

    return generate


def _call(builder: Any, name: str, *values: Any) -> Any:
    kind = values[0].type
    suffix = f"v{kind.count}f64" if isinstance(kind, ir.VectorType) else "f64"
    shape = ir.FunctionType(kind, [kind] * len(values))
    return builder.call(
        cgutils.get_or_insert_function(builder.module, shape, f"llvm.{name}.{suffix}"), values
    )


def _define_operator(function: Any, emit: Callable[..., Any]) -> None:
    def result_type(a: Any, b: Any) -> Any:
        return widest if isinstance(widest := _widest(a, b), _LanesType) else None

    type_callable(function)(lambda context: result_type)
    for kinds in (_LanesType, _LanesType), (_LanesType, types.Number), (types.Number, _LanesType):
        lower_builtin(function, *kinds)(_lanewise(emit))


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define_operator(getattr(operator, _name), getattr(ir.IRBuilder, _instruction))


@intrinsic
def fused(typing_context: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, in one step where the processor can."""
    return _widest(a, b, c)(a, b, c), _lanewise(lambda builder, *v: _call(builder, "fmuladd", *v))


@intrinsic
def root(typing_context: Any, a: Any) -> Any:
    return _widest(a)(a), _lanewise(lambda builder, a: _call(builder, "sqrt", a))


@intrinsic
def if_less(typing_context: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then if a < b else otherwise`."""

    def emit(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)

    return _widest(a, b, then, otherwise)(a, b, then, otherwise), _lanewise(emit)


@intrinsic
def all_less(typing_context: Any, a: Any, b: Any) -> Any:
    """Whether `a < b` in every lane."""

    def emit(builder: Any, a: Any, b: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered("<", a, b), ir.IntType(a.type.count))
        return builder.icmp_signed("==", bits, bits.type(-1))

    return types.boolean(a, b), _lanewise(emit)


def _address(context: Any, builder: Any, signature: Any, arguments: Any, width: int) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    start = builder.gep(array.data, [builder.mul(arguments[1], arguments[1].type(LANES))])
    return builder.bitcast(start, ir.VectorType(ir.DoubleType(), width).as_pointer())


def _loader(width: int) -> Any:
    def load(typing_context: Any, array: Any, row: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.load(_address(context, builder, signature, arguments, width), align=8)

        return _LanesType(width)(types.Array(types.float64, array.ndim, "C"), types.intp), generate

    return intrinsic(load)


# `load(array, row)` reads a C-ordered array as if it had 8 columns; `load_wide` reads four rows.
load, load_wide = _loader(LANES), _loader(WIDE)


@intrinsic
def store(typing_context: Any, array: Any, row: Any, lanes: Any) -> Any:
    """The reverse of `load` or `load_wide`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments, lanes.width)
        builder.store(arguments[2], address, align=8)

    return types.void(types.Array(types.float64, array.ndim, "C"), types.intp, lanes), generate


@intrinsic
def filled(typing_context: Any, like: Any, value: Any) -> Any:
    """`value` in as many lanes as `like` has."""
    return like(like, value), _lanewise(lambda builder, like, value: value)
