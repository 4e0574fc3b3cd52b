"""A numba type for 16 floats in vector registers, with arithmetic and a matrix product.

LLVM's own vectoriser does not keep a block of sums in registers, which a fast product needs.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numba
from llvmlite import ir  # type: ignore[import-untyped]
from numba.core.datamodel.models import PrimitiveModel
from numba.extending import intrinsic, lower_builtin, register_model, type_callable

from pyg_seqrec.ops.jit import kernel

WIDTH = 16
BLOCK = 5
"""Sums to keep at once: enough to hide the latency of a multiply-add, within AVX2's registers."""

MAX_SPREAD = 40.0
"""Logits further apart than this need a shift for each neighbourhood, which the layers have."""
SLOPE = 0.01
"""LeakyReLU's."""

Vectors = Any
"""An array whose elements are `Lanes`."""

# Only other compiled code can call these, since Python has no such values.
# They allocate nothing, so they need not count references, on which threads would contend.
routine = partial(kernel, no_cpython_wrapper=True, no_cfunc_wrapper=True, cache=False, _nrt=False)

_FLOATS, _INTS = ir.VectorType(ir.FloatType(), WIDTH), ir.VectorType(ir.IntType(32), WIDTH)


class Lanes(numba.types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


@register_model(Lanes)
class _LanesModel(PrimitiveModel):
    def __init__(self, manager: Any, lanes_type: Lanes) -> None:
        super().__init__(manager, lanes_type, _FLOATS)


def _lowering(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Code for two operands, either of which may be a number that stands for all lanes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def widen(value: Any, kind: Any) -> Any:
            if isinstance(kind, Lanes):
                return value
            number = context.cast(builder, value, kind, numba.float32)
            first = builder.insert_element(_FLOATS(None), number, ir.IntType(32)(0))
            return builder.shuffle_vector(first, first, _INTS(None))

        return emit(builder, *map(widen, arguments, signature.args))

    return generate


def _elementwise(emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda typing_context, a, b: (Lanes()(a, b), _lowering(emit)))


def _define(symbol: Callable[..., Any], instruction: str) -> None:
    type_callable(symbol)(lambda context: lambda a, b: Lanes() if Lanes() in (a, b) else None)
    # With a flag of their own, these are not given the kernels' leave to reorder sums.
    generate = _lowering(lambda build, a, b: getattr(build, instruction)(a, b, flags=["contract"]))
    for operands in (Lanes, Lanes), (Lanes, numba.types.Number), (numba.types.Number, Lanes):
        lower_builtin(symbol, *operands)(generate)


_define(operator.add, "fadd")
_define(operator.iadd, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")

# Both return `a` where it is NaN.
larger = _elementwise(lambda build, a, b: build.select(build.fcmp_ordered("<", a, b), b, a))
smaller = _elementwise(lambda build, a, b: build.select(build.fcmp_ordered(">", a, b), b, a))
is_above = _elementwise(lambda build, a, b: build.uitofp(build.fcmp_ordered(">", a, b), _FLOATS))
# The second operand holds the exponent as an integer in its low bits.
_times_power_of_two = _elementwise(
    lambda build, a, n: build.fmul(
        a,
        build.bitcast(
            build.shl(build.add(build.bitcast(n, _INTS), _INTS(127)), _INTS(23)), _FLOATS
        ),
    )
)


@intrinsic
def lane_sum(typing_context: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (total,) = arguments
        while half := total.type.count // 2:
            places = (ir.VectorType(ir.IntType(32), half)([*range(n, n + half)]) for n in (0, half))
            total = builder.fadd(*(builder.shuffle_vector(total, total, each) for each in places))
        return builder.extract_element(total, ir.IntType(32)(0))

    return numba.float32(Lanes()), generate


@intrinsic
def _first_vector(typing_context: Any, floats: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(floats)(context, builder, arguments[0]).data
        return builder.bitcast(data, _FLOATS.as_pointer())

    return numba.types.CPointer(Lanes())(floats), generate


@routine(_nrt=True)
def as_vectors(floats: Any) -> Vectors:
    """A view of contiguous `floats [..., WIDTH]` that are aligned to 64 bytes, as torch's are."""
    return numba.carray(_first_vector(floats), floats.shape[:-1])


@routine(forceinline=True)
def filled(value: float) -> Lanes:
    return larger(value, value)


@routine(forceinline=True)
def exp(x: Any) -> Any:
    """`2**n` times a Taylor series. It stops at `exp(±60)`, to keep denormals out of products."""
    x = smaller(larger(x, -60.0), 60.0)
    shifted = x * 1.4426950408889634 + 12582912.0  # adding 1.5 * 2**23 rounds into the low bits
    r = x - (shifted - 12582912.0) * 0.6931471805599453
    series = 1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720)))
    return _times_power_of_two(1 + r * (1 + r * (1 / 2 + r * series)), shifted)


@routine
def multiply(matrix: Any, x: Vectors, out: Vectors) -> None:
    """`out = matrix @ x`, for a matrix of numbers or of `Lanes`."""
    last = len(matrix) - 1
    for i in range(0, len(matrix), BLOCK):
        # A last block that is not full repeats its last row.
        i1, i2, i3, i4 = min(i + 1, last), min(i + 2, last), min(i + 3, last), min(i + 4, last)
        s0 = s1 = s2 = s3 = s4 = filled(0.0)
        for k in range(matrix.shape[1]):
            value = x[k]
            s0 += matrix[i, k] * value
            s1 += matrix[i1, k] * value
            s2 += matrix[i2, k] * value
            s3 += matrix[i3, k] * value
            s4 += matrix[i4, k] * value
        out[i], out[i1], out[i2], out[i3], out[i4] = s0, s1, s2, s3, s4


@routine
def softmax(x: Vectors, scale: float = 1.0) -> None:
    high, total = x[0], filled(0.0)
    for k in range(len(x)):
        high = larger(high, x[k])
    for k in range(len(x)):
        x[k] = exp((x[k] - high) * scale)
        total += x[k]
    inverse = 1 / total
    for k in range(len(x)):
        x[k] = x[k] * inverse


@routine(forceinline=True)
def leaky_relu(x: Any) -> Any:
    return larger(x, SLOPE * x)
