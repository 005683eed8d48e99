"""One rule for each primitive that a policy may apply to its inputs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

import jaxpr_core as jc
from jaxility.lowering import LoweringError, avals, fresh
from jaxility.policy._c._builder import Builder, Value


@dataclass(frozen=True)
class Operation:
    builder: Builder
    step: jc.Step

    @property
    def name(self) -> str:
        return self.step.eqn.primitive.name

    @property
    def params(self) -> dict[str, Any]:
        return self.step.eqn.params

    @property
    def result(self) -> Any:
        """The type of the first."""
        return self.step.eqn.outvars[0].aval

    @property
    def kind(self) -> str:
        """Of the first operand's type, as NumPy spells it."""
        return str(avals(self.step.eqn.invars)[0].dtype.kind)

    def bind(self, *args: Any) -> list[Any]:
        """Hand the equation to JAX, with these operands."""
        results = jc.bind(jc.Step(self.step.interpreter, self.step.site, args, None))[0]
        return [np.asarray(result) for result in results]

    def refusal(self, why: str) -> LoweringError:
        return LoweringError(f"`{self.name}` cannot be compiled into a C policy: {why}")


type Rule = Callable[..., Value | list[Value]]
RULES: dict[str, Rule] = {}


def rule[F: Rule](*primitives: str) -> Callable[[F], F]:
    def register(function: F) -> F:
        RULES.update(dict.fromkeys(primitives, function))
        return function

    return register


_LIBM = (
    *("log", "log1p", "exp2", "sqrt", "cbrt", "erf", "erfc", "floor", "ceil", "sin", "cos", "tan"),
    *("asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh"),
)
_TESTS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
# By the kinds of type that each form is right for.
_FORMS = {
    "fib": {
        **{name: f"truth({{0}} {sign} {{1}})" for name, sign in _TESTS.items()},
        "max": "larger({0}, {1})",
        "min": "smaller({0}, {1})",
        "clamp": "smaller(larger({1}, {0}), {2})",
    },
    "fi": {
        "add": "{0} + {1}",
        "add_any": "{0} + {1}",
        "sub": "{0} - {1}",
        "mul": "{0} * {1}",
        "neg": "-{0}",
        "abs": "magnitude({0})",
        "sign": "signum({0})",
    },
    "f": {
        **{name: f"each({name}f, {{0}})" for name in _LIBM},
        "div": "{0} / {1}",
        "square": "{0} * {0}",
        "one_minus_square": "(1 - {0}) * (1 + {0})",
        "rsqrt": "1 / each(sqrtf, {0})",
        "exp": "exponential({0})",
        "expm1": "exponential_less_one({0})",
        "logistic": "1 / (1 + exponential(-{0}))",
        "tanh": "hyperbolic_tangent({0})",
        "is_finite": "truth({0} * 0 == 0)",
        "pow": "each_pair(powf, {0}, {1})",
        "atan2": "each_pair(atan2f, {0}, {1})",
        "rem": "each_pair(fmodf, {0}, {1})",
    },
    "b": {
        "and": "{0} * {1}",
        "or": "larger({0}, {1})",
        "xor": "truth({0} != {1})",
        "not": "1 - {0}",
    },
}
_ONLY_FLOATS = "it is applied to integers. Convert them with `.astype(jnp.float32)` first."


@rule(*(name for forms in _FORMS.values() for name in forms))
def _elementwise(op: Operation, *args: Value) -> Value:
    for kinds, forms in _FORMS.items():
        if op.kind in kinds and op.name in forms:
            return op.builder.formula(forms[op.name], *args)
    raise op.refusal(_ONLY_FLOATS)


@rule("round")
def _round(op: Operation, x: Value) -> Value:
    even = op.params["rounding_method"] == jax.lax.RoundingMethod.TO_NEAREST_EVEN
    return op.builder.formula(f"each({'rintf' if even else 'roundf'}, {{0}})", x)


@rule("integer_pow")
def _integer_pow(op: Operation, x: Value) -> Value:
    if op.kind != "f":
        raise op.refusal(_ONLY_FLOATS)
    power, result = op.params["y"], x
    for bit in f"{abs(power):b}"[1:]:
        result = op.builder.formula("{0} * {0}", result)
        result = op.builder.formula("{0} * {1}", result, x) if bit == "1" else result
    if power == 0:
        return np.ones(x.shape, np.float32)
    return result if power > 0 else op.builder.formula("1 / {0}", result)


