"""A layer of the user's own: its parameters, and the formulas that use them."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from jixp._model.block import Block, Trait
from jixp._model.forms import Sizes, listed
from jixp._model.spatial import MIXES


@dataclass(frozen=True)
class Open:
    """The size of one of the input's axes, plus `extra`."""

    role: str
    extra: int = 0

    def __str__(self) -> str:
        return f"{self.role}+{self.extra}" if self.extra else self.role


type Extent = int | Open | None
"""The size of an axis, if it is known."""


@dataclass(frozen=True)
class Parameter:
    name: str
    shape: tuple[int, ...]
    std: float
    """Zero for a parameter that starts at `fill`."""
    fill: float


@dataclass(frozen=True, eq=False)
class Term:
    """A checked formula. `op` is an operation, or `number`, `param` or `local`."""

    op: str
    shape: tuple[Extent, ...]
    batched: bool
    """Whether batch axes come before `shape`, which then has the rank of the layer's input."""
    operands: tuple["Term", ...] = ()
    detail: Any = None
    """The number, the name, or the bounds of a slice."""


@dataclass(frozen=True, eq=False)
class Custom(Block):
    kind = "layer"
    name: str
    takes: Sizes
    gives: Sizes
    parameters: tuple[Parameter, ...]
    reads: tuple[tuple[str, int], ...]
    """Its named inputs, with their widths."""
    steps: tuple[tuple[str, Term], ...]
    result: Term
    extents: tuple[Extent, ...]
    """The shape of `result`, once it is copied for each example."""

    @property
    def label(self) -> str:
        return self.name

    @property
    def own_traits(self) -> Trait:
        fetches = Trait.FETCHES if self.reads else Trait.NONE
        return fetches | MIXES | Trait.RESHAPES if len(self.takes) > 1 else fetches

    @property
    def own_inputs(self) -> tuple[str | None, ...]:
        return tuple(name for name, _ in self.reads)

    @property
    def parts(self) -> tuple[str, ...]:
        return tuple(parameter.name for parameter in self.parameters)

    @property
    def arguments(self) -> dict[str, Any]:
        takes, gives = (listed(s) if len(s) > 1 else s[0] for s in (self.takes, self.gives))
        return {"name": self.name, "in": takes, "out": gives}

    @cached_property
    def params(self) -> int:
        return sum(math.prod(parameter.shape) for parameter in self.parameters)
