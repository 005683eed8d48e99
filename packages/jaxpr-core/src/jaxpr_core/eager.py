"""`vmap` for a call outside any transformation, with each operation batched once and kept.

Such a call spends its time in `vmap`, which batches every operation anew. Keeping the traced body
would save that, but would miss any later change in what the body reads. So the body runs every
time, as Python, and what is kept is the compiled `vmap` of each primitive, which reads nothing but
its operands. It needs JAX 0.11.
"""

import enum
import functools
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core

type Axes = tuple[int, ...]
type Results = tuple[list[Any], list[Any]]
"""Arrays that carry the batch, and arrays that are shared."""
type Along = tuple[int, ...]
"""The numbers of the batch axes that an array has, in front of its own."""
type Step = Callable[..., dict[tuple[int, Along], Any]]
"""A batched primitive. Each result comes under its position and its batch axes."""
type Params = tuple[tuple[str, Any], ...]


def _current_trace() -> Any:
    with core.take_current_trace() as trace:
        return trace


with jax.core.eval_context():
    _EVALUATION = _current_trace()


def applies() -> bool:
    return _current_trace() is _EVALUATION and jax.sharding.get_abstract_mesh().empty


def vmap(case: Callable[..., Results], arrays: Iterable[tuple[Any, Along]], batch: Axes) -> Results:
    """What one `jax.vmap` of `case` for each axis of the batch gives."""
    trace = _Trace(batch)
    cases = [trace.wrap(array, along) for array, along in arrays]
    try:
        with core.set_current_trace(trace):
            mapped, shared = case(*cases)
    finally:
        trace.invalidate()  # type: ignore[no-untyped-call]
    if any(trace.unwrap(value)[1] for value in shared):
        raise ValueError("a shared result depends on the case")
    return [trace.whole(value) for value in mapped], shared


class BatchTracer(jax.core.Tracer):  # type: ignore[type-arg]
    """One case of `array`."""

    __slots__ = ("along", "array", "owner")

    def __init__(self, trace: "_Trace", array: Any, along: Along) -> None:
        super().__init__(trace, _case_type(jax.typeof(array), len(along)))
        self.owner, self.array, self.along = trace, array, along


@functools.lru_cache(maxsize=2048)
def _case_type(aval: Any, batch_rank: int) -> Any:
    for _ in range(batch_rank):
        aval = core.mapped_aval(aval.shape[0], 0, aval)
    return aval


class _Trace(jax.core.Trace):
    def __init__(self, batch: Axes) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.batch, self.every = batch, tuple(range(len(batch)))

    def wrap(self, array: Any, along: Along) -> Any:
        return BatchTracer(self, array, along) if along else array

    def unwrap(self, value: Any) -> tuple[Any, Along]:
        ours = isinstance(value, BatchTracer) and value.owner is self
        return (value.array, value.along) if ours else (value, ())

    def whole(self, value: Any) -> Any:
        """`value` for every case of the batch."""
        array, along = self.unwrap(value)
        return array if along == self.every else _broadcast(array, along, self.batch)

    def process_primitive(self, primitive: Any, operands: Any, params: Any, /) -> Any:
        pairs = list(map(self.unwrap, operands))
        arrays, alongs = [array for array, _ in pairs], tuple(along for _, along in pairs)
        with core.set_current_trace(_EVALUATION):
            if primitive.name == "new_ref":  # any case may come to write to it
                return self.wrap(primitive.bind(self.whole(*operands), **params), self.every)
            if not any(alongs):
                return primitive.bind(*arrays, **params)
            batched = _step(primitive, params, alongs)(*arrays)
        results = [self.wrap(batched[key], key[1]) for key in sorted(batched)]
        return results if primitive.multiple_results else results[0]

    def stage_value(self, value: Any) -> Any:
        return value if isinstance(value, BatchTracer) else _EVALUATION.stage_value(value)

    def process_call(self, primitive: Any, function: Any, operands: Any, *_: Any) -> Any:
        with core.set_current_trace(self):
            return function.call_wrapped(*operands)

    # Nothing outside the call differentiates it, so these rules have no use.
    def process_custom_jvp_call(self, primitive: Any, function: Any, *rest: Any, **_: Any) -> Any:
        return self.process_call(primitive, function, rest[-1])

    process_custom_vjp_call = process_custom_jvp_call

    def process_shard_map(self, primitive: Any, function: Any, operands: Any, **params: Any) -> Any:
        """As one `jit`, whose operands include the mapped values that `function` closes over."""
        tree: Any = None

        def staged() -> list[Any]:
            nonlocal tree
            tree = primitive.bind(*operands, subfuns=(function,), **params)
            return list(tree)

        with core.set_current_trace(self):
            results = jax.jit(staged)()
        return tree.update(results)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _broadcast(array: Any, along: Along, batch: Axes) -> Any:
    shape = batch + jnp.shape(array)[len(along) :]
    return lax.broadcast_in_dim(array, shape, (*along, *range(len(batch), len(shape))))


