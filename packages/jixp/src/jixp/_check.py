"""Trace the generated JAX on shapes alone, and hold it to what the compiler promised."""

import math
from dataclasses import dataclass
from itertools import zip_longest
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp

import jaxpr_core as jc
from jixp import _model as m
from jixp._errors import JixpError
from jixp._names import python_name
from jixp._program import Program

DEFAULT_SEQ = 128
DEFAULT_SIDE = 224
MAX_UNROLLED = 10_000


type Sizes = tuple[int, ...] | dict[str, "Sizes"]


@dataclass(frozen=True)
class Measurement:
    name: str
    input: Sizes
    output: Sizes
    params: int
    param_bytes: int
    flops: int


def check(model: m.Model, batch: int, seq: int | None, side: int | None) -> list[Measurement]:
    blocks = {name: definition.block for name, definition in model.definitions.items()}
    for name, block in blocks.items():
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
    limits = [block.max_seq for block in blocks.values() if block.max_seq]
    sample = _Sample(batch, seq or min(limits, default=DEFAULT_SEQ), side or DEFAULT_SIDE)
    return [_measure(module, name, each, sample) for name, each in model.definitions.items()]


@dataclass(frozen=True)
class _Sample:
    """A size for whatever the model leaves open."""

    batch: int
    seq: int
    side: int

    def size(self, axis: m.Axis) -> int:
        first = self.seq if axis.role == "seq" else self.side
        return axis.size or (first + axis.offset) // axis.stride

    def array(self, shape: m.Shape) -> Any:
        sizes = (self.batch, *map(self.size, shape.axes))
        if shape.width in (m.IDS, m.MASK):
            return jax.ShapeDtypeStruct(sizes, jnp.int32 if shape.width == m.IDS else jnp.bool_)
        return jax.ShapeDtypeStruct((*sizes, max(shape.width, 1)), jnp.float32)

    def promised(self, shape: m.Shape, traced: Any) -> Sizes:
        """The sizes of `shape`. Those that the compiler does not know are taken as traced."""
        if shape.outputs:
            return {name: self.promised(each, traced[name]) for name, each in shape.outputs}
        sizes = [self.batch, *(self.size(a) if a.size or a.origin else 0 for a in shape.axes)]
        sizes += [max(shape.width, 0)] * (shape.width not in (m.IDS, m.MASK))
        return tuple(a or b for a, b in zip_longest(sizes, traced[: len(sizes)], fillvalue=0))


def _measure(module: ModuleType, name: str, model: m.Definition, sample: _Sample) -> Measurement:
    block, function = model.block, python_name(name)
    inputs = {name: sample.array(shape) for name, shape in model.inputs.items()}
    params = jax.eval_shape(lambda: getattr(module, f"init_{function}")(jax.random.key(0)))
    stateful = m.Trait.STATEFUL in block.traits
    state = [jax.eval_shape(getattr(module, f"init_{function}_state"))] if stateful else []
    try:
        jaxpr, output = jc.trace(getattr(module, function), params, *inputs.values(), *state)
    except ValueError as error:
        raise JixpError(
            f"`{name}` cannot take {_sizes(inputs)}: {error}; choose sizes with --seq and "
            "--image, or declare them with (shape ...)",
            block.span,
        ) from None
    output = _sizes(output[0] if stateful else output)

    leaves = jax.tree.leaves(params)
    count = sum(leaf.size for leaf in leaves)
    for what, traced, promised in (
        ("parameter count", count, block.params),
        ("output shape", output, sample.promised(model.flow.gives, output)),
    ):
        if traced != promised:
            raise JixpError(
                f"the {what} of `{name}` is {traced} when traced, but {promised} by the "
                "compiler's rules; this is a fault in jixp",
                block.span,
            )
    size = sum(leaf.size * leaf.dtype.itemsize for leaf in leaves)
    given = _sizes(inputs if block.inputs else inputs["x"])
    return Measurement(name, given, output, count, size, _flops(jaxpr))


def _sizes(tree: Any) -> Sizes:
    return {name: _sizes(tree[name]) for name in tree} if isinstance(tree, dict) else tree.shape


def _flops(jaxpr: Any) -> int:
    """Two for each multiply-add of every matrix product and convolution, as often as it runs."""
    total = 0
    for site in jc.walk(jaxpr):
        eqn: Any = site.eqn
        if eqn.primitive.name == "dot_general":
            (contracted, _), _ = eqn.params["dimension_numbers"]
            depth = math.prod(eqn.invars[0].aval.shape[axis] for axis in contracted)
        elif eqn.primitive.name == "conv_general_dilated":
            depth = math.prod(eqn.invars[1].aval.shape[:-1])
        else:
            continue
        total += 2 * depth * math.prod(eqn.outvars[0].aval.shape) * _runs(site)
    return total


def _runs(site: jc.Site) -> int:
    if (parent := site.parent) is None:
        return 1
    trips: int = jc.settings(parent.eqn)["length"] if parent.eqn.primitive.name == "scan" else 1
    return trips * _runs(parent)
