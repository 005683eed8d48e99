"""Why a jaxpr does not show what an equation computes."""

import functools
import sys

from jax.extend.core import JaxprEqn, Primitive

from jaxpr_core._markers import is_marker

_CALLBACK = "it calls back into Python"
_REASONS = {
    "pure_callback": _CALLBACK,
    "io_callback": _CALLBACK,
    "debug_callback": _CALLBACK,
    "buffer_callback": _CALLBACK,
    "debug_print": "it prints from Python",
    "ffi_call": "it calls foreign code",
    "pallas_call": "it runs an external kernel",
    "call_exported": "it calls an exported program",
    "custom_partitioning": "Python callbacks partition it",
    "custom_lin": "it stands for a custom_vjp rule, which has no forward-mode derivative",
}


@functools.cache
def _defined_by_jax(primitive: Primitive) -> bool:
    """By identity, since a user's primitive can take any name."""
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("jax.")]
    return any(value is primitive for module in modules for value in vars(module).values())


def opaque_reason(eqn: JaxprEqn) -> str | None:
    """A clause saying why the computation of `eqn` is hidden, or `None` if it is not."""
    if eqn.primitive.name in _REASONS:
        return _REASONS[eqn.primitive.name]
    if is_marker(eqn.primitive) or _defined_by_jax(eqn.primitive):
        return None
    return "it is a custom primitive"
