"""The values that one side computed, as a graph. Operations go by the names of JAX's primitives."""

import math
import os
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import IO, Any, NamedTuple

import numpy as np

from dextiny._bisect._rounding import Array, Noise, Sample, chunks, is_float, masked
from dextiny._errors import DextinyError
from jaxpr_core import Source

MAX_VALUES = 200_000
VIEWS = frozenset(
    {"reshape", "transpose", "squeeze", "broadcast_in_dim", "copy", "stop_gradient"}
    | {"convert_element_type", "sharding_constraint", "reshard", "device_put", "name"}
)
"""These give all of one operand again."""
MOVES = VIEWS | {"slice", "dynamic_slice", "split", "unstack", "concatenate", "stack", "rev"}
EXACT = MOVES - {"convert_element_type"} | {
    *("gather", "pad", "select_n", "neg", "abs", "max", "min", "reduce_max", "reduce_min"),
    *("iota", "dynamic_update_slice", "sort", "top_k"),
}
CONTRACTIONS = frozenset({"dot_general", "conv_general_dilated"})


@dataclass(frozen=True, slots=True)
class Place:
    """Where a value was computed."""

    operation: str
    type: str
    layer: str | None
    """The path through the modules of any library, the named scopes, and each scan's iteration."""
    source: Source | None
    stack: tuple[Source, ...] = field(repr=False)

    def __str__(self) -> str:
        layer = f" in {self.layer}" if self.layer else ""
        source = f" at {self.source}" if self.source else ""
        return f"{self.operation} {self.type}{layer}{source}"


type Whereabouts = Callable[[], tuple[str, tuple[Source, ...]]]
"""Gives a layer and a call stack. Few are ever asked for."""


class Summary(NamedTuple):
    """What no change of layout alters. Nor does a change of scale alter the `profile`."""

    magnitude: float
    profile: tuple[float, float, float]
    varies: bool

    @staticmethod
    def of(array: Array) -> "Summary":
        count, top, spread, first, sums = 0, 0.0, 0.0, None, []
        for (piece,) in chunks(array):
            if (hidden := masked(piece)).any():
                piece = piece[~hidden]
            count += piece.size
            if piece.size:
                first = piece[0] if first is None else first
                spread = max(spread, float(np.abs(piece - first).max()))
            if peak := float((sizes := np.abs(piece)).max(initial=0)):
                top, sizes = max(top, peak), sizes / peak  # Squares would overflow.
                sums.append((peak, sizes.sum(), np.square(sizes).sum(), (piece / peak).sum()))
        share = 1 - count / max(array.size, 1)
        if not top:
            return Summary(0.0, (0.0, 0.0, share), False)
        peaks, totals, squares, signed = np.array(sums).T
        weights = peaks / top
        rms = math.sqrt(abs(weights**2 @ squares) / count)
        size, mean = (float(abs(weights @ x)) / count / rms for x in (totals, signed))
        return Summary(rms * top, (size, mean, share), spread > 1e-5 * top)


@dataclass(eq=False, repr=False)
class Value:
    op: str
    inputs: Sequence["Value"]
    shape: tuple[int, ...]
    dtype: Any
    load: Callable[[], Array]
    whereabouts: Whereabouts
    index: int
    active: bool
    """Whether it depends on the arguments, or in a backward pass on the cotangents."""
    noise: Noise | None = None
    summary: Summary | None = None
    """Only values that take part in the pairing have one."""
    rerun: Callable[[Sequence[Array]], Array] | None = None
    """The operation, on other operands."""
    identity: Hashable = None
    """Tells a weight from equal ones, and is the same in the forward and the backward pass."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def sample(self) -> Sample:
        return Sample(self.load(), self.noise)

    @property
    def origin(self) -> "Value":
        """The value of which this is a view."""
        value = self
        while value.op in VIEWS and value.inputs:
            value = value.inputs[0]
        return value

    @property
    def operands(self) -> list["Value"]:
        return [value.origin for value in self.inputs]

    @property
    def number(self) -> float | None:
        """The real constant that this is, if it is one."""
        origin = self.origin
        is_number = origin.size == 1 and not origin.active and origin.dtype.kind != "c"
        return float(origin.load().item()) if is_number else None

    @property
    def is_telling(self) -> bool:
        """Whether another value could not equal it by chance."""
        return bool(self.summary and self.summary.varies and is_float(self.dtype))

    @cached_property
    def place(self) -> Place:
        layer, stack = self.whereabouts()
        type = f"{self.dtype}[{','.join(map(str, self.shape))}]"
        return Place(self.op, type, layer or None, stack[0] if stack else None, stack)


class Weight(NamedTuple):
    value: Value
    gradient: Value


class Recording:
    """Arrays go to `file`, since a model's activations may not fit in memory."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.values: list[Value] = []
        self.outputs: list[Value] = []
        self.weights: list[Weight] = []

    def add(
        self,
        op: str,
        inputs: Sequence[Value],
        array: Any,
        whereabouts: Whereabouts,
        *,
        noise: Noise | None = None,
        load: Callable[[], Array] | None = None,
    ) -> Value:
        """Record `array`. If there is a way to `load` it again, it is not copied."""
        self.reserve(1)
        active = op == "input" or any(value.active for value in inputs)
        load = load or self._store(np.asarray(array))
        shape, index = tuple(array.shape), len(self.values)
        value = Value(op, inputs, shape, array.dtype, load, whereabouts, index, active, noise)
        if active and value.size and op not in VIEWS and op != "output":
            value.summary = Summary.of(np.asarray(array))
        self.values.append(value)
        return value

    def reserve(self, count: int) -> None:
        if len(self.values) + count > MAX_VALUES:
            raise DextinyError(
                f"one side computes more than {MAX_VALUES:,} values, counting each iteration of "
                "a loop. Bisect a shorter input, or one step of the loop."
            )

    def _store(self, array: Array) -> Callable[[], Array]:
        file, shape, dtype, size = self._file, array.shape, array.dtype, array.nbytes
        start = file.seek(0, os.SEEK_END)
        file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)

        def load() -> Array:
            file.seek(start)
            return np.frombuffer(file.read(size), dtype).reshape(shape)

        return load


def ancestry(values: Iterable[Value], follow: Callable[[Value], bool]) -> list[Value]:
    """`values` and what they were computed from, as far as `follow` holds, in program order."""
    found = set(pending := list(values))
    while pending:
        for value in pending.pop().inputs:
            if value not in found and follow(value):
                found.add(value)
                pending.append(value)
    return sorted(found, key=lambda value: value.index)
