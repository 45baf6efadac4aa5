"""Short vectors for kernels, as LLVM's portable vector types.

numba vectorises only the plainest loops. A `Lanes` value is a fixed number of array elements in
registers, on which arithmetic, `&` and comparisons work lane by lane. Where widths differ, the
narrower operand is repeated: a number fills every lane, and 8 lanes fill 32 four times over. LLVM
picks the instructions, so the same code runs on any processor. These functions work only in
kernels, and none checks bounds.
"""

import operator
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeAlias

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from canopyscale.core.jit import kernel

Lanes: TypeAlias = Any
intrinsic: Any = extending.intrinsic  # its stub counts the typing context as an argument

# For the parts of a kernel: inlined, and without the reference counting that would cost more
# than they do. They cannot allocate, nor be called from Python.
helper = kernel(_nrt=False, forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)


class _Vector(types.Type):
    def __init__(self, element: Any, count: int) -> None:
        self.element, self.count = element, count
        super().__init__(f"Lanes({element}, {count})")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: _Vector) -> None:
        element = manager.lookup(lanes.element).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.count))


def _common(*kinds: Any) -> Any:
    """The type that operands are brought to: the widest vector among them, or else float64."""
    vectors = [kind for kind in kinds if isinstance(kind, _Vector)]
    return max(vectors, key=lambda kind: kind.count, default=types.float64)


def _widened(context: Any, builder: Any, value: Any, kind: Any, wanted: Any) -> Any:
    if not isinstance(wanted, _Vector):
        return context.cast(builder, value, kind, wanted)
    if not isinstance(kind, _Vector):
        number = context.cast(builder, value, kind, wanted.element)
        empty = ir.VectorType(number.type, 1)(None)
        value = builder.insert_element(empty, number, cgutils.int32_t(0))
    return _shuffle(builder, value, value, (n % value.type.count for n in range(wanted.count)))


def _lanewise(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Code that calls `emit(builder, *operands)` with all operands in their common type."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        wanted, typed = _common(*signature.args), zip(arguments, signature.args, strict=True)
        return emit(builder, *(_widened(context, builder, *each, wanted) for each in typed))

    return generate


def _define(operation: Any, emit: Callable[..., Any], element: Any = None) -> None:
    """Give an operator its meaning for vectors. `element` is the result's, if not the operands'."""

    def result(left: Any, right: Any) -> Any:
        common = _common(left, right)
        if not isinstance(common, _Vector):
            return None
        return _Vector(element or common.element, common.count)

    type_callable(operation)(lambda context: result)
    for kinds in (_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector):
        lower_builtin(operation, *kinds)(_lanewise(emit))


def _is_float(vector: Any) -> bool:
    return not isinstance(vector.type.element, ir.IntType)


def _arithmetic(name: str, builder: Any, left: Any, right: Any) -> Any:
    return getattr(builder, f"f{name}" if _is_float(left) else name)(left, right)


def _compare(symbol: str, builder: Any, left: Any, right: Any) -> Any:
    return (builder.fcmp_ordered if _is_float(left) else builder.icmp_signed)(symbol, left, right)


for _name in "add", "sub", "mul":
    _define(getattr(operator, _name), partial(_arithmetic, _name))
for _name, _symbol in {"lt": "<", "gt": ">", "eq": "=="}.items():
    _define(getattr(operator, _name), partial(_compare, _symbol), types.boolean)
_define(operator.truediv, ir.IRBuilder.fdiv)
_define(operator.and_, ir.IRBuilder.and_)


def _address(context: Any, builder: Any, array: Any, arguments: Any, vector: Any) -> Any:
    data = context.make_array(array)(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), vector.as_pointer())


def _shuffle(builder: Any, left: Any, right: Any, picks: Iterable[int]) -> Any:
    order = list(picks)
    return builder.shuffle_vector(left, right, ir.VectorType(ir.IntType(32), len(order))(order))