def _step(primitive: Any, params: dict[str, Any], alongs: tuple[Along, ...]) -> Step:
    """Compiled and kept, unless that could hold on to the caller's data or change its meaning."""
    if primitive is core.primitives.jit_p and _can_be_nested(params):
        jaxpr, rest = params["jaxpr"], tuple(item for item in params.items() if item[0] != "jaxpr")
        steps = _jitted.setdefault(jaxpr, {})
        if (step := steps.get((rest, alongs))) is None:
            body = weakref.ref(jaxpr)
            bind = lambda *xs: primitive.bind(*xs, jaxpr=body(), **dict(rest))
            step = steps[rest, alongs] = jax.jit(_batch(primitive, bind, alongs))
        return step
    if primitive in _LAX and all(map(_is_plain, params.values())):
        return _compiled(primitive, tuple(params.items()), alongs)
    return _batch(primitive, functools.partial(primitive.bind, **params), alongs)


_LAX = {value for value in vars(lax).values() if isinstance(value, core.Primitive)}
_jitted: weakref.WeakKeyDictionary[Any, dict[Any, Step]] = weakref.WeakKeyDictionary()
"""The steps of each jitted function, which go when JAX drops its jaxpr and its constants."""


@functools.lru_cache(maxsize=2048)
def _compiled(primitive: Any, params: Params, alongs: tuple[Along, ...]) -> Step:
    return jax.jit(_batch(primitive, functools.partial(primitive.bind, **dict(params)), alongs))


def _can_be_nested(jit: dict[str, Any]) -> bool:
    """Only the outermost `jit` chooses devices and the compiler's options."""
    shardings = (*jit["in_shardings"], *jit["out_shardings"])
    placed = any(isinstance(sharding, jax.sharding.Sharding) for sharding in shardings)
    return not (placed or jit["compiler_options_kvs"])


def _is_plain(param: Any) -> bool:
    if isinstance(param, tuple):
        return all(map(_is_plain, param))
    return param is None or isinstance(param, (int, str, np.integer, np.dtype, enum.Enum))


def _batch(primitive: Any, bind: Callable[..., Any], alongs: tuple[Along, ...]) -> Step:
    def step(*arrays: Any) -> dict[tuple[int, Along], Any]:
        results = bind(*arrays) if primitive.multiple_results else [bind(*arrays)]
        return {(position, ()): result for position, result in enumerate(results)}

    batched: Step = step
    for axis in sorted(set().union(*alongs), reverse=True):
        batched = _vmap(batched, axis, tuple(0 if axis in along else None for along in alongs))
    return batched


def _vmap(step: Step, axis: int, in_axes: tuple[int | None, ...]) -> Step:
    """`step` over one more axis, which only the results that depend on it get."""

    def apart(*arrays: Any) -> tuple[dict[Any, Any], dict[Any, Any]]:
        mapped, shared, trace = {}, {}, _current_trace()
        for (position, along), result in step(*arrays).items():
            if trace.to_batch_info(result)[1] is None:
                shared[position, along] = result
            else:
                mapped[position, (axis, *along)] = result
        return mapped, shared

    def together(*arrays: Any) -> dict[tuple[int, Along], Any]:
        mapped, shared = jax.vmap(apart, in_axes, (0, None))(*arrays)
        return mapped | shared

    return together
