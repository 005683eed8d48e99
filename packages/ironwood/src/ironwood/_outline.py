"""Values taken apart with no regard to their annotations, and put together around other arrays."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ironwood import _returned
from ironwood._errors import IronwoodError
from ironwood._nodes import Node, hides_arrays, is_array, open_node, records_trace


@dataclass(slots=True)
class Part:
    path: str
    value: Any
    node: Node | None
    children: list[int]
    """Their places in the outline."""


class Outline:
    """Every container, array and other object in some named values, each after what it holds."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.parts: list[Part] = []
        self._traits: list[Any] = [jax.enable_x64.value]
        self._open: set[int] = set()
        self._containers: list[tuple[int, Node, list[int]]] = []
        self._traces: set[int] = set()
        self._ties: dict[int, int] = {}
        self.roots = {name: self._add(name, value) for name, value in values.items()}

    def key(self) -> Hashable:
        """All that a plan may depend on. It refers to classes, but to none of the values."""
        return tuple(self._traits)

    def _add(self, path: str, value: Any) -> int:
        node, children = None, []
        trait: tuple[Any, ...]
        if is_array(value):
            trait = value.shape, value.dtype, _returned.batch_of(value)
        elif node := open_node(value):
            if id(value) in self._open:
                raise IronwoodError(f"`{path}` contains itself. Pass a structure without cycles.")
            start = len(self.parts)
            self._open.add(id(value))
            children = [self._add(path + label, child) for _, label, child in node.children]
            self._open.remove(id(value))
            if not children and records_trace(value):
                self._traces.add(len(self.parts))
            elif self._traces and not self._traces.isdisjoint(children):
                self._tie(start)
            self._containers.append((len(self.parts), node, children))
            trait = type(value), len(children)
        else:
            trait = type(value), None, hides_arrays(value)
        self._traits.append((path, trait))
        self.parts.append(Part(path, value, node, children))
        return len(self.parts) - 1

    def _tie(self, start: int) -> None:
        """An NNX module, whose parts begin at `start`, ties weights by holding one object twice."""
        first: dict[int, int] = {}
        for place, part in enumerate(self.parts[start:], start):
            if part.node and first.setdefault(id(part.value), place) != place:
                self._ties[place] = first[id(part.value)]

    def array(self, place: int) -> Any:
        """The value there as a JAX array, since a NumPy one cannot be indexed by a mapped one."""
        part = self.parts[place]
        if not isinstance(part.value, (jax.Array, jax.ShapeDtypeStruct)):
            part.value = jnp.asarray(part.value)
        return part.value

    def rebuild(self, arrays: Mapping[int, Any]) -> list[Any]:
        """Every part, with `arrays` in their places. Only the containers of those are copied.

        So are NNX modules, which can be changed only under the trace that made them.
        """
        values = [part.value for part in self.parts]
        for place, array in arrays.items():
            values[place] = array
        copied = set(arrays)
        for place, node, children in self._containers:
            if not copied.isdisjoint(children) or place in self._traces:
                values[place] = node.close([values[child] for child in children])
                if (tie := self._ties.get(place)) is not None and _alike(
                    values[tie], values[place]
                ):
                    values[place] = values[tie]
                copied.add(place)
        return values


def _alike(a: Any, b: Any) -> bool:
    """Two copies of one object differ in shape if only one of them is mapped."""
    return [*map(np.shape, jax.tree.leaves(a))] == [*map(np.shape, jax.tree.leaves(b))]
