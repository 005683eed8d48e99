"""Kernels as C loops: what printing a policy and printing a model have in common."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jaxility._codegen._text import braced
from jaxility.lowering import Buffer, Index, Kernel, Nest, Program, View, nest

type Place = list[int | str]
"""The terms of an index."""


class Memory:
    """Places buffers in the scratch array, each in the first gap that is wide enough."""

    def __init__(self, multiple: int) -> None:
        self.size, self._multiple = 0, multiple
        self.spans: dict[Buffer, tuple[int, int]] = {}

    def take(self, buffer: Buffer) -> None:
        # A vector that starts on the last element runs past it.
        length, start = buffer.size + self._multiple - 1, 0
        length += -length % self._multiple
        for first, end in sorted(self.spans.values()):
            if start + length <= first:
                break
            start = max(start, end)
        self.spans[buffer] = start, start + length
        self.size = max(self.size, start + length)

    def release(self, buffer: Buffer) -> None:
        del self.spans[buffer]


class Printer:
    """A subclass says how constants are kept, and prints the kernels that compute."""

    scratch: str
    """The name of the array that holds every value between the arguments and the results."""

    def __init__(self, multiple: int = 1) -> None:
        self.memory, self.tables = Memory(multiple), list[str]()
        self._depth = 0

    def name_of(self, buffer: Buffer) -> str | None:
        """`None` if it lies in the scratch array."""
        raise NotImplementedError

    def value(self, view: View, place: Place) -> str:
        raise NotImplementedError

    def body(self, program: Program) -> list[str]:
        """One step of a loop."""
        raise NotImplementedError

    def touched(self, kernel: Any) -> list[Buffer]:
        return [view.buffer for view in (kernel.writes, *kernel.reads)]

    def in_turn[T](self, kernels: Sequence[T]) -> Iterator[T]:
        """Each, while the buffers that it needs have a place."""
        touched, own = [self.touched(kernel) for kernel in kernels], set[Buffer]()
        last = {buffer: number for number, buffers in enumerate(touched) for buffer in buffers}
        for number, (kernel, buffers) in enumerate(zip(kernels, touched, strict=True)):
            for buffer in buffers:
                outside = buffer.values is not None or self.name_of(buffer)
                if not outside and buffer not in self.memory.spans:
                    self.memory.take(buffer)
                    own.add(buffer)
            yield kernel
            for buffer in own.intersection(b for b in buffers if last[b] == number):
                self.memory.release(buffer)

    def copy(self, target: View, source: View, to: str = "", of: str = "") -> list[str]:
        """`to` and `of` are further terms of their indices."""
        if not target.index.size:
            return []
        heads, (here, there) = self.walk(nest(target.index, source.index), "i")
        line = f"{self.at(target, [*here, to])} = {self.value(source, [*there, of])};"
        return within(heads, [line])

    def loop(self, kernel: Kernel) -> list[str]:
        assert kernel.body
        (first, slices, *_), body = kernel.reads, kernel.body
        (length, width), count, step = slices.shape, first.index.size, f"step{self._depth}"
        yielded = body.result.size - count
        carry, results = _run(body.argument, 0, count), kernel.writes.buffer

        self._depth += 1
        self.memory.take(body.argument)
        self.memory.take(body.result)
        row = View(slices.buffer, slices.index[0])
        lines = [
            *self.copy(_run(body.argument, count, width), row, of=f"{width} * {step}"),
            *self.body(body),
            *self.copy(carry, _run(body.result, 0, count)),
            *self.copy(
                _run(results, count, yielded),
                _run(body.result, count, yielded),
                to=f"{yielded} * {step}",
            ),
        ]
        lines = [
            *self.copy(carry, first),
            *within([f"for (int {step} = 0; {step} < {length}; ++{step})"], lines),
            *self.copy(_run(results, 0, count), carry),
        ]
        self.memory.release(body.argument)
        self.memory.release(body.result)
        self._depth -= 1
        return lines

    def walk(self, walk: Nest, letter: str, stride: int = 1) -> tuple[list[str], list[Place]]:
        """The loops' heads, and each array's place within them. `stride` is the innermost's."""
        heads, places = [], list[Place]()
        if (count := walk.starts.shape[1]) > 1:
            heads.append(f"for (int {letter} = 0; {letter} < {count}; ++{letter})")
        for starts in walk.starts:
            places.append(self._first(starts, letter))
        for depth, loop in enumerate(walk.loops):
            i, last = f"{letter}{depth}", depth == len(walk.loops) - 1
            advance = f"{i} += {stride}" if last and stride > 1 else f"++{i}"
            heads.append(f"for (int {i} = 0; {i} < {loop.count}; {advance})")
            for place, step in zip(places, loop.steps, strict=True):
                place += [_times(step, i)]
        return heads, places

    def at(self, view: View, place: Place) -> str:
        name, start = self.name_of(view.buffer), sum(t for t in place if isinstance(t, int))
        start += 0 if name else self.memory.spans[view.buffer][0]
        terms = [str(start)] * bool(start) + [t for t in place if t and isinstance(t, str)]
        return f"{name or self.scratch}[{' + '.join(terms).replace('+ -', '- ') or 0}]"

    def _first(self, starts: Index, counter: str) -> Place:
        """Where each pass of the outermost loop starts: by a table, unless evenly spaced."""
        if len(steps := set(np.diff(starts).tolist())) <= 1:
            return [int(starts[0]), *(_times(step, counter) for step in steps)]
        name = f"places{len(self.tables)}"
        self.tables.append(f"\nstatic const int {name}[] = {braced(starts)};\n")
        return [f"{name}[{counter}]"]


def _run(buffer: Buffer, start: int, size: int) -> View:
    return View(buffer, start + np.arange(size))


def _times(factor: int, counter: str) -> str:
    return counter if factor == 1 else f"{factor} * {counter}" if factor else ""


def indented(lines: Sequence[str]) -> list[str]:
    return [textwrap.indent(line, "    ") for line in lines]


def within(heads: Sequence[str], body: list[str]) -> list[str]:
    if not heads:
        return body if len(body) == 1 else ["{", *indented(body), "}"]
    for head in reversed(heads):
        body = [f"{head} {{", *indented(body), "}"]
    return body
