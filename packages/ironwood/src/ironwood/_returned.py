"""The batch of each living array that a call returned. It only ever decides to refuse."""

import functools
import weakref
from typing import Any, NamedTuple


class Batch(NamedTuple):
    shape: tuple[int, ...]
    start: int

    def __str__(self) -> str:
        return f"{self.shape}" + f" at axis {self.start}" * bool(self.start)


_batches: dict[int, tuple[weakref.ref[Any], Batch]] = {}


def remember(array: Any, batch: Batch) -> None:
    _batches[id(array)] = weakref.ref(array, functools.partial(_batches.pop, id(array))), batch


def batch_of(array: Any) -> Batch | None:
    entry = _batches.get(id(array))
    return entry[1] if entry else None
