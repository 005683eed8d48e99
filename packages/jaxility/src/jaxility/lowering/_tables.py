"""Tables, read at a traced index in a time that does not grow with their length."""

import functools
import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import casadi
import numpy as np
from numpy.typing import NDArray

from jaxility.lowering import _graph as g
from jaxility.lowering._composite import floor, select
from jaxility.lowering._graph import Array, Node, Scalar

MOST_CHOICES = 8
"""Among this many entries, a choice is as quick as a lookup, and folds with what it feeds."""
LEAST_PICKED = 32
"""Entries in a table of parameters that is not read by choosing among them."""


@dataclass(frozen=True)
class Table:
    name: str
    """From its values, so that equal tables are one."""
    values: NDArray[np.float64] = field(compare=False)

    @staticmethod
    def of(constants: Array) -> "Table":
        values = np.ravel(constants).astype(np.float64)
        return Table(f"table_{hashlib.sha256(values.tobytes()).hexdigest()[:16]}", values)

    @staticmethod
    def behind(function: Any) -> "Table":
        steps = (function.instruction_MX(k) for k in range(function.n_instructions()))
        constants = (step.to_DM().full().ravel() for step in steps if step.is_constant())
        return Table(function.name(), max(constants, key=len))

    def at(self, index: Scalar) -> Scalar:
        """The entry nearest to a whole number. It has no derivative."""
        if isinstance(index, Node):
            return index.graph.node("lookup", (index,), self)
        return self.entry(index)

    def entry(self, index: float) -> float:
        return float(self.values[int(np.fmax(np.fmin(index, len(self.values) - 1), 0))])

    @functools.cached_property
    def function(self) -> Any:
        """SX has no indexing, so it calls this."""
        index, entries = casadi.MX.sym("index"), casadi.MX(casadi.DM(self.values))
        entry = entries[casadi.fmin(casadi.fmax(index, 0), len(self.values) - 1)]
        options = {"never_inline": True, "is_diff_in": [False], "is_diff_out": [False]}
        return casadi.Function(self.name, [index], [entry], options)


@dataclass(frozen=True)
class Pick:
    """The entry of a table that is not constant. The operands are the index, and then the table."""

    size: int
    cost = 1

    @staticmethod
    def behind(function: Any) -> "Pick":
        return Pick(function.numel_in(1))

    @property
    def name(self) -> str:
        return f"pick_{self.size}"

    @property
    def function(self) -> Any:
        index, entries = casadi.MX.sym("index"), casadi.MX.sym("entries", self.size)
        entry = entries[casadi.fmin(casadi.fmax(index, 0), self.size - 1)]
        options = {"never_inline": True, "is_diff_in": [False, False], "is_diff_out": [False]}
        return casadi.Function(self.name, [index, entries], [entry], options)


def pick(graph: g.Graph, entries: Array, index: Scalar) -> Scalar:
    """Like `Table.at`, of entries that have no derivative."""
    return graph.node("part", (graph.block("pick", (index, *entries.flat), Pick(entries.size)),), 0)


def clamp(index: Scalar, last: int) -> Scalar:
    """To the range from 0 to `last`, which NaN counts as past."""
    return select(g.lt(index, float(last)), g.keep(g.lt(0.0, index), index), float(last))


def search(knots: Table, x: Scalar, before: Callable[[Scalar, Scalar], Scalar]) -> Scalar:
    """How many of the sorted knots `x` is not `before`. Even spacing would give the answer at once,
    so bisect only as far as these knots stray from that."""
    count = len(knots.values)
    low, window = _estimate(knots.values, x)
    for step in (2.0**power for power in reversed(range(window.bit_length()))):
        low = g.add(low, g.keep(g.not_(before(x, knots.at(g.add(low, step - 1)))), step))
    return select(g.lt(low, float(count)), low, float(count))


def _estimate(knots: NDArray[np.float64], x: Scalar) -> tuple[Scalar, int]:
    """The least that the count can be, and by how much it may be more."""
    count, first, last = len(knots), float(knots[0]), float(knots[-1])
    if not 1e-30 < last - first < 1e30:
        return 0.0, count
    density = (count - 1) / (last - first)
    strays = (knots - first) * density - np.arange(count)
    # The controller may compute this in float32, and hold the knots so too.
    rounding = 8 * float(np.finfo(np.float32).eps) * max(abs(first), abs(last)) * density
    window = math.floor(np.ptp(strays) + 2 * rounding) + 1
    if 2 * window > count:
        return 0.0, count
    position = g.add(g.mul(g.sub(x, first), density), 1 - float(strays.max()) - rounding)
    return clamp(floor(position), count), window
