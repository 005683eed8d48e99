"""Trace the generated JAX on shapes alone, and hold it to what the compiler promised."""

import math
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp

import jaxpr_core as jc
from jixp._errors import JixpError
from jixp._model import Block, Model
from jixp._names import python_name
from jixp._program import Program

DEFAULT_SEQ = 128
MAX_UNROLLED = 10_000


@dataclass(frozen=True)
class Measurement:
    name: str
    input: tuple[int, ...]
    output: tuple[int, ...]
    params: int
    param_bytes: int
    flops: int


def check(model: Model, batch: int, seq: int | None) -> list[Measurement]:
    for name, block in model.definitions.items():
        if block.unrolled > MAX_UNROLLED:
            raise JixpError(
                f"`{name}` unrolls to {block.unrolled:,} layers, and check traces at most "
                f"{MAX_UNROLLED:,}; add #:scan to its repeats",
                block.span,
            )
        if seq and block.max_seq and seq > block.max_seq:
            message = f"--seq is {seq}, but the positional table of `{name}` has {block.max_seq}"
            raise JixpError(f"{message} rows", block.span)
    module = Program(model).module()
    # A block that a model uses is measured on that model's sequences.
    limits = [block.max_seq for block in model.definitions.values() if block.max_seq]
    seq = seq or min(limits, default=DEFAULT_SEQ)
    return [
        _measure(module, name, block, (batch, seq) if block.sequential else (batch,))
        for name, block in model.definitions.items()
    ]


def _measure(module: ModuleType, name: str, block: Block, leading: tuple[int, ...]) -> Measurement:
    init, apply = (getattr(module, prefix + python_name(name)) for prefix in ("init_", ""))
    if block.width_in is None:
        x = jax.ShapeDtypeStruct(leading, jnp.int32)
    else:
        x = jax.ShapeDtypeStruct((*leading, block.width_in), jnp.float32)
    params = jax.eval_shape(lambda: init(jax.random.key(0)))
    jaxpr, output = jc.trace(apply, params, x)

    leaves = jax.tree.leaves(params)
    count = sum(leaf.size for leaf in leaves)
    for what, traced, promised in (
        ("parameter count", count, block.params),
        ("output shape", output.shape, (*leading, block.width_out)),
    ):
        if traced != promised:
            raise JixpError(
                f"the {what} of `{name}` is {traced} when traced, but {promised} by the "
                "compiler's rules; this is a fault in jixp",
                block.span,
            )
    size = sum(leaf.size * leaf.dtype.itemsize for leaf in leaves)
    return Measurement(name, x.shape, output.shape, count, size, _flops(jaxpr))


def _flops(jaxpr: Any) -> int:
    """Two for each multiply-add of every matrix product, as often as it runs."""
    total = 0
    for site in jc.walk(jaxpr):
        if site.eqn.primitive.name == "dot_general":
            (contracted, _), _ = site.eqn.params["dimension_numbers"]
            left: Any = site.eqn.invars[0].aval
            result: Any = site.eqn.outvars[0].aval
            depth = math.prod(left.shape[axis] for axis in contracted)
            total += 2 * depth * math.prod(result.shape) * _runs(site)
    return total


def _runs(site: jc.Site) -> int:
    if (parent := site.parent) is None:
        return 1
    trips: int = jc.settings(parent.eqn)["length"] if parent.eqn.primitive.name == "scan" else 1
    return trips * _runs(parent)
