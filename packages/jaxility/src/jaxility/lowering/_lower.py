"""Trace a JAX function and turn it into CasADi functions."""

import contextlib
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import casadi
import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

import jaxpr_core as jc
from jaxility.lowering import _rules  # noqa: F401 (registers them)
from jaxility.lowering._emit import Matrix, emit, verbatim, without_zeros
from jaxility.lowering._errors import LoweringError
from jaxility.lowering._evaluate import Evaluator, flatten, scalars, typed
from jaxility.lowering._graph import Array, Node
from jaxility.lowering._jacobian import jacobian
from jaxility.lowering._nonsmooth import NonSmooth
from jaxility.lowering._types import avals, epsilon, is_float


@dataclass(frozen=True)
class Lowered:
    in_jax: Callable[..., Any]
    function: Any
    """An SX function with one input per argument leaf and one output per result leaf."""
    jacobian: Any
    """Takes the same inputs; gives all results by the differentiated inputs, both row-major.
    It honours custom derivatives, so never differentiate `function`."""
    nonsmooth: tuple[NonSmooth, ...]
    x64: bool
    """False if the function traces only in float32."""
    epsilon: float
    """Of the coarsest float type that JAX computes the function with."""
    held_whole: tuple[NDArray[np.bool_], ...]
    """For each input, which of its entries are in a matrix or a table that stays whole."""

    def at(self, *arguments: Any) -> tuple[Any, Any]:
        """The results and the Jacobian as expressions. A plain call would let CasADi rewrite them,
        and turn each product with a shared reciprocal into a division."""
        with verbatim():
            return self.function(*arguments), self.jacobian(*arguments)

    def leading(self, count: int) -> "Lowered":
        """Of a function with one result: only its first entries."""
        arguments = self.function.sx_in()
        value, slopes = self.at(*arguments)
        return replace(
            self,
            in_jax=lambda *given: self.in_jax(*given)[:count],
            function=casadi.Function("f", arguments, [value[:count]]),
            jacobian=casadi.Function("jacobian", arguments, [slopes[:count, :]]),
        )


@dataclass(frozen=True)
class Traced:
    """A function as a scalar graph."""

    inputs: list[Array]
    outputs: list[Array]
    variables: list[Node]
    """The entries of the inputs that are to be differentiated by."""
    nonsmooth: tuple[NonSmooth, ...]
    x64: bool
    evaluator: Evaluator


def lower(f: Callable[..., Any], *args: Any, differentiate: int | None = None) -> Lowered:
    """Lower `f`, with its Jacobian by the first `differentiate` arguments (by default, all)."""
    traced = trace(f, args, differentiate)
    rows, columns = flatten(traced.outputs), traced.variables
    with scope(traced.x64):
        matrix = without_zeros((len(rows), len(columns)), jacobian(rows, columns))
        inputs = [Matrix.of(x) for x in traced.inputs]
        arguments, results = emit(inputs, [*map(Matrix.of, traced.outputs), matrix])
    floats = [d for d in traced.evaluator.dtypes if d is not None and is_float(d)]
    whole = traced.evaluator.held_whole
    return Lowered(
        in_jax=f,
        function=casadi.Function("f", arguments, results[:-1]),
        jacobian=casadi.Function("jacobian", arguments, results[-1:]),
        nonsmooth=traced.nonsmooth,
        x64=traced.x64,
        epsilon=max(map(epsilon, [_float(traced.x64), *floats])),
        held_whole=tuple(np.array([x in whole for x in a.flat], bool) for a in traced.inputs),
    )


def shape_of(f: Callable[..., Any], *args: Any) -> tuple[int, ...]:
    """Of the one array that `f` returns."""
    return tuple(_jaxpr(f, args)[0].out_avals[0].shape)


@contextlib.contextmanager
def scope(x64: bool) -> Iterator[None]:
    """The settings for tracing. Derivative rules are traced late, and need them too."""
    with jc.x64(x64), np.errstate(all="ignore"), warnings.catch_warnings():
        # Only our own x64 makes `float32_table.at[i].set(x)` a narrowing cast.
        warnings.filterwarnings("ignore", "scatter inputs have incompatible types")
        yield