def _call(name: str, builder: Any, *values: Any) -> Any:
    """One of LLVM's own functions of float64."""
    kind = values[0].type
    suffix = f"v{kind.count}f64" if isinstance(kind, ir.VectorType) else "f64"
    shape = ir.FunctionType(kind, [kind] * len(values))
    function = cgutils.get_or_insert_function(builder.module, shape, f"llvm.{name}.{suffix}")
    return builder.call(function, values)


@intrinsic(prefer_literal=True)
def load(typing: Any, array: Any, start: Any, count: Any) -> Any:
    """`array.ravel()[start : start + count]`, for a constant `count`."""
    if array.layout != "C":
        return None
    lanes = _Vector(array.dtype, count.literal_value)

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
    return lanes(lanes, number), _lanewise(lambda builder, lanes, numbers: numbers)


@intrinsic
def cast(typing: Any, lanes: Any, dtype: Any) -> Any:
    """Integers cut to a narrower type, or comparisons as 1 and 0."""
    result = _Vector(dtype.instance_type, lanes.count)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        convert = builder.zext if lanes.element == types.boolean else builder.trunc
        return convert(arguments[0], context.get_value_type(result))

    return result(lanes, dtype), emit


@intrinsic
def reinterpret(typing: Any, lanes: Any, dtype: Any) -> Any:
    """The same bits as another type of the same width."""
    result = _Vector(dtype.instance_type, lanes.count)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(result))

    return result(lanes, dtype), emit


@intrinsic
def where(typing: Any, condition: Any, chosen: Any, otherwise: Any) -> Any:
    """As `numpy.where`."""
    result, widest = _common(chosen, otherwise), _common(condition, chosen, otherwise)
    mask: Any = types.boolean
    if isinstance(widest, _Vector):
        result = _Vector(getattr(result, "element", result), widest.count)
        mask = _Vector(mask, widest.count)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        typed = zip(arguments, signature.args, (mask, result, result), strict=True)
        return builder.select(*(_widened(context, builder, *each) for each in typed))

    return result(condition, chosen, otherwise), emit


@intrinsic
def fused(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, in one step where the processor can."""
    return _common(a, b, c)(a, b, c), _lanewise(partial(_call, "fmuladd"))


@intrinsic
def root(typing: Any, lanes: Any) -> Any:
    return _common(lanes)(lanes), _lanewise(partial(_call, "sqrt"))


@intrinsic
def all_of(typing: Any, condition: Any) -> Any:
    """Whether a comparison holds in every lane."""

    def emit(builder: Any, holds: Any) -> Any:
        bits = builder.bitcast(holds, ir.IntType(condition.count))
        return builder.icmp_signed("==", bits, bits.type(-1))

    return types.boolean(condition), _lanewise(emit)


@intrinsic
def largest(typing: Any, lanes: Any) -> Any:
    """The greatest of a power of two of lanes."""

    def emit(builder: Any, values: Any) -> Any:
        while half := values.type.count // 2:
            low = _shuffle(builder, values, values, range(half))
            high = _shuffle(builder, values, values, range(half, 2 * half))
            values = builder.select(_compare(">", builder, low, high), low, high)
        return builder.extract_element(values, cgutils.int32_t(0))

    return lanes.element(lanes), _lanewise(emit)


@intrinsic
def running_sum(typing: Any, lanes: Any) -> Any:
    """As `numpy.cumsum`, for integers."""

    def emit(builder: Any, sums: Any) -> Any:
        count, zeros = lanes.count, sums.type(None)
        for shift in (1 << power for power in range((count - 1).bit_length())):
            earlier = _shuffle(builder, zeros, sums, range(count - shift, 2 * count - shift))
            sums = builder.add(sums, earlier)
        return sums

    return lanes(lanes), _lanewise(emit)


@intrinsic
def repeat_last(typing: Any, lanes: Any) -> Any:
    """The last lane's value in every lane."""
    picks = [lanes.count - 1] * lanes.count
    return lanes(lanes), _lanewise(lambda builder, values: _shuffle(builder, values, values, picks))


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
