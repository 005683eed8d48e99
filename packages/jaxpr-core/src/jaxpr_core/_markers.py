"""Identity primitives that carry parameters through JAX's transformations."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax._src import effects
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir


class _Marker(Primitive):
    multiple_results = True


class _Kept(effects.Effect):
    """Does nothing, but JAX never prunes an equation that has an effect."""


_KEPT = frozenset({_Kept()})
for _allowed in (
    effects.lowerable_effects,
    effects.control_flow_allowed_effects,
    effects.remat_allowed_effects,
    effects.custom_derivatives_allowed_effects,
    effects.partial_eval_kept_effects,
):
    _allowed.add_type(_Kept)


def is_marker(primitive: Primitive) -> bool:
    """Whether `primitive` came from `marker`, and so returns its operands unchanged."""
    return isinstance(primitive, _Marker)


def marker(name: str, *, kept: bool = False) -> Primitive:
    """Make a primitive whose `bind(*arrays, **params)` is the identity and compiles to nothing.

    It marks primal values; tangents and cotangents pass by. Each `vmap` moves its axis to the
    front and records in `params["batched"]`, outermost first, which operands have that axis.
    A `kept` marker survives differentiation even if its results are unused, at the price of
    slower dispatch and of keeping the dead operations that feed it.
    """
    primitive: Primitive = _Marker(name)

    def jvp(primals: Sequence[Any], tangents: Sequence[Any], **params: Any) -> Any:
        return primitive.bind(*primals, **params), list(tangents)

    def batch(values: Sequence[Any], axes: Sequence[int | None], **params: Any) -> Any:
        moved = [
            value if axis in (None, 0) else jnp.moveaxis(value, axis, 0)
            for value, axis in zip(values, axes, strict=True)
        ]
        params["batched"] = (tuple(a is not None for a in axes), *params.get("batched", ()))
        return primitive.bind(*moved, **params), [None if a is None else 0 for a in axes]

    primitive.def_impl(lambda *values, **_: list(values))
    # The same avals, not copies: they carry sharding and varying axes.
    primitive.def_effectful_abstract_eval(
        lambda *avals, **_: (list(avals), _KEPT if kept else frozenset())
    )
    mlir.register_lowering(primitive, lambda _ctx, *values, **_: list(values))
    ad.primitive_jvps[primitive] = jvp
    ad.primitive_transposes[primitive] = lambda cotangents, *_, **__: list(cotangents)
    batching.primitive_batchers[primitive] = batch
    return primitive
