"""What an equation does, apart from its operands: the part of it that is compared."""

import functools
from typing import Any, NamedTuple

from jax.extend.core import JaxprEqn, Primitive

import jaxpr_core as jc
from dextiny._parameters import CanonicalParameter, canonical_parameter

type Parameters = tuple[tuple[str, CanonicalParameter], ...]


class Signature(NamedTuple):
    primitive: Primitive | str
    """The object, since a user's primitive can take any name; a string for our own nodes."""
    parameters: Parameters = ()


UNIT_AXES = Signature("unit axes")
"""Any way of adding or removing axes of length one. The operand and result types say the rest."""


def parameters(eqn: JaxprEqn) -> Parameters:
    return _canonical(jc.settings(eqn))


def signature(eqn: JaxprEqn, *, opaque: bool) -> Signature:
    """Equal for two equations of the same types only if they compute the same function."""
    settings = jc.settings(eqn)
    if opaque:
        return Signature(eqn.primitive, _canonical(settings))
    if _only_moves_unit_axes(eqn):
        return UNIT_AXES
    if eqn.primitive.name == "dot_general":
        # It only chooses the result's dtype. `@` spells out the default that Flax leaves unsaid.
        del settings["preferred_element_type"]
    # These hold the user's own values, and the cache would take -0.0 for 0.0, or (1,) for (1.0,).
    if "fill_value" in settings or "attributes" in settings:
        return Signature(eqn.primitive, _canonical(settings))
    return _cached(eqn.primitive, **settings)


@functools.lru_cache(maxsize=4096, typed=True)
def _cached(primitive: Primitive, /, **settings: Any) -> Signature:
    return Signature(primitive, _canonical(settings))


def _canonical(settings: dict[str, Any]) -> Parameters:
    return tuple((key, canonical_parameter(settings[key])) for key in sorted(settings))


def _only_moves_unit_axes(eqn: JaxprEqn) -> bool:
    match eqn.primitive.name:
        case "broadcast_in_dim":
            order = eqn.params["broadcast_dimensions"]
        case "reshape":
            order = eqn.params["dimensions"] or ()
        case "squeeze" | "reduce_sum":  # The sum is how JAX transposes a new axis.
            order = ()
        case _:
            return False
    atoms: Any = (eqn.invars[0], eqn.outvars[0])
    before, after = ([size for size in atom.aval.shape if size != 1] for atom in atoms)
    is_resharded = eqn.params.get("sharding") or eqn.params.get("out_sharding")
    return before == after and list(order) == sorted(order) and not is_resharded
