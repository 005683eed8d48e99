"""Trace a policy, and run its jaxpr through the rules."""

import contextlib
import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxpr_core as jc
from jaxility.lowering import (
    LoweringError,
    OutOfRangeLog,
    Program,
    View,
    avals,
    fresh,
    scope,
    untraceable,
)
from jaxility.policy._c import _layers  # noqa: F401 (registers them)
from jaxility.policy._c._builder import MAX_KERNELS, Builder, TooManyKernelsError, Value, check_size
from jaxility.policy._c._rules import RULES, Operation, rule, select
from jaxpr_core import Link

_CALLS = ("custom_jvp_call", "custom_vjp_call", "custom_vmap_call", "remat2")
MAX_STEPS, _LEAST_ROLLED = 100_000, 8
_FLOW = ("scan", "cond")
_HELD = ("float32", "int32", "bool")
_RANDOM = (
    "a compiled policy is deterministic. Return the mean action, put dropout in inference mode, "
    "and make the network outside the function."
)


@contextlib.contextmanager
def in_float32() -> Iterator[None]:
    with scope(x64=False), warnings.catch_warnings():
        # Weights trained in float64 are rounded on purpose, and JAX would advise against it.
        warnings.filterwarnings("ignore", "Explicitly requested dtype.*64")
        yield


def trace(policy: Callable[..., Any], inputs: Mapping[str, int], outputs: int) -> Program:
    """`policy` takes a vector of each of these sizes. Its observation is all of them, in order."""
    with in_float32():
        vectors = [jax.ShapeDtypeStruct((size,), np.float32) for size in inputs.values()]
        try:
            jaxpr, result = jc.trace(policy, *vectors)
        except Exception as error:
            failure = untraceable(error)
            called = ", ".join(f"{name} of shape ({size},)" for name, size in inputs.items())
            message = f"{failure.args[0]}\nThe policy was called with {called}, in float32."
            if "positional argument" in message:
                message += " The composition's `inputs` say what it is given."
            raise LoweringError(message, failure.source) from error
        _check_result(result, outputs)

        # Unrolled, a scan's steps fold their constants and take the kernel for constant weights.
        try:
            return _compile(jaxpr, [*inputs.values()], Builder())
        except TooManyKernelsError:
            return _compile(jaxpr, [*inputs.values()], Builder(rolls=True))


def _compile(jaxpr: Any, sizes: Sequence[int], builder: Builder) -> Program:
    observation, strays = fresh([sum(sizes)]), OutOfRangeLog()
    # A vector may be read past its end, which the caller's array does not allow.
    own = builder.copy(observation)
    parts = np.split(own.index, np.cumsum(sizes)[:-1])

    def apply(step: jc.Step) -> tuple[Sequence[Value | LoweringError], None]:
        op = Operation(builder, step)
        if windows := _windows(op, step.args):
            strays.note(step.site, *windows)
        return _apply(op), None

    interpreter = jc.Interpreter({}, default=apply, constant=_constant)
    (action,), _ = interpreter.run(jaxpr, [View(own.buffer, part) for part in parts])
    if isinstance(action, LoweringError):
        raise action
    program = builder.finish(observation.buffer, action)
    strays.warn()
    return program


def _check_result(result: Any, size: int) -> None:
    shapes = [(size,), *([()] if size == 1 else [])]
    if not isinstance(result, jax.ShapeDtypeStruct):
        got = f"a {type(result).__name__}"
    elif result.shape not in shapes or not jnp.issubdtype(result.dtype, jnp.floating):
        got = f"{result.dtype} of shape {result.shape}"
    else:
        return
    raise LoweringError(f"the policy must return one array of floats of shape ({size},); got {got}")


def _constant(value: Any, aval: Any) -> Value | LoweringError:
    if jnp.issubdtype(aval.dtype, jax.dtypes.prng_key):
        return LoweringError(f"a random key cannot be compiled into a C policy: {_RANDOM}")
    return np.asarray(value).astype(aval.dtype)


def _windows(op: Operation, args: Sequence[Any]) -> tuple[Any, Any, Any] | None:
    """If it indexes: the operand's shape, where its constant windows start, and their sizes."""
    types = avals(op.step.eqn.invars)
    if op.name in ("dynamic_slice", "dynamic_update_slice"):
        reads = op.name == "dynamic_slice"
        start = [int(i) if isinstance(i, np.ndarray) else None for i in args[1 if reads else 2 :]]
        return types[0].shape, [start], op.result.shape if reads else types[1].shape
    if not op.name.startswith(("gather", "scatter")) or not isinstance(args[1], np.ndarray):
        return None
    numbers, rank = op.params["dimension_numbers"], len(types[0].shape)
    axes = numbers.start_index_map if op.name == "gather" else numbers.scatter_dims_to_operand_dims
    starts = np.zeros((*args[1].shape[:-1], rank), int)
    starts[..., list(axes)] = args[1]
    rows = starts.reshape(math.prod(starts.shape[:-1]), rank).tolist()
    return types[0].shape, rows, op.params.get("slice_sizes", np.minimum(types[0].shape, 1))


def _apply(op: Operation) -> Sequence[Value | LoweringError]:
    """A refusal takes the place of the results, so that it counts only if the action needs them."""
    eqn = op.step.eqn
    if jc.is_marker(eqn.primitive):
        return op.step.args
    try:
        if jc.is_call(eqn) or op.name in _CALLS:
            return jc.inline(op.step)[0]
        return _evaluate(op, op.step.args)
    except LoweringError as error:
        error.source = error.source or op.step.site.source
        if eqn.effects:
            raise
        return [error] * len(eqn.outvars)


