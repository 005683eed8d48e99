"""Integers and Booleans, held in floats: conversions, overflow and bits."""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxility.lowering import _graph as g
from jaxility.lowering._composite import floor, maximum, minimum, select, trunc
from jaxility.lowering._errors import BitsError
from jaxility.lowering._evaluate import Operation, each
from jaxility.lowering._graph import Array, Node, Scalar
from jaxility.lowering._library import callers
from jaxility.lowering._registry import Category, Kink
from jaxility.lowering._types import integer_info, is_float

CATEGORY = Category("integers and logic")
_EXACT_BITS = 53


def _range(dtype: Any) -> tuple[float, float]:
    return float(integer_info(dtype).min), float(integer_info(dtype).max)


def _fits(x: Scalar, low: float, high: float) -> bool:
    values = g.possible_values(x)
    return values is not None and low <= min(values) and max(values) <= high


def wrap(x: Scalar, dtype: Any) -> Scalar:
    """Overflow as `dtype` does. A float runs out of digits before int64 overflows."""
    low, high = _range(dtype)
    if _fits(x, low, high) or dtype == np.int64:
        return x
    modulus = high - low + 1
    return x - modulus * floor(g.div(x - low, modulus))


def wrapped(x: Array, dtype: Any) -> Array:
    return each(lambda x: wrap(x, dtype), x) if jnp.issubdtype(dtype, jnp.integer) else x


def multiply(dtype: Any, a: Scalar, b: Scalar) -> Scalar:
    if integer_info(dtype).bits != 32 or any(_fits(x, -(2**20), 2**20) for x in (a, b)):
        return wrap(a * b, dtype)
    upper = floor(g.div(b, 2.0**16))  # in halves, since the whole product may not be exact
    return wrap(wrap(a * upper, dtype) * 2.0**16 + a * (b - upper * 2.0**16), dtype)


def divide(dtype: Any, a: Scalar, b: Scalar) -> Scalar:
    quotient = trunc(g.div(a, b))
    if isinstance(quotient, Node) and not isinstance(b, Node) and b and g.possible_values(a):
        # The graph loses track of the possible values at the fraction on the way.
        quotient.values = frozenset(float(math.trunc(x / b)) for x in g.possible_values(a) or ())
    return select(g.eq(b, 0.0), wrap(-1.0, dtype), quotient)


def clamped_hits(index: Scalar, count: int) -> list[Scalar]:
    """For each of `count` positions, whether it is the one nearest to `index`."""
    if count == 1:
        return [1.0]
    inner = [g.eq(index, float(i)) for i in range(1, count - 1)]
    return [g.le(index, 0.0), *inner, g.le(float(count - 1), index)]


@CATEGORY.rule(
    "convert_element_type",
    kink=Kink(),
    note="To an integer it truncates and saturates; to a narrower float it rounds only constants.",
)
def _convert(op: Operation, x: Array) -> Array:
    if is_float(op.dtype) and op.dtype not in (np.float64, op.operand_dtype):
        # A constant rounds, or 0.1 would no longer equal the 0.1 in a float32 table.
        return each(lambda x: x if isinstance(x, Node) else float(op.dtype.type(x)), x)
    if is_float(op.dtype) or op.operand_dtype == np.bool_:
        return x
    if op.dtype == np.bool_:
        return each(g.ne, x, 0.0)
    low, high = _range(op.dtype)
    if not is_float(op.operand_dtype):
        from_low, from_high = _range(op.operand_dtype)
        return x if low <= from_low and from_high <= high else wrapped(x, op.dtype)

    def to_integer(x: Scalar) -> Scalar:
        return g.keep(g.not_(g.is_nan(x)), minimum(maximum(trunc(x), low), high))

    return each(to_integer, x)


def _splits_bits(op: Operation) -> bool:
    """For their last digits, JAX's special functions mask a float into a high and a low part.

    Leaving out the casts and the mask makes the high part the whole, and the low part zero.
    """
    return op.remember("splits", lambda: "split_bits" in callers(op.step.site))


@CATEGORY.rule(
    "bitcast_convert_type",
    kink=Kink("signbit"),
    note="Only on constants, or as `signbit`, `copysign` and the error functions use it.",
)
def _bitcast(op: Operation, x: Array) -> Any:
    if _splits_bits(op):
        return x
    if "signbit" in callers(op.step.site):
        return each(lambda x: -g.lt(g.apply("copysign", 1.0, x), 0.0), x)
    # A float cannot hold all the bits of another as an integer.
    if g.is_constant(x) and max(op.dtype.itemsize, op.operand_dtype.itemsize) < 8:
        return np.asarray(op.bind([x.astype(op.operand_dtype)])[0])
    raise BitsError(
        "the bits of a value cannot be reinterpreted, as `ldexp` and some special functions do. "
        "Use arithmetic, such as `x * 2.0**n`, or a table for `jnp.interp`. If the value is "
        "constant, compute it outside the function."
    )


_LOGIC: dict[str, Callable[[Scalar, Scalar], Scalar]] = {"and": g.and_, "or": g.or_, "xor": g.ne}


def bitwise(name: str, dtype: Any) -> Callable[[Scalar, Scalar], Scalar]:
    logic = _LOGIC[name]
    if dtype == np.bool_:
        return logic
    signed = integer_info(dtype).min < 0
    width = min(integer_info(dtype).bits - signed, _EXACT_BITS)

    def bit(x: Scalar, k: int) -> Scalar:
        return g.ne(floor(g.div(x, 2.0**k)), 2.0 * floor(g.div(x, 2.0 ** (k + 1))))

    def combine(a: Scalar, b: Scalar) -> Scalar:
        negative = logic(g.lt(a, 0.0), g.lt(b, 0.0)) if signed else 0.0
        bits = g.total(2.0**k * logic(bit(a, k), bit(b, k)) for k in range(width))
        return bits - 2.0**width * negative

    return combine


@CATEGORY.rule("and", "or", "xor", kink=Kink())
def _bitwise(op: Operation, a: Array, b: Array) -> Array:
    return a if _splits_bits(op) else each(bitwise(op.name, op.dtype), a, b)


@CATEGORY.rule("not", kink=Kink())
def _not(op: Operation, x: Array) -> Array:
    return each(g.not_, x) if op.dtype == np.bool_ else wrapped(each(g.sub, -1.0, x), op.dtype)


@CATEGORY.rule("shift_left", "shift_right_arithmetic", "shift_right_logical", kink=Kink())
def _shift(op: Operation, x: Array, n: Array) -> Array:
    width = integer_info(op.dtype).bits
    view = np.dtype(f"{'int' if op.name.endswith('arithmetic') else 'uint'}{width}")

    def shift(x: Scalar, n: Scalar) -> Scalar:
        scale = g.apply("pow", 2.0, select(g.lt(n, 0.0), float(width), minimum(n, float(width))))
        if op.name == "shift_left":
            return g.keep(g.lt(scale, 2.0**width), wrap(x * scale, op.dtype))
        return wrap(floor(g.div(wrap(x, view), scale)), op.dtype)

    return each(shift, x, n)
