"""Run a jaxpr on arrays of scalars, one rule per primitive."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxpr_core as jc
from jaxility.lowering._composite import freeze
from jaxility.lowering._errors import BitsError, LoweringError, TooLargeError
from jaxility.lowering._graph import MAX_OPERATIONS, Array, Graph, Scalar, is_constant, ne
from jaxility.lowering._nonsmooth import KinkLog
from jaxility.lowering._out_of_range import OutOfRangeLog
from jaxility.lowering._registry import RULES, Rule
from jaxility.lowering._types import avals, is_float

EQUATION_WORK = 50
"""Interpreting an equation takes about as long as visiting this many elements."""


def scalars(value: Any) -> Array:
    """An object array from a scalar, nested lists of them, or an array of numbers."""
    if isinstance(value, np.ndarray) and value.dtype != object:
        value = value.astype(np.float64)
    return np.asarray(value, dtype=object)


def blank(shape: Sequence[int]) -> Array:
    return scalars(np.zeros(shape))


def each(function: Callable[..., Scalar], *arrays: Array | Scalar) -> Array:
    """Apply `function` to the elements of `arrays`, broadcast together."""
    return scalars(np.frompyfunc(function, len(arrays), 1)(*map(scalars, arrays)))


def flatten(arrays: Sequence[Array]) -> list[Any]:
    return [x for array in arrays for x in array.flat]


def typed(values: Array, dtype: Any) -> Array:
    """Floats that are known to hold numbers of this type."""
    if is_float(dtype):
        return values
    return each(ne, values, 0.0) if dtype == np.bool_ else each(freeze, values)


def check_size(shape: Sequence[int]) -> None:
    if math.prod(shape) > MAX_OPERATIONS:
        raise TooLargeError.needing(
            f"an array of shape {tuple(shape)}, past the limit of {MAX_OPERATIONS:,} elements"
        )


@dataclass(frozen=True, slots=True)
class Operation:
    """An equation being lowered."""

    evaluator: "Evaluator"
    step: jc.Step

    @property
    def graph(self) -> Graph:
        return self.evaluator.graph

    @property
    def name(self) -> str:
        return self.step.eqn.primitive.name

    @property
    def params(self) -> dict[str, Any]:
        return self.step.eqn.params

    @property
    def operand_types(self) -> list[Any]:
        return avals(self.step.eqn.invars)

    @property
    def result_types(self) -> list[Any]:
        return avals(self.step.eqn.outvars)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the first result."""
        return tuple(self.result_types[0].shape)

    @property
    def dtype(self) -> Any:
        """Of the first result."""
        return self.result_types[0].dtype

    @property
    def operand_dtype(self) -> Any:
        """Of the first operand."""
        return self.operand_types[0].dtype

    @property
    def regions(self) -> tuple[jc.Region, ...]:
        return self.remember("regions", lambda: jc.regions(self.step.eqn))

    def enter(self, region: jc.Region, args: Sequence[Array]) -> list[Array]:
        return self.step.enter(region, args, None)[0]

    def remember[T](self, key: object, make: Callable[[], T]) -> T:
        """Make something once for this equation, however often a loop repeats it."""
        return self.evaluator.remember(self.step.eqn, key, make)

    def bind(self, args: Sequence[Any]) -> Sequence[Any]:
        """Hand the equation to JAX, with these operands."""
        return jc.bind(jc.Step(self.step.interpreter, self.step.site, args, None))[0]