def _evaluate(op: Operation, args: Sequence[Any]) -> Sequence[Value]:
    eqn = op.step.eqn
    if op.name.startswith(("random_", "rng_", "threefry")):
        raise op.refusal(_RANDOM)
    if reason := jc.opaque_reason(eqn) or (
        eqn.effects and not jc.regions(eqn) and "it has effects"
    ):
        raise op.refusal(f"{reason}. Remove it, or write it with `jax.numpy`.")
    _check_usable(args)
    results = avals(eqn.outvars)
    for aval in results:
        check_size(aval.shape)
    known = all(isinstance(arg, np.ndarray) for arg in args)
    if known and not eqn.effects and op.name not in _FLOW:
        return op.bind(*args)

    if op.name not in RULES:
        raise op.refusal(
            "there is no rule for it. Write it with dense, convolution, pooling, elementwise and "
            "reshaping operations, or export the policy and pass its actions in."
        )
    if op.name not in _FLOW:
        _check_types(op, args)
    empty = [np.zeros(aval.shape, aval.dtype) if not aval.size else None for aval in results]
    made = empty if all(x is not None for x in empty) else RULES[op.name](op, *args)
    values: list[Any] = made if isinstance(made, list) else [made]
    return [value if x is None else x for value, x in zip(values, empty, strict=True)]


def _check_usable(values: Sequence[Any]) -> None:
    for value in values:
        if isinstance(value, LoweringError):
            raise value.with_traceback(None)


def _check_types(op: Operation, args: Sequence[Value]) -> None:
    for aval in avals(op.step.eqn.outvars):
        if aval.dtype.name not in _HELD:
            raise op.refusal(f"it gives {aval.dtype}, and a C policy computes in float32.")
    for arg in args:
        whole = isinstance(arg, np.ndarray) and arg.dtype.kind in "iu"
        if whole and np.abs(np.asarray(arg, float)).max(initial=0) > 2**24:
            raise op.refusal("its integers are too large to be held as float32.")


def _enter(op: Operation, region: jc.Region, args: Sequence[Value]) -> list[Value]:
    results = op.step.enter(region, args, None)[0]
    _check_usable(results)
    return results


@rule("scan")
def _scan(op: Operation, *args: Value) -> list[Value]:
    (body,), length = jc.regions(op.step.eqn), op.params["length"]
    if not 0 < length <= MAX_STEPS:
        raise op.refusal(f"it must take from 1 to {MAX_STEPS:,} steps.")
    consts, carry, xs = (body.operands(args, link) for link in (Link.WHOLE, Link.CARRY, Link.SLICE))
    order, rows = slice(None, None, -1 if op.params["reverse"] else 1), []
    if op.builder.rolls and length >= _LEAST_ROLLED:
        return _rolled(op, body, consts, carry, xs, order)
    if length > MAX_KERNELS:
        raise TooManyKernelsError(f"this `scan` cannot be unrolled: it takes {length:,} steps.")
    for i in range(length)[order]:
        sliced = [op.builder.rearranged(x, lambda a, i=i: a[i]) for x in xs]
        results = _enter(op, body, [*consts, *carry, *sliced])
        carry = results[: len(carry)]
        rows.append(results[len(carry) :])
    return [*carry, *(op.builder.stack(column) for column in zip(*rows[order], strict=True))]


def _rolled(
    op: Operation,
    body: jc.Region,
    consts: Sequence[Value],
    carry: Sequence[Value],
    xs: Sequence[Value],
    order: slice,
) -> list[Value]:
    builder, length, types = op.builder, op.params["length"], avals(op.step.eqn.outvars)
    # What is still to be computed must be so before the loop, and not within it.
    given = [x if isinstance(x, np.ndarray) else builder.view(x) for x in consts]

    def cut(view: View, shapes: Sequence[Sequence[int]]) -> list[Value]:
        parts = np.split(view.index, np.cumsum([math.prod(s) for s in shapes], dtype=int), axis=-1)
        pairs = zip(parts, shapes, strict=False)
        return [View(view.buffer, part.reshape((*part.shape[:-1], *s))) for part, s in pairs]

    def step(argument: View) -> Value:
        operands = cut(argument, [*(x.shape for x in carry), *(x.shape[1:] for x in xs)])
        return builder.joined(_enter(op, body, [*given, *operands]))

    _check_types(op, [*carry, *xs])
    in_order = [builder.rearranged(x, lambda a: a[order]) for x in xs]
    results = builder.loop(carry, in_order, length, step)
    last, yields = np.split(results.index, [sum(math.prod(x.shape) for x in carry)])
    rows = View(results.buffer, yields.reshape(length, -1)[order])
    return [
        *cut(View(results.buffer, last), [x.shape for x in carry]),
        *cut(rows, [aval.shape[1:] for aval in types[len(carry) :]]),
    ]


@rule("cond")
def _cond(op: Operation, *args: Value) -> list[Value]:
    """Every branch is computed, so the time does not depend on the state."""
    branches, which = jc.regions(op.step.eqn), args[0]
    if isinstance(which, np.ndarray):
        branches = (branches[np.clip(which, 0, len(branches) - 1)],)
    results = [_enter(op, branch, branch.operands(args)) for branch in branches]
    return [select(op, which, *cases) for cases in zip(*results, strict=True)]
