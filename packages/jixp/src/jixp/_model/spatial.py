"""The blocks that work across the positions of an image or a sequence."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from jixp._model.block import Block, Trait, given
from jixp._model.layers import Layer

RANKS = {"seq": 1, "image": 2}
MIXES = Trait.LOOKS_BACK | Trait.LOOKS_AHEAD


@dataclass(frozen=True)
class Window:
    """How a kernel slides. Each field has an entry for each axis."""

    size: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[tuple[int, int], ...]
    dilation: tuple[int, ...]

    @property
    def growth(self) -> tuple[int, ...]:
        """What each axis gains, in all, before its stride."""
        axes = zip(self.size, self.padding, self.dilation, strict=True)
        return tuple(sum(padding) - dilation * (size - 1) for size, padding, dilation in axes)

    @property
    def keeps_size(self) -> bool:
        return max(self.stride) == 1 and not any(self.growth)

    @property
    def options(self) -> dict[str, Any]:
        return given(
            stride=max(self.stride) > 1 and list(self.stride),
            padding=any(map(any, self.padding)) and [before for before, _ in self.padding],
            dilation=max(self.dilation) > 1 and list(self.dilation),
        )


@dataclass(frozen=True, eq=False)
class Conv(Layer):
    kind = "conv"
    window: Window
    groups: int
    bias: bool
    causal: bool

    @property
    def kernel(self) -> tuple[int, ...]:
        return (*self.window.size, self.width_in // self.groups, self.width_out)

    @property
    def own_traits(self) -> Trait:
        if not self.window.keeps_size:
            return MIXES | Trait.RESHAPES
        if max(self.window.size) == 1:
            return Trait.NONE
        return Trait.LOOKS_BACK | Trait.CACHED if self.causal else MIXES

    @property
    def arguments(self) -> dict[str, Any]:
        return {"in": self.width_in, "out": self.width_out, "size": list(self.window.size)}

    @property
    def options(self) -> dict[str, Any]:
        own = given(groups=self.groups > 1 and self.groups, causal=self.causal)
        return {**self.window.options, **own, "bias": self.bias}

    @cached_property
    def params(self) -> int:
        return math.prod(self.kernel) + self.bias * self.width_out


@dataclass(frozen=True, eq=False)
class Patches(Conv):
    kind = "patches"
    own_traits = MIXES | Trait.RESHAPES

    @property
    def options(self) -> dict[str, Any]:
        return {"bias": self.bias}


@dataclass(frozen=True, eq=False)
class Pool(Block):
    kind = "pool"
    own_traits = MIXES | Trait.RESHAPES
    how: str
    window: Window

    @property
    def arguments(self) -> dict[str, Any]:
        return {"how": self.how, "size": list(self.window.size)}

    @property
    def options(self) -> dict[str, Any]:
        return self.window.options


@dataclass(frozen=True, eq=False)
class GlobalPool(Block):
    kind = "pool"
    own_traits = MIXES | Trait.RESHAPES
    how: str
    over: str
    mask: str | None

    @property
    def own_inputs(self) -> tuple[str | None, ...]:
        return (self.mask,)

    @property
    def arguments(self) -> dict[str, Any]:
        return {"how": self.how, "over": self.over}

    @property
    def options(self) -> dict[str, Any]:
        return given(mask=self.mask)


@dataclass(frozen=True, eq=False)
class Flatten(Block):
    kind = "flatten"
    own_traits = MIXES | Trait.RESHAPES
    over: str

    @property
    def arguments(self) -> dict[str, Any]:
        return {"over": self.over}


@dataclass(frozen=True, eq=False)
class GroupNorm(Layer):
    kind = "groupnorm"
    own_traits = MIXES
    groups: int
    over: str
    eps: float

    @property
    def arguments(self) -> dict[str, Any]:
        return {"dim": self.width_out, "groups": self.groups}

    @property
    def options(self) -> dict[str, Any]:
        return {"over": self.over, "eps": self.eps}

    @cached_property
    def params(self) -> int:
        return 2 * self.width_out
