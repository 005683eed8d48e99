"""The checked model tree, from which the code, the summary and the counts all come."""

from dataclasses import dataclass

from jixp._model.block import Block, Call, Trait
from jixp._model.custom import Custom, Extent, Open, Parameter, Term
from jixp._model.forms import (
    Chain,
    Concat,
    Declaration,
    Experts,
    Group,
    Input,
    Let,
    Outputs,
    Product,
    Recur,
    Reference,
    Repeat,
    Residual,
    Sizes,
    Sum,
    Wrapper,
    listed,
)
from jixp._model.layers import (
    ACTIVATIONS,
    Activation,
    Attention,
    BatchNorm,
    Dropout,
    Embedding,
    Layer,
    LayerNorm,
    Mlp,
    PosEmbedding,
    RmsNorm,
    SwiGlu,
    TiedHead,
)
from jixp._model.shapes import ANY, IDS, MASK, ROLES, UNKNOWN, Axis, Flow, Shape
from jixp._model.spatial import RANKS, Conv, Flatten, GlobalPool, GroupNorm, Patches, Pool, Window

__all__ = [
    "ACTIVATIONS",
    "ANY",
    "IDS",
    "MASK",
    "RANKS",
    "ROLES",
    "UNKNOWN",
    "Activation",
    "Attention",
    "Axis",
    "BatchNorm",
    "Block",
    "Call",
    "Chain",
    "Concat",
    "Conv",
    "Custom",
    "Declaration",
    "Definition",
    "Dropout",
    "Embedding",
    "Experts",
    "Extent",
    "Flatten",
    "Flow",
    "GlobalPool",
    "Group",
    "GroupNorm",
    "Input",
    "Layer",
    "LayerNorm",
    "Let",
    "Mlp",
    "Model",
    "Open",
    "Outputs",
    "Parameter",
    "Patches",
    "Pool",
    "PosEmbedding",
    "Product",
    "Recur",
    "Reference",
    "Repeat",
    "Residual",
    "RmsNorm",
    "Shape",
    "Sizes",
    "Sum",
    "SwiGlu",
    "Term",
    "TiedHead",
    "Trait",
    "Window",
    "Wrapper",
    "listed",
]


@dataclass(frozen=True)
class Definition:
    flow: Flow
    inputs: dict[str, Shape]
    """The arrays that its function takes, in order. `x` comes first, if it is read."""
    decode: bool
    export: bool

    @property
    def block(self) -> Block:
        return self.flow.block


@dataclass(frozen=True)
class Model:
    """One file: its dimensions and definitions in order, by their names in the source."""

    file: str
    dims: dict[str, int]
    definitions: dict[str, Definition]

    @property
    def arguments(self) -> set[str]:
        """What its functions may take, beyond `params`, `x` and `key`."""
        names: set[str] = set()
        for definition in self.definitions.values():
            traits = definition.block.traits
            names.update(definition.block.inputs)
            names.update(
                ["state"] * (Trait.STATEFUL in traits), ["train"] * (Trait.TRAINS in traits)
            )
            names.update(["cache", "position"] * definition.decode)
            pending = [definition.block]
            while pending:
                block = pending.pop()
                names.update([block.name] if isinstance(block, Let | Recur) else [])
                pending += () if isinstance(block, Reference) else block.children
        return names
