"""Find the nest of loops that walks given places in memory."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

type Index = NDArray[np.int64]


@dataclass(frozen=True)
class Loop:
    count: int
    steps: tuple[int, ...]
    """One for each array that is walked."""


@dataclass(frozen=True, eq=False)
class Nest:
    starts: Index
    """A row for each array. What no loop can express is left here, as more than one column."""
    loops: tuple[Loop, ...]
    """Outermost first."""

    @property
    def is_vectorial(self) -> bool:
        """Whether the innermost loop takes each array in order, or stays on one element."""
        return set(self.loops[-1].steps) <= {0, 1} if self.loops else self.starts.shape[1] == 1

    @property
    def is_one_run(self) -> bool:
        return self.starts.shape[1] == 1 and [loop.steps for loop in self.loops] in ([], [(1,)])


def nest(*indices: Index) -> Nest:
    """Walks the arrays, which have one size, together and in row-major order."""
    starts, loops = np.stack([index.ravel() for index in indices]), list[Loop]()
    while starts.shape[1] > 1:
        steps = np.diff(starts)
        jumps = 1 + np.flatnonzero((steps != steps[:, :1]).any(axis=0))
        count = int(np.gcd.reduce(np.append(jumps, starts.shape[1])))
        if count == 1:
            break
        loops.insert(0, Loop(count, tuple(steps[:, 0].tolist())))
        starts = starts[:, ::count]
    return Nest(starts, tuple(loops))
