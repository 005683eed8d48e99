"""A long `scan` as one loop."""

from collections.abc import Sequence

import numpy as np

from jaxility.lowering._errors import LoweringError, TooLargeError
from jaxility.lowering._evaluate import Operation, flatten, scalars, typed
from jaxility.lowering._graph import Array, Node
from jaxility.lowering._loop import Loop
from jaxility.lowering._products import LEAST_WHOLE
from jaxpr_core import Link

LEAST_STEPS, LEAST_UNROLLED = 8, 2000
"""A loop of fewer steps, or of fewer operations in all, is unrolled."""


def as_loop(op: Operation, order: slice, later: Sequence[Array], pace: int) -> list[Array] | None:
    """The results, unless the scan is better unrolled. `later` is its carry after a few steps, and
    `pace` the operations that unrolling one more adds."""
    (body,), length, graph = op.regions, op.params["length"], op.graph
    consts, first, xs = (
        body.operands(op.step.args, link) for link in (Link.WHOLE, Link.CARRY, Link.SLICE)
    )
    if length < LEAST_STEPS or length * pace < LEAST_UNROLLED:
        return None
    # A custom rule must be seen to be linear, and a stack of layers has a matrix for each step.
    in_rule = any(isinstance(x, Node) and x.has_tangent for x in flatten(op.step.args))
    if in_rule or any(x[0, ...].size >= LEAST_WHOLE for x in xs):
        return None

    start, rows = scalars(flatten(first)), _rows([x[order] for x in xs], length)
    carried, sliced = start != scalars(flatten(later)), (rows != rows[0]).any(axis=0)
    types = body.operands(op.operand_types, Link.CARRY) + body.operands(
        op.operand_types, Link.SLICE
    )
    examples = [*first, *(x[0, ...] for x in xs)]
    while True:  # an entry that never changes is no part of the loop, so that a zero still folds
        entries, varying = np.append(start, rows[0]), np.append(carried, sliced)
        entries[varying] = symbols = [graph.symbol() for _ in range(varying.sum())]
        arrays = zip(_shaped(entries, examples), _shaped(varying, examples), types, strict=True)
        operands = [np.where(own, typed(x, aval.dtype), x) for x, own, aval in arrays]
        try:
            with op.evaluator.kinks.apart() as kinks:
                results = op.enter(body, [*consts, *operands])
        except TooLargeError:
            raise
        except LoweringError:  # it needs to know which step it is on
            return None
        following, yields = scalars(flatten(results[: len(first)])), flatten(results[len(first) :])
        if not (changed := ~carried & (following != start)).any():
            break
        carried |= changed

    count, steady = carried.sum(), [not isinstance(y, Node) for y in yields]
    outputs = [*following[carried], *(y for y in yields if isinstance(y, Node))]
    loop = Loop.of(graph, length, symbols[:count], symbols[count:], outputs)
    # Much folds away only if the step is known, as where its number is an index.
    if len(loop.body) > 1.5 * pace + 30:
        return None
    last, yielded = loop.run(start[carried], rows[:, sliced])
    made = scalars([*last, *yielded.flat])
    op.evaluator.kinks.adopt(kinks, outputs, loop.unknown(start[carried], rows[:, sliced]), made)
    for k, value in loop.known(start[carried], rows[:, sliced]).items():
        made[k] = value

    start[carried], ys = made[:count], np.tile(scalars(yields), (length, 1))
    ys[:, np.logical_not(steady)] = made[count:].reshape(yielded.shape)
    finals = [*_shaped(start, first), *_shaped(ys[order], results[len(first) :])]
    return [typed(x, aval.dtype) for x, aval in zip(finals, op.result_types, strict=True)]


def _rows(arrays: Sequence[Array], length: int) -> Array:
    return np.hstack([np.zeros((length, 0), object), *(x.reshape(length, -1) for x in arrays)])


def _shaped(flat: Array, examples: Sequence[Array]) -> list[Array]:
    """Its last axis, cut into arrays like these."""
    parts = np.split(flat, np.cumsum([x.size for x in examples]), axis=-1)
    return [p.reshape((*flat.shape[:-1], *x.shape)) for p, x in zip(parts, examples, strict=False)]
