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
from ironwood._run import require_shared_results
from ironwood._vectorize import Vectorized, observer, resolve


def explain(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    """Print how the vectorised `function` would treat these arguments, without computing anything.

    That is which arrays are mapped and which shared, where a `cond` will run every branch, and
    where a `while_loop` will wait for its slowest case. `ShapeDtypeStruct`s can stand for arrays.
    """
    vectorized, args, kwargs = resolve(function, args, kwargs)
    call = Call(vectorized.body, args, kwargs)
    findings = list(dict.fromkeys(_control_flow(call)))
    require_shared_results(call)
    rows = [_row(reading, reading.mapped, reading.batch) for reading in call.inputs]
    rows += [("static", path, "", reprlib.repr(value)) for path, value in call.static]
    for output in call.outputs or ():
        rows.append(_row(output.reading, not output.shared, () if output.shared else call.batch))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    lines += findings or ["No cond or while_loop depends on the case."]
    print("\n  ".join([_heading(vectorized, call), *lines]))


def _heading(vectorized: Vectorized, call: Call) -> str:
    cases = math.prod(call.batch)
    text = f"{call.body.name}: batch {call.batch}, {cases} case{'s' * (cases != 1)}"
    if vectorized.shard_axis is not None:
        text += f", sharded over {vectorized.shard_axis!r}"
    if vectorized.chunk_size is not None:
        text += f", in chunks of {vectorized.chunk_size}"
    return text


def _row(reading: Reading, mapped: bool, batch: tuple[int, ...]) -> tuple[str, str, str, str]:
    each = f"{reading.leaf.value.dtype}[{','.join(map(str, reading.body))}]"
    shape = f"{batch} of {each}" if mapped else each
    return "mapped" if mapped else "shared", reading.leaf.path, shape, str(reading.spec or "")


def _control_flow(call: Call) -> Iterator[str]:
    shapes = [
        jax.ShapeDtypeStruct(reading.body, array.dtype, weak_type=array.weak_type)
        for reading, array in zip(call.inputs, call.arrays, strict=True)
    ]
    inner: list[str] = []

    def observe(nested: Call) -> None:
        if nested.batch:  # its own `vmap` will have removed the `cond` from our trace
            inner.extend(f"In {nested.body.name}: {line}" for line in _control_flow(nested))

    token = observer.set(observe)
    try:
        jaxpr, _ = jc.trace(call.case, *shapes)
    finally:
        observer.reset(token)
    causes = [frozenset([r.leaf.path] if r.batch else []) for r in call.inputs]
    for site, paths in divergences(jc.Program.of(jaxpr), causes):
        place = f" at {site.source}" if site.source else ""
        if site.eqn.primitive.name == "while":
            what = f"while_loop{place} waits for its slowest case"
        else:
            count = len(jc.regions(site.eqn))
            what = f"cond{place} runs {'both' if count == 2 else f'all {count}'} branches"
        yield f"{what}: it depends on {', '.join(sorted(paths))}"
    yield from inner