@rule("convert_element_type")
def _convert(op: Operation, x: Value) -> Value:
    if op.result.dtype.kind == "b":
        return op.builder.formula("truth({0} != 0)", x)
    if op.kind == "f" and op.result.dtype.kind != "f":
        raise op.refusal("it makes integers of floats. Use `jnp.floor` or `jnp.round`.")
    return x


@rule("stop_gradient", "copy", "sharding_constraint", "optimization_barrier", "device_put")
def _identity(op: Operation, *args: Value) -> list[Value]:
    return list(args)


@rule("select_n")
def select(op: Operation, which: Value, *cases: Value) -> Value:
    """`which` is clamped to the cases."""
    result = cases[0]
    for number, case in enumerate(cases[1:], 1):
        result = op.builder.formula(f"choose({{0}} >= {number}, {{1}}, {{2}})", which, case, result)
    return result


# Which of its operands each primitive rearranges. The others say how, and must be known.
_MOVES = {
    **dict.fromkeys(
        ("reshape", "squeeze", "broadcast_in_dim", "transpose", "rev", "slice", "split", "tile"),
        slice(1),
    ),
    **dict.fromkeys(("concatenate", "stack", "unstack", "pad"), slice(None)),
    "gather": slice(1),
    "dynamic_update_slice": slice(2),
    "scatter": slice(0, 3, 2),
}


@rule(*_MOVES)
def _move(op: Operation, *args: Value) -> list[Value]:
    """JAX rearranges the elements' numbers, which shows where each one goes."""
    if op.params.get("update_jaxpr") is not None:
        raise op.refusal("use `.at[...].set` or `.at[...].add`.")
    numbered, start, moved = list[Any](args), 0, _MOVES[op.name]
    for position in range(len(args))[moved]:
        shape = args[position].shape
        numbered[position] = np.asarray(start + fresh(shape).index, np.float32)
        start += math.prod(shape)
    _check_known(op, numbered)
    if start > 2**24:
        raise op.refusal("its operands are too large.")
    results = op.bind(*numbered)
    # What a gather fills in does not follow its operand.
    if op.name == "gather" and (op.bind(-1 - numbered[0], args[1])[0] != -1 - results[0]).any():
        raise op.refusal("an index lies outside the array.")
    return [op.builder.pick(args[moved], places.astype(np.int64)) for places in results]


@rule("scatter-add", "scatter_add")
def _scatter_add(op: Operation, x: Value, indices: Value, updates: Value) -> Value:
    _check_known(op, [indices])
    zeros, numbers = np.zeros(x.shape, np.float32), 1 + fresh(updates.shape).index
    if op.kind != "f" or op.bind(zeros, indices, np.ones(updates.shape, np.float32))[0].max() > 1:
        raise op.refusal("it must add floats, and at most one to each element.")
    places = op.bind(zeros, indices, np.asarray(numbers, np.float32))[0].astype(np.int64)
    return op.builder.formula("{0} + {1}", x, op.builder.pick([np.zeros(()), updates], places))


@rule("dynamic_slice")
def _dynamic_slice(op: Operation, x: Value, *starts: Value) -> Value:
    for axis, (start, size) in enumerate(zip(starts, op.params["slice_sizes"], strict=True)):
        last = x.shape[axis] - size
        firsts = np.clip([start], 0, last) if isinstance(start, np.ndarray) else range(last + 1)
        windows = [first + np.arange(size) for first in firsts]
        cases = [op.builder.rearranged(x, lambda a, w=w, i=axis: a.take(w, i)) for w in windows]
        x = select(op, start, *cases)
    return x


def _check_known(op: Operation, operands: Sequence[Value]) -> None:
    if not all(isinstance(operand, np.ndarray) for operand in operands):
        raise op.refusal(
            "its indices depend on the policy's inputs, which only a single index, as in "
            "`table[i]`, may do. Use `jnp.where`."
        )


_REDUCTIONS = {
    **{f"reduce_{kind}": kind for kind in ("sum", "prod", "max", "min")},
    "reduce_or": "max",
    "reduce_and": "min",
    "argmax": "argmax",
    "argmin": "argmin",
}


@rule(*_REDUCTIONS)
def _reduce(op: Operation, x: Value) -> Value:
    if op.kind == "i" and op.name in ("reduce_prod", "reduce_or", "reduce_and"):
        raise op.refusal(_ONLY_FLOATS)
    axes = list(op.params["axes"])
    last = op.builder.rearranged(x, lambda a: np.moveaxis(a, axes, range(-len(axes), 0)))
    return op.builder.reduce(_REDUCTIONS[op.name], len(axes), last)
