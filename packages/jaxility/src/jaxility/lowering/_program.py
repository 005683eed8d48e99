"""A function as kernels over arrays in memory. Policies and models are both printed from this."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import blake3
import numpy as np
from numpy.typing import NDArray

from jaxility.lowering._nest import Index


@dataclass(frozen=True, eq=False)
class Buffer:
    size: int
    values: NDArray[Any] | None = None
    """If it is constant."""
    name: str | None = None
    """If it is the caller's, how C spells it."""
    shared: bool = False
    """Whether all the stages that are computed together read the same numbers."""


@dataclass(frozen=True, eq=False)
class View:
    """Each element's place in a buffer, so that reshaping and slicing cost nothing."""

    buffer: Buffer
    index: Index

    @property
    def shape(self) -> tuple[int, ...]:
        return self.index.shape


def fresh(shape: Sequence[int], values: NDArray[Any] | None = None) -> View:
    size = math.prod(shape)
    return View(Buffer(size, values, shared=values is not None), np.arange(size).reshape(shape))


@dataclass(frozen=True, eq=False)
class Kernel:
    """What `kind` does with `reads`:

    - "copy": moves its elements.
    - "map": evaluates `steps`, each a form and its operands' numbers, which count the reads and
      then the steps.
    - "dense": multiplies each row of the first by the second, a matrix.
    - "pick": takes the element of the second that the first numbers.
    - "loop": runs `body` for each row of the second, from the carry in the first. The body's
      argument is the carry and that row, and its result the next carry and what it yields. The last
      carry is written, and then each step's yield. Any further reads are what the body captures.
    - any other names a reduction of each row, or of the products of two reads' rows.
    """

    kind: str
    writes: View
    reads: Sequence[View]
    steps: Sequence[tuple[Any, tuple[int, ...]]] = ()
    body: "Program | None" = None


@dataclass(frozen=True, eq=False)
class Program:
    argument: Buffer
    result: Buffer
    kernels: Sequence[Any]
    """In a model, with a `Value` for each scalar that is computed between them."""

    def every_kernel(self) -> Iterator[Kernel]:
        for kernel in self.kernels:
            yield kernel
            yield from kernel.body.every_kernel() if kernel.body else ()

    @property
    def weights(self) -> int:
        buffers = {view.buffer for kernel in self.every_kernel() for view in kernel.reads}
        return sum(buffer.size for buffer in buffers if buffer.values is not None)

    def digest(self) -> str:
        """Of a policy's every operation and weight. It is the same for every target, and manifests
        store it."""
        digest, numbers = blake3.blake3(), {self.argument: 0, self.result: 1}
        for kernel in self.every_kernel():
            digest.update(f"{kernel.kind} {list(kernel.steps)}\n".encode())
            for view in (kernel.writes, *kernel.reads):
                number, values = numbers.setdefault(view.buffer, len(numbers)), view.buffer.values
                digest.update(f"{number} {view.shape}\n".encode())
                digest.update(view.index.astype("<i4").tobytes())
                digest.update(b"" if values is None else values.astype("<f4").tobytes())
            if body := kernel.body:
                ends = [numbers.setdefault(b, len(numbers)) for b in (body.argument, body.result)]
                digest.update(f"{ends} {len(body.kernels)}\n".encode())
        return digest.hexdigest()
