"""What the compiler knows of an array: its width, and the axes between that and the batch."""

from dataclasses import dataclass, replace
from typing import Self

from jixp._model.block import Block

# A width is positive, or one of these.
ANY = 0  # that of an input, which nothing has fixed
UNKNOWN = -1  # one that depends on sizes which nothing has fixed
IDS = -2
MASK = -3

ROLES = ((), ("seq",), ("height", "width"), ("seq", "height", "width"))
"""What the axes before the width are, by their number."""


@dataclass(frozen=True)
class Axis:
    """Without a `size`, it is `(n + offset) // stride` long, where its `origin` is `n` long.

    Windows keep that form, so branches can be compared before any image is chosen.
    """

    role: str
    size: int | None = None
    origin: tuple[str, int] | None = None
    """An input, and one of its axes, counted from the last."""
    offset: int = 0
    stride: int = 1

    def __str__(self) -> str:
        if self.size is not None:
            return str(self.size)
        shift = self.offset - self.stride + 1  # As `height / 2` rounds up.
        text = f"{self.role} {'+-'[shift < 0]} {abs(shift)}" if shift else self.role
        if self.stride == 1:
            return text
        return f"({text}) / {self.stride}" if shift else f"{text} / {self.stride}"

    def slid(self, growth: int, stride: int) -> Self:
        if self.size is not None:
            return replace(self, size=(self.size + growth - 1) // stride + 1)
        offset = self.offset + self.stride * (growth + stride - 1)
        return replace(self, offset=offset, stride=self.stride * stride)

    def may_equal(self, other: "Axis") -> bool:
        if self.role != other.role:
            return False
        if self.size and other.size:
            return self.size == other.size
        if self.size or other.size or not self.origin or self.origin != other.origin:
            return True
        return self.stride == other.stride and abs(self.offset - other.offset) < self.stride


@dataclass(frozen=True)
class Shape:
    axes: tuple[Axis, ...] = ()
    width: int = ANY
    sources: frozenset[str] = frozenset()
    """The undeclared inputs that it comes from, which can be given what a layer needs."""
    single: bool = False
    """Whether it is one position of a `recur` or one token of `experts`, so has no more axes."""
    outputs: tuple[tuple[str, "Shape"], ...] = ()
    """If there are any, it is a dict of these and no array."""
    joined: "tuple[Shape, int] | None" = None
    """Where an UNKNOWN width is that of an input plus a number: the input, and the number."""

    def __str__(self) -> str:
        if self.outputs:
            return "{" + ", ".join(f"{name}: {shape}" for name, shape in self.outputs) + "}"
        axes = ["...", *map(str, self.axes)]
        if self.width in (IDS, MASK):
            return f"{'token ids' if self.width == IDS else 'a mask'} ({', '.join(axes)})"
        return f"({', '.join([*axes, str(self.width) if self.width > 0 else 'features'])})"


@dataclass(frozen=True, eq=False)
class Flow:
    """A block in one place of a model, with the shapes that it meets there."""

    block: Block
    takes: Shape
    gives: Shape
    children: tuple["Flow", ...] = ()
