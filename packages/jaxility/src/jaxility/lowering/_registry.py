"""One entry per primitive: how it is lowered, or why it is not."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

type Status = Literal["smooth", "non-smooth", "refused"]
type Lowering = Callable[..., Any]
"""Takes an `Operation` and its operands, as object arrays; returns its result, or a list."""


@dataclass(frozen=True, slots=True)
class Coverage:
    """What becomes of one JAX primitive."""

    primitive: str
    category: str
    status: Status
    note: str


@dataclass(frozen=True, slots=True)
class Kink:
    """What a user calls a piecewise primitive, and the operands that pick the piece."""

    name: str = ""
    deciding: slice | None = None


@dataclass(frozen=True, slots=True)
class Rule:
    coverage: Coverage
    lower: Lowering | None
    kink: Kink | None = None
    on_constants: bool = False
    """Though refused, JAX may evaluate it when every operand is known."""


RULES: dict[str, Rule] = {}


@dataclass(frozen=True)
class Category:
    name: str

    def rule[F: Lowering](
        self, *primitives: str, kink: Kink | None = None, note: str = ""
    ) -> Callable[[F], F]:
        def register(lower: F) -> F:
            status: Status = "non-smooth" if kink else "smooth"
            for primitive in primitives:
                RULES[primitive] = Rule(Coverage(primitive, self.name, status, note), lower, kink)
            return lower

        return register

    def refuse(self, primitives: Sequence[str], advice: str, *, on_constants: bool = False) -> None:
        for primitive in primitives:
            coverage = Coverage(primitive, self.name, "refused", advice)
            RULES[primitive] = Rule(coverage, None, on_constants=on_constants)
