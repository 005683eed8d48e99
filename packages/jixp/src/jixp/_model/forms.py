"""The blocks that put others together, and those that say where values come from."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from jixp._model.block import Block, Trait, given

type Sizes = tuple[int | None, ...]
"""A declared shape. `None` is any size, and the last entry, the width, is never that."""


def listed(sizes: Sizes) -> list[int | str]:
    return [size or "_" for size in sizes]


@dataclass(frozen=True, eq=False)
class Declaration(Block):
    kind = "shape"
    sizes: Sizes

    @property
    def arguments(self) -> dict[str, Any]:
        return {"shape": listed(self.sizes)}


@dataclass(frozen=True, eq=False)
class Input(Block):
    kind = "input"
    own_traits = Trait.FETCHES
    reads_x = False
    name: str
    sizes: Sizes

    @property
    def own_inputs(self) -> tuple[str | None, ...]:
        return (self.name,)

    @property
    def arguments(self) -> dict[str, Any]:
        return given(name=self.name, shape=listed(self.sizes))


@dataclass(frozen=True, eq=False)
class Group(Block):
    """Several blocks, each with an entry in the group's parameters."""

    blocks: tuple[Block, ...]

    @property
    def children(self) -> tuple[Block, ...]:
        return self.blocks

    @property
    def keys(self) -> tuple[int | str, ...]:
        return tuple(range(len(self.blocks)))

    @cached_property
    def reads_x(self) -> bool:
        return any(block.reads_x for block in self.blocks)


@dataclass(frozen=True, eq=False)
class Chain(Group):
    kind = "chain"

    @cached_property
    def reads_x(self) -> bool:
        return self.blocks[0].reads_x


class Sum(Group):
    kind = "sum"


class Product(Group):
    kind = "product"


class Concat(Group):
    kind = "concat"


@dataclass(frozen=True, eq=False)
class Outputs(Group):
    kind = "outputs"
    names: tuple[str, ...]

    @property
    def keys(self) -> tuple[int | str, ...]:
        return self.names

    @property
    def arguments(self) -> dict[str, Any]:
        return {"names": list(self.names)}


@dataclass(frozen=True, eq=False)
class Let(Group):
    """Two blocks. The second can read the output of the first as the input `name`."""

    kind = "let"
    name: str

    @property
    def arguments(self) -> dict[str, Any]:
        return {"name": self.name}

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        value, body = self.blocks
        return tuple(dict.fromkeys((*value.inputs, *(n for n in body.inputs if n != self.name))))


@dataclass(frozen=True, eq=False)
class Wrapper(Block):
    body: Block

    @property
    def children(self) -> tuple[Block, ...]:
        return (self.body,)


@dataclass(frozen=True, eq=False)
class Residual(Wrapper):
    kind = "residual"


@dataclass(frozen=True, eq=False)
class Repeat(Wrapper):
    kind = "repeat"
    count: int
    scan: bool
    remat: bool
    first: int
    """The number of the first copy in a checkpoint."""

    @property
    def arguments(self) -> dict[str, Any]:
        return {"count": self.count}

    @property
    def options(self) -> dict[str, Any]:
        return {"scan": self.scan, "remat": self.remat, **given(**{"from": self.first})}

    @cached_property
    def params(self) -> int:
        return self.count * self.body.params

    @cached_property
    def unrolled(self) -> int:
        return self.body.unrolled * (1 if self.scan else self.count)


@dataclass(frozen=True, eq=False)
class Recur(Wrapper):
    """Its body, at one position after another. The input `name` is the body's last output."""

    kind = "recur"
    name: str
    width: int
    reverse: bool
    mask: str | None

    @property
    def own_traits(self) -> Trait:
        return Trait.LOOKS_AHEAD if self.reverse else Trait.LOOKS_BACK | Trait.CACHED

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        free = (name for name in self.body.inputs if name != self.name)
        return tuple(dict.fromkeys(filter(None, (*free, self.mask))))

    @property
    def arguments(self) -> dict[str, Any]:
        return {"name": self.name, "dim": self.width}

    @property
    def options(self) -> dict[str, Any]:
        return {"reverse": self.reverse, **given(mask=self.mask)}


@dataclass(frozen=True, eq=False)
class Experts(Wrapper):
    kind = "experts"
    parts = ("gate", "experts")
    width: int
    count: int
    top: int
    balance: bool

    @property
    def own_traits(self) -> Trait:
        return Trait.STATEFUL if self.balance else Trait.NONE

    @property
    def arguments(self) -> dict[str, Any]:
        return {"dim": self.width, "count": self.count, "top": self.top}

    @property
    def options(self) -> dict[str, Any]:
        return {"balance": self.balance}

    @cached_property
    def params(self) -> int:
        return self.count * (self.width + self.body.params)


@dataclass(frozen=True, eq=False)
class Reference(Wrapper):
    """A use of an earlier `define`."""

    kind = "reference"
    written = 1
    name: str

    @property
    def label(self) -> str:
        return self.name

    @cached_property
    def reads_x(self) -> bool:
        return self.body.reads_x
