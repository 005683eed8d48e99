"""Finds the control flow that depends on the case, which `vmap` has to serialise."""

from collections.abc import Sequence
from typing import NamedTuple

from jax.extend.core import Literal, Var

import jaxpr_core as jc


class Divergence(NamedTuple):
    site: jc.Site
    causes: frozenset[str]
    """The mapped arguments that its predicate depends on."""


type Causes = frozenset[str]
_NONE: Causes = frozenset()
_SAME_FOR_ALL = ("psum", "pmax", "pmin", "all_gather")
"""The collectives that give every case the same result."""


def divergences(
    program: jc.Program, inputs: Sequence[Causes], axis: str | None
) -> list[Divergence]:
    """Each `cond` and `while` whose predicate is batched, given what batches each input."""
    return _follow(program, inputs, axis, None, None)[1]


def _follow(
    program: jc.Program,
    inputs: Sequence[Causes],
    axis: str | None,
    parent: jc.Site | None,
    within: jc.Region | None,
) -> tuple[list[Causes], list[Divergence]]:
    known = dict(zip(program.inputs, inputs, strict=True))

    def lookup(atoms: Sequence[Var | Literal]) -> list[Causes]:
        return [known.get(atom, _NONE) if isinstance(atom, Var) else _NONE for atom in atoms]

    found = []
    for eqn in program.eqns:
        results, inside = _equation(jc.Site(eqn, parent, within), lookup(eqn.invars), axis)
        known.update(zip(eqn.outvars, results, strict=True))
        found += inside
    return lookup(program.outputs), found


def _equation(
    site: jc.Site, operands: list[Causes], axis: str | None
) -> tuple[list[Causes], list[Divergence]]:
    eqn, regions = site.eqn, jc.regions(site.eqn)
    name, everything = eqn.primitive.name, _NONE.union(*operands)
    over = eqn.params.get("axes", eqn.params.get("axis_name"))
    if axis is not None and axis in (over if isinstance(over, tuple) else (over,)):
        if name in _SAME_FOR_ALL:
            everything = _NONE
        elif name == "axis_index":
            everything = frozenset([f"the index along {axis!r}"])
    if not regions or name == "custom_vmap_call":  # that one has its own rule
        return [everything] * len(eqn.outvars), []
    predicate = _NONE
    if name == "cond":
        passed = {port.position for port in regions[0].inputs}
        predicate = _NONE.union(*(c for i, c in enumerate(operands) if i not in passed))
        # Every operand is then batched, so a branch inside on a shared value is affected too.
        operands = [causes or predicate for causes in operands]
    while True:  # until what the carry depends on stops growing
        before, operands = operands, list(operands)
        results, found = [predicate] * len(eqn.outvars), []
        for region in regions:
            inputs = [
                everything if p.position is None else before[p.position] for p in region.inputs
            ]
            outputs, inside = _follow(region.body, inputs, axis, site, region)
            found += inside
            carries = iter([p.position for p in region.inputs if p.link is jc.Link.CARRY])
            for port, causes in zip(region.outputs, outputs, strict=True):
                if port.position is not None:
                    results[port.position] |= causes | predicate
                elif name == "while":
                    predicate |= causes
                if port.link is jc.Link.CARRY and port.position is not None:
                    carry = next(carries)
                    assert carry is not None
                    operands[carry] |= results[port.position]
                    results[port.position] = operands[carry]
        if operands == before:
            break
    if all(port.position is None for region in regions for port in region.outputs):
        results = [everything] * len(eqn.outvars)
    return results, [Divergence(site, predicate)] * bool(predicate) + found
