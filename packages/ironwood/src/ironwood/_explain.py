"""Says what a call maps and shares, and what batching costs its control flow."""

import math
import reprlib
from collections.abc import Callable, Iterator
from typing import Any

import jax

import jaxpr_core as jc
from ironwood._call import Call
from ironwood._dimensions import Reading
from ironwood._divergence import divergences
from ironwood._run import Options, require_shared_results
from ironwood._vectorize import observer, resolve

type _Named = tuple[tuple[str, int], ...]
"""The name and the size of each batch that a collective may run over."""


def explain(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    """Print how the vectorised `function` would treat these arguments, without computing anything.

    That is which arrays are mapped and which shared, where a `cond` will run every branch, and
    where a `while_loop` will wait for its slowest case. `ShapeDtypeStruct`s can stand for arrays.
    """
    vectorized, args, kwargs = resolve(function, args, kwargs)
    call, options = Call(vectorized.body, args, kwargs), vectorized.options
    findings = list(dict.fromkeys(_control_flow(call, options.axis_name)))
    require_shared_results(call, options.axis_name)
    rows = [_row(reading, reading.mapped, reading.batch) for reading in call.inputs]
    static = (call.outline.parts[place] for place in call.plan.static)
    rows += [("static", part.path, "", reprlib.repr(part.value)) for part in static]
    for output in call.outputs or ():
        rows.append(_row(output.reading, not output.shared, () if output.shared else call.batch))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    lines += findings or ["No cond or while_loop depends on the case."]
    print("\n  ".join([_heading(call, options), *lines]))


def _heading(call: Call, options: Options) -> str:
    cases = math.prod(call.batch)
    text = f"{call.body.name}: batch {call.batch}, {cases} case{'s' * (cases != 1)}"
    if options.shard_axis is not None:
        text += f", sharded over {options.shard_axis!r}"
    if options.chunk_size is not None:
        text += f", in chunks of {options.chunk_size}"
    if options.axis_name is not None:
        text += f", named {options.axis_name!r}"
    return text


def _row(reading: Reading, mapped: bool, batch: tuple[int, ...]) -> tuple[str, str, str, str]:
    each = f"{reading.leaf.dtype}[{','.join(map(str, reading.body))}]"
    shape = f"{batch} of {each}" if mapped else each
    role = "split" if reading.option.splits else "mapped" if mapped else "shared"
    return role, reading.leaf.path, shape, str(reading.spec or "")


def _control_flow(call: Call, name: str | None, outer: _Named = ()) -> Iterator[str]:
    shapes = [
        jax.ShapeDtypeStruct(reading.body, array.dtype, weak_type=jax.typeof(array).weak_type)
        for reading, array in zip(call.inputs, call.arrays, strict=True)
    ]
    inner: list[str] = []

    named = outer if name is None else (*outer, (name, math.prod(call.batch)))

    def observe(nested: Call, options: Options) -> None:
        if nested.batch:  # its own `vmap` will have removed the `cond` from our trace
            lines = _control_flow(nested, options.axis_name, named)
            inner.extend(f"In {nested.body.name}: {line}" for line in lines)

    token = observer.set(observe)
    try:
        jaxpr = jc.expanded(jax.make_jaxpr(call.case, axis_env=named)(*shapes))
    finally:
        observer.reset(token)
    pairs = zip(call.inputs, call.plan.prefixes, strict=True)
    causes = [frozenset([reading.leaf.path] if prefix else []) for reading, prefix in pairs]
    for site, paths in divergences(jc.Program.of(jaxpr), causes, name):
        place = f" at {site.source}" if site.source else ""
        if site.eqn.primitive.name == "while":
            what = f"while_loop{place} waits for its slowest case"
        else:
            count = len(jc.regions(site.eqn))
            what = f"cond{place} runs {'both' if count == 2 else f'all {count}'} branches"
        yield f"{what}: it depends on {', '.join(sorted(paths))}"
    yield from inner