class Evaluator:
    """Lowers into one graph, and notes the kinks, stray indices and float types that it meets."""

    def __init__(self) -> None:
        self.graph = Graph()
        self.kinks = KinkLog()
        self.strays = OutOfRangeLog()
        self.dtypes: set[Any] = set()
        self.held_whole: set[Scalar | None] = set()
        """The symbols that are in a matrix or a table which stays whole."""
        self.fixed: set[Scalar] = set()
        """Those by which nothing will be differentiated."""
        self.twice = False
        """Whether the derivatives that are taken from now on will be differentiated again."""
        self._memory: dict[tuple[int, object], tuple[object, Any]] = {}
        self._interpreter = jc.Interpreter({}, default=self._lower, constant=self._constant)

    def run(self, jaxpr: Any, args: Sequence[Array]) -> list[Array]:
        return self._interpreter.run(jaxpr, args)[0]

    def remember[T](self, owner: object, key: object, make: Callable[[], T]) -> T:
        if (id(owner), key) not in self._memory:  # the entry holds `owner`, to keep its id taken
            self._memory[id(owner), key] = owner, make()
        made: T = self._memory[id(owner), key][1]
        return made

    def admit(self, aval: Any) -> None:
        """Refuse a value that cannot be held as real scalars."""
        check_size(getattr(aval, "shape", ()))
        if (dtype := getattr(aval, "dtype", None)) not in self.dtypes:
            if dtype is not None and jnp.issubdtype(dtype, jnp.complexfloating):
                raise LoweringError(
                    "complex numbers cannot be lowered. Keep the real and imaginary parts in "
                    "real arrays."
                )
            self.dtypes.add(dtype)

    def _constant(self, value: Any, aval: Any) -> Array:
        def convert() -> Array:
            check_size(aval.shape)
            if jnp.issubdtype(aval.dtype, jax.dtypes.extended) or (
                aval.dtype.kind in "cV" and not is_float(aval.dtype)
            ):  # refused by its first user, which has a line
                return np.full(aval.shape, math.nan, dtype=object)
            return scalars(np.asarray(value).astype(aval.dtype))

        return self.remember(value, "constant", convert)

    def _lower(self, step: jc.Step) -> tuple[list[Array], None]:
        if jc.is_marker(step.eqn.primitive):
            return list(step.args), None
        try:
            return self._apply(Operation(self, step)), None
        except LoweringError as error:
            error.source = error.source or step.site.source
            raise

    def _apply(self, op: Operation) -> list[Array]:
        eqn, args = op.step.eqn, op.step.args
        rule, work = op.remember("rule", lambda: self._prepare(op))
        self.graph.charge(work)
        if rule and rule.lower:
            try:
                results = rule.lower(op, *args)
            except BitsError:
                if op.regions and _can_fold(op):
                    return _fold(op)
                raise
        elif (not rule or rule.on_constants) and _can_fold(op):
            return _fold(op)
        else:
            raise _refusal(op, rule)
        results = [scalars(x) for x in (results if eqn.primitive.multiple_results else [results])]
        if rule.kink and _is_piecewise(op):
            self.kinks.note(op.step.site, rule.kink, args, results)
        return results

    def _prepare(self, op: Operation) -> tuple[Rule | None, int]:
        eqn, rule = op.step.eqn, RULES.get(op.name)
        if rule and not rule.lower and not rule.on_constants:
            raise _refusal(op, rule)
        if rule and jc.opaque_reason(eqn):  # a user's namesake
            raise _refusal(op, None)
        for atom in (*eqn.invars, *eqn.outvars):
            self.admit(atom.aval)
        sizes = (math.prod(getattr(var.aval, "shape", ())) for var in eqn.outvars)
        return rule, EQUATION_WORK + sum(sizes)


def _is_piecewise(op: Operation) -> bool:
    if op.name == "convert_element_type":
        return op.operand_dtype != op.dtype and (
            bool in (op.operand_dtype, op.dtype)
            or (is_float(op.operand_dtype) and not is_float(op.dtype))
        )
    # A test is reported where its outcome is used.
    return bool(op.dtype != np.bool_) if op.step.eqn.outvars else False


def _can_fold(op: Operation) -> bool:
    eqn = op.step.eqn
    plain = all(isinstance(getattr(v.aval, "dtype", None), np.dtype) for v in eqn.invars)
    pure = not eqn.effects and not jc.opaque_reason(eqn)
    return plain and pure and all(map(is_constant, op.step.args))


def _fold(op: Operation) -> list[Array]:
    known = [x.astype(t.dtype) for x, t in zip(op.step.args, op.operand_types, strict=True)]
    return [scalars(np.asarray(x)) for x in op.bind(known)]


def _refusal(op: Operation, rule: Rule | None) -> LoweringError:
    if rule:
        return LoweringError(f"`{op.name}` cannot be lowered. {rule.coverage.note}")
    reason = jc.opaque_reason(op.step.eqn) or "there is no rule for it"
    return LoweringError(
        f"`{op.name}` cannot be lowered: {reason}. Write it with the operations that "
        "`jaxility coverage` lists, or compute it outside the function and pass the result in."
    )
