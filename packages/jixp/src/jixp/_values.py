"""What Lisp expressions evaluate to, and the built-in functions on numbers."""

import itertools
import math
import operator
from collections import ChainMap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import Any

from jixp._errors import abridge
from jixp._reader import MAX_DIGITS, Node

type Real = int | float | Fraction
type Scope = ChainMap[str, Any]

_TOO_LARGE = 10**MAX_DIGITS


class Refusal(Exception):
    """A built-in's complaint, to which the evaluator adds the place."""


@dataclass(frozen=True, slots=True, eq=False)
class Closure:
    parameters: tuple[str, ...]
    body: tuple[Node, ...]
    scope: Scope


def is_real(value: object) -> bool:
    return type(value) in (int, float, Fraction)


def bits(value: object) -> int:
    if isinstance(value, Fraction):
        return value.numerator.bit_length() + value.denominator.bit_length()
    return value.bit_length() if isinstance(value, int) else 0


def show(value: object) -> str:
    """`value` as `jixp run` prints it."""
    match value:
        case bool():
            return "#t" if value else "#f"
        case list():
            return f"({' '.join(map(show, value))})"
        case tuple():
            return f"[{' '.join(map(show, value))}]"
        case Fraction() if 1e-300 < abs(value) < 1e300:
            return str(float(value))
        case Closure() | partial():
            return "#<function>"
        case None:
            return "#<nothing>"
    return str(value)


def _require_reals(name: str, values: Sequence[Any], at_least: int) -> None:
    if len(values) < at_least:
        raise Refusal(f"`{name}` needs {at_least} or more numbers, got {len(values)}")
    for value in values:
        if not is_real(value):
            raise Refusal(f"`{name}` takes numbers, got `{abridge(show(value))}`")


def _divide(a: Real, b: Real) -> Real:
    if b == 0:
        raise Refusal("division by zero")
    # Whole numbers divide exactly, so that (* (/ 8 3) 576) is a whole dimension.
    return a / b if isinstance(a, float) or isinstance(b, float) else Fraction(a, b)


def _bounded(value: Real) -> Real:
    if isinstance(value, float):
        if not math.isfinite(value):
            raise OverflowError
        return value
    if max(abs(value.numerator), value.denominator) >= _TOO_LARGE:
        raise Refusal(f"the result has more than {MAX_DIGITS} digits")
    return value.numerator if value.denominator == 1 else value


def _fold(name: str, step: Callable[[Any, Any], Real], unit: int, values: Sequence[Any]) -> Real:
    _require_reals(name, values, at_least=1 if name in "-/" else 0)
    result: Real
    result, *rest = values if len(values) > 1 else (unit, *values)
    try:
        for value in rest:
            result = _bounded(step(result, value))
    except OverflowError:
        raise Refusal("the result is too large for a float") from None
    return result


def _compare(name: str, holds: Callable[[Any, Any], bool], values: Sequence[Any]) -> bool:
    symbols = name == "=" and len(values) > 1 and all(isinstance(v, str) for v in values)
    if not symbols:
        _require_reals(name, values, at_least=2)
    return all(itertools.starmap(holds, itertools.pairwise(values)))


BUILTINS: dict[str, object] = {
    "+": partial(_fold, "+", operator.add, 0),
    "-": partial(_fold, "-", operator.sub, 0),
    "*": partial(_fold, "*", operator.mul, 1),
    "/": partial(_fold, "/", _divide, 1),
    "<": partial(_compare, "<", operator.lt),
    ">": partial(_compare, ">", operator.gt),
    "<=": partial(_compare, "<=", operator.le),
    ">=": partial(_compare, ">=", operator.ge),
    "=": partial(_compare, "=", operator.eq),
    "#t": True,
    "#f": False,
}
