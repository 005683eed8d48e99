"""What every block can say about itself."""

import enum
import functools
import operator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from jixp._errors import Span


class Trait(enum.Flag):
    """What a block does, or any block inside it."""

    NONE = 0
    LOOKS_BACK = enum.auto()
    """The output at a position depends on earlier ones."""
    LOOKS_AHEAD = enum.auto()
    """Likewise, on later ones."""
    RESHAPES = enum.auto()
    """The output may not have the positions of the input."""
    FETCHES = enum.auto()
    """The output may have the positions of a named value."""
    CONSULTS = enum.auto()
    """Each position depends on all of another sequence."""
    CACHED = enum.auto()
    """In decoding, it keeps something of the earlier positions."""
    POSITIONAL = enum.auto()
    """It must know where in the sequence its input starts."""
    EMBEDS = enum.auto()
    RANDOM = enum.auto()
    TRAINS = enum.auto()
    """It works differently in training."""
    STATEFUL = enum.auto()
    POOLS_BATCH = enum.auto()
    """In training, the output for one example depends on the others."""
    NAMED = enum.auto()


class Call(NamedTuple):
    """The call of the user's function that gave a block."""

    function: str
    span: Span


@dataclass(frozen=True, eq=False)
class Block:
    """A function with parameters. Each place where it stands has parameters of its own.

    Totals are cached: blocks share subtrees, so a plain recursion could take for ever.
    """

    kind: ClassVar[str]
    span: Span = field(repr=False)
    call: Call | None = field(default=None, kw_only=True, repr=False)
    prefix: str = field(default="", kw_only=True)
    """What `#:name` puts before the names of its tensors."""
    renamed: tuple[str, ...] = field(default=(), kw_only=True)
    """What `#:name [...]` puts in place of `parts`."""

    def __str__(self) -> str:
        return f"#<{self.kind}>"

    @property
    def label(self) -> str:
        return self.call.function if self.call and self.children else self.kind

    @property
    def children(self) -> tuple["Block", ...]:
        return ()

    @property
    def arguments(self) -> dict[str, Any]:
        """The positional arguments, evaluated."""
        return {}

    @property
    def options(self) -> dict[str, Any]:
        """The options in force, by their names in the language."""
        return {}

    @property
    def parts(self) -> tuple[str, ...]:
        """What a checkpoint calls the entries of its parameters, where that can be chosen."""
        return ()

    @property
    def own_traits(self) -> Trait:
        return Trait.NONE

    @property
    def own_inputs(self) -> tuple[str | None, ...]:
        return ()

    @cached_property
    def traits(self) -> Trait:
        own = self.own_traits | (Trait.NAMED if self.prefix or self.renamed else Trait.NONE)
        return functools.reduce(operator.or_, (child.traits for child in self.children), own)

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        """The named values that it reads, in the order in which it first does."""
        inner = (name for child in self.children for name in child.inputs)
        return tuple(dict.fromkeys(filter(None, (*inner, *self.own_inputs))))

    @cached_property
    def reads_x(self) -> bool:
        """Whether it uses what flows into it."""
        return True

    @cached_property
    def params(self) -> int:
        return sum(child.params for child in self.children)

    @cached_property
    def depth(self) -> int:
        return 1 + max((child.depth for child in self.children), default=0)

    @cached_property
    def written(self) -> int:
        """How many blocks it has with each call written out, and each definition a name."""
        return 1 + sum(child.written for child in self.children)

    @cached_property
    def unrolled(self) -> int:
        """How many layers JAX meets when it traces this block."""
        return sum(child.unrolled for child in self.children) or 1

    @cached_property
    def max_seq(self) -> int | None:
        return min(filter(None, (child.max_seq for child in self.children)), default=None)


def given(**options: Any) -> dict[str, Any]:
    """Those options that have a value."""
    return {name.replace("_", "-"): value for name, value in options.items() if value}