def trace(f: Callable[..., Any], args: Sequence[Any], differentiate: int | None = None) -> Traced:
    if not callable(f):
        raise LoweringError(f"expected a function to lower; got {type(f).__name__}")
    jaxpr, x64 = _jaxpr(f, args)
    program, evaluator = jc.Program.of(jaxpr), Evaluator()
    inputs, operands = [], []
    with scope(x64):
        for aval in avals([*program.inputs, *program.outputs]):
            if jnp.issubdtype(aval.dtype, jax.dtypes.prng_key):
                raise LoweringError(
                    "a random key cannot be an argument or a result. Draw random numbers outside "
                    "the function, and pass them in."
                )
        for aval in avals(program.inputs):
            evaluator.admit(aval)
        for aval in avals(program.inputs):
            symbols = scalars([evaluator.graph.symbol() for _ in range(aval.size)])
            inputs.append(symbols.reshape(aval.shape))
            operands.append(typed(inputs[-1], aval.dtype))
        varied = len(jax.tree.leaves(args[:differentiate]))
        evaluator.fixed.update(flatten(inputs[varied:]))
        outputs = evaluator.run(program, operands)
        for atom in program.outputs:
            evaluator.admit(atom.aval)
    evaluator.strays.warn()
    nonsmooth = evaluator.kinks.behind(flatten(outputs))
    return Traced(inputs, outputs, flatten(inputs[:varied]), nonsmooth, x64, evaluator)


def _float(x64: bool) -> Any:
    return np.float64 if x64 else np.float32


def _abstract(leaf: Any, x64: bool) -> jax.ShapeDtypeStruct:
    if isinstance(leaf, bool | int | float | complex):
        leaf = np.asarray(leaf)
    dtype = getattr(leaf, "dtype", None)
    if not hasattr(leaf, "shape") or dtype is None or getattr(dtype, "kind", "") in tuple("OUSMm"):
        raise LoweringError(
            "each argument must be an array, a number, a jax.ShapeDtypeStruct or a pytree of "
            f"them; got {type(leaf).__name__}. Close over anything else."
        )
    if isinstance(dtype, np.dtype):
        dtype = _float(x64) if is_float(dtype) else jax.dtypes.canonicalize_dtype(dtype)
    return jax.ShapeDtypeStruct(leaf.shape, dtype)


def _jaxpr(f: Callable[..., Any], args: Sequence[Any]) -> tuple[Any, bool]:
    """Trace in float64, or in float32 if the function's own float32 arrays clash with that."""
    failures = []
    for x64 in (True, False):
        with scope(x64):
            shapes = jax.tree.map(lambda leaf, x64=x64: _abstract(leaf, x64), tuple(args))
            try:
                return jc.trace(f, *shapes, expand=False)[0], x64
            except Exception as error:
                failures.append(error)
    raise untraceable(failures[-1]) from failures[-1]


def untraceable(error: Exception) -> LoweringError:
    if isinstance(error, LoweringError):
        return LoweringError(error.args[0], error.source)
    frames = reversed(traceback.extract_tb(error.__traceback__))
    source = jc.Source.first((f.filename, f.lineno or 0, f.name) for f in frames)
    if isinstance(error, jax.errors.TracerBoolConversionError):
        message = "Python cannot branch on a traced value. Use `jnp.where` or `lax.cond`."
    elif isinstance(error, jax.errors.TracerArrayConversionError):
        message = "NumPy was given a traced value. Use `jax.numpy` in its place."
    elif isinstance(error, jax.errors.NonConcreteBooleanIndexError):
        message = "a traced mask cannot index an array, as shapes are fixed. Use `jnp.where`."
    else:
        first_line = str(error).strip().partition("\n")[0]
        message = f"JAX cannot trace the function: {type(error).__name__}: {first_line}"
        if isinstance(error, jax.errors.ConcretizationTypeError):
            message += "\nUse `jax.numpy` in place of `math` and `float`, and keep shapes fixed."
    return LoweringError(message, source)
