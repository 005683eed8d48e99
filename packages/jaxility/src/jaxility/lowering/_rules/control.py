"""Calls are inlined, loops are unrolled unless they are long, and branches are all computed."""

from collections.abc import Sequence

import numpy as np

from jaxility.lowering._composite import choose
from jaxility.lowering._errors import LoweringError
from jaxility.lowering._evaluate import EQUATION_WORK, Operation, blank, each
from jaxility.lowering._graph import Array, Node, Scalar
from jaxility.lowering._registry import Category, Kink
from jaxility.lowering._rules.integers import clamped_hits
from jaxility.lowering._rules.rolled import as_loop
from jaxility.lowering._rules.shortcuts import shortcut
from jaxpr_core import Link

CATEGORY = Category("control flow")


@CATEGORY.rule("jit", "remat2", "closed_call", "eval_jaxpr", "custom_vmap_call")
def _call(op: Operation, *args: Array) -> list[Array]:
    (body,) = op.regions
    return shortcut(op, args) or op.enter(body, body.operands(args))


@CATEGORY.rule("scan", note="A long one stays a loop, and a short one is unrolled.")
def _scan(op: Operation, *args: Array) -> list[Array]:
    (body,) = op.regions
    length, order = op.params["length"], slice(None, None, -1 if op.params["reverse"] else 1)
    consts, first, xs = (body.operands(args, link) for link in (Link.WHOLE, Link.CARRY, Link.SLICE))
    carry, ys = first, [blank(aval.shape) for aval in op.result_types[len(first) :]]
    op.graph.foresee(length * EQUATION_WORK)
    for done, i in enumerate(op.graph.paced(range(length)[order])):
        op.graph.charge(EQUATION_WORK)
        size = len(op.graph)
        results = op.enter(body, [*consts, *carry, *(x[i, ...] for x in xs)])
        carry = results[: len(carry)]
        for y, result in zip(ys, results[len(carry) :], strict=True):
            y[i, ...] = result
        # The first steps make what the rest reuse, so the third shows what each would add.
        if done == 2 and (rolled := as_loop(op, order, carry, len(op.graph) - size)):
            return rolled
    return [*carry, *ys]


@CATEGORY.rule("while", note="Unrolled; refused if the number of steps depends on the inputs.")
def _while(op: Operation, *args: Array) -> list[Array]:
    condition, body = op.regions
    carry = body.operands(args, Link.CARRY)
    while True:
        op.graph.charge(EQUATION_WORK)
        (test,) = op.enter(condition, [*condition.operands(args, Link.WHOLE), *carry])
        if any(isinstance(x, Node) for x in test.flat):
            raise LoweringError(
                "this `while_loop` cannot be lowered: its number of steps depends on the inputs. "
                "Take a fixed number of steps with `lax.scan` or `lax.fori_loop`, and use "
                "`jnp.where` to hold the result once it is done."
            )
        if not any(test.flat):
            return carry
        stepped = op.enter(body, [*body.operands(args, Link.WHOLE), *carry])
        # Under `vmap` each member of the batch has its own test.
        carry = [np.where(test.T != 0, a.T, b.T).T for a, b in zip(stepped, carry, strict=True)]


@CATEGORY.rule(
    "cond", kink=Kink("cond", slice(1)), note="Every branch is computed, and one result is kept."
)
def _cond(op: Operation, *args: Array) -> list[Array]:
    hits = clamped_hits(args[0].item(), len(op.regions))
    live = [(hit, branch) for hit, branch in zip(hits, op.regions, strict=True) if hit != 0]
    results = [op.enter(branch, branch.operands(args)) for _, branch in live]

    def pick(*options: Scalar) -> Scalar:
        return choose(zip((hit for hit, _ in live), options, strict=True))

    return [each(pick, *options) for options in zip(*results, strict=True)]


@CATEGORY.rule("platform_index", note="Takes the branch for the CPU.")
def _platform_index(op: Operation) -> float:
    platforms: Sequence[Sequence[str] | None] = op.params["platforms"]
    for i, names in enumerate(platforms):
        if names is None or "cpu" in names:
            return float(i)
    raise LoweringError("`platform_dependent` has no branch for the CPU. Give it a `default`.")
