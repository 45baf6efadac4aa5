"""Short vectors for kernels, as LLVM's portable vector types.

numba vectorises only the plainest loops. A `Lanes` value is a fixed number of array elements in
registers, on which `+`, `-`, `*`, `&`, `>` and `==` work lane by lane. LLVM picks the
instructions, so the same code runs on any processor. Nothing here checks bounds.
"""

import operator
from functools import partial
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from canopyscale.core.jit import kernel

intrinsic: Any = extending.intrinsic  # its stub counts the typing context as an argument

# For the parts of a kernel: inlined, and without the reference counting that would cost more
# than they do. They cannot allocate, nor be called from Python.
helper = kernel(_nrt=False, forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)


class Lanes(types.Type):
    def __init__(self, element: Any, count: int) -> None:
        self.element, self.count = element, count
        super().__init__(f"Lanes({element}, {count})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.element).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.count))


def _define(operation: Any, emit: Any, element: Any = None) -> None:
    """Give an operator between two `Lanes` of one type its meaning."""

    @type_callable(operation)
    def _type(context: Any) -> Any:
        def result(left: Any, right: Any) -> Any:
            if isinstance(left, Lanes) and left == right:
                return Lanes(element or left.element, left.count)
            return None

        return result

    @lower_builtin(operation, Lanes, Lanes)
    def _lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        is_float = isinstance(signature.args[0].element, types.Float)
        return emit(builder, is_float)(*arguments)


def _compare(symbol: str, builder: Any, is_float: bool) -> Any:
    return partial(builder.fcmp_ordered if is_float else builder.icmp_signed, symbol)


_define(operator.add, lambda builder, is_float: builder.fadd if is_float else builder.add)
_define(operator.sub, lambda builder, is_float: builder.fsub if is_float else builder.sub)
_define(operator.mul, lambda builder, is_float: builder.fmul if is_float else builder.mul)
_define(operator.and_, lambda builder, is_float: builder.and_)
_define(operator.gt, partial(_compare, ">"), types.boolean)
_define(operator.eq, partial(_compare, "=="), types.boolean)


def _address(context: Any, builder: Any, array: Any, arguments: Any, vector: Any) -> Any:
    data = context.make_array(array)(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), vector.as_pointer())


def _shuffle(builder: Any, left: Any, right: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(left, right, ir.VectorType(ir.IntType(32), len(picks))(picks))


def _maximum(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


@intrinsic(prefer_literal=True)
def load(typing: Any, array: Any, start: Any, count: Any) -> Any:
    """`array.ravel()[start : start + count]`, for a constant `count`."""
    lanes = Lanes(array.dtype, count.literal_value)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = context.get_value_type(lanes)
        return builder.load(_address(context, builder, array, arguments, vector), align=1)

    return lanes(array, types.intp, count), emit


@intrinsic
def store(typing: Any, array: Any, start: Any, lanes: Any) -> Any:
    """Write the lanes to an array of their type, from `start` on."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, array, arguments, arguments[2].type)
        builder.store(arguments[2], address, align=1)

    return types.void(array, types.intp, lanes), emit


@intrinsic
def full_like(typing: Any, lanes: Any, number: Any) -> Any:
    """The number in every lane, cast to the lanes' type."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        element = context.cast(builder, arguments[1], number, lanes.element)
        first = builder.insert_element(arguments[0], element, cgutils.int32_t(0))
        return _shuffle(builder, first, first, [0] * lanes.count)

    return lanes(lanes, number), emit


@intrinsic
def cast(typing: Any, lanes: Any, dtype: Any) -> Any:
    """Integers cut to a narrower type, or comparisons as 1 and 0."""
    result = Lanes(dtype.instance_type, lanes.count)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        convert = builder.zext if lanes.element == types.boolean else builder.trunc
        return convert(arguments[0], context.get_value_type(result))

    return result(lanes, dtype), emit


@intrinsic
def where(typing: Any, condition: Any, chosen: Any, otherwise: Any) -> Any:
    """As `numpy.where`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(*arguments)

    return chosen(condition, chosen, otherwise), emit


@intrinsic
def reinterpret(typing: Any, lanes: Any, dtype: Any) -> Any:
    """The same bits as another type of the same width."""
    result = Lanes(dtype.instance_type, lanes.count)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(result))

    return result(lanes, dtype), emit


@intrinsic
def largest(typing: Any, lanes: Any) -> Any:
    """The greatest of a power of two of floats."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = arguments[0]
        while half := values.type.count // 2:
            low = _shuffle(builder, values, values, list(range(half)))
            high = _shuffle(builder, values, values, list(range(half, 2 * half)))
            values = _maximum(builder, low, high)
        return builder.extract_element(values, cgutils.int32_t(0))

    return lanes.element(lanes), emit


@intrinsic
def count_bits(typing: Any, word: Any) -> Any:
    """The number of set bits in a 64-bit integer."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.int64(types.int64), emit


@intrinsic(prefer_literal=True)
def registers(typing: Any, count: Any) -> Any:
    """Room for a constant number of uint64 that, unlike an array, LLVM can keep in registers."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.alloca_once(builder, ir.IntType(64), count.literal_value)

    return types.CPointer(types.uint64)(count), emit
