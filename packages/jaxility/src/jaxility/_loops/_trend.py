"""Whether a run's error grows to the end, judged from a few marks that are made on the way.

That must hold against the references of each step and against the last that the controller saw, so
that the plant has moved, and not its goal. Only what follows the last push counts.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxility._base import Array
from jaxility.manifest import ProblemRecord

_SHORTEST_SPELL = 5


class History(NamedTuple):
    """The first axis is for the two references."""

    marks: Any
    """The largest error so far, at the four ends of each length's last three spells."""
    last: Any
    rising: Any
    """For how many steps on end the error has grown."""
    costs: Any
    """A quarter of the run before its end, and at its end."""
    size: Any
    """Of the first state and input, which says what is only rounding."""


class Trend:
    def __init__(self, problem: ProblemRecord, steps: int, pushes: Iterable[int]) -> None:
        self._Q, self._R = np.array(problem.Q), np.array(problem.R)
        self._has_objective = any(cost.objective for cost in problem.costs)
        self._first = max((step for step in pushes if step < steps), default=0)
        self._horizon = round(sum(problem.grid.time_steps) / problem.grid.dt)
        # A plan may well let the error grow for part of its horizon.
        quarter = (steps - self._first) // 4
        shortest = max(min(self._horizon // 2, quarter), _SHORTEST_SPELL)
        halves = quarter >> np.arange(quarter.bit_length())
        self._spells = halves[halves >= shortest]
        self._marked = steps - 1 - self._spells[:, None] * np.arange(3, -1, -1)
        self._costed = np.array([steps - 1 - quarter, steps - 1])

    @property
    def long_enough(self) -> bool:
        return len(self._spells) > 0

    def of_whole(self, errors: Array, costs: Array, x: Array, u: Array) -> History:
        """From all the steps at once. The errors' lengths and the stage costs have a row for each
        reference."""
        lengths = errors[:, self._first :]
        marks = np.maximum.accumulate(lengths, axis=1)[:, self._marked - self._first]
        rising = np.cumprod(np.diff(lengths)[:, ::-1] > 0, axis=1).sum(axis=1)
        size = self._size(x[0], u[0], np)
        return History(marks, lengths[:, -1], rising, costs[:, self._costed], size)

    def start(self, dtype: Any) -> History:
        shapes = (2, *self._marked.shape), 2, 2, (2, 2), ()
        return History(*(jnp.zeros(shape, dtype) for shape in shapes))

    def after(self, so_far: History, k: Any, length: Any, cost: Any, x: Any, u: Any) -> History:
        """The same a step at a time, inside JAX."""
        counts = (k >= self._first) & (k <= self._marked)
        return History(
            jnp.maximum(so_far.marks, jnp.where(counts, length[:, None, None], 0)),
            length,
            jnp.where(length > so_far.last, so_far.rising + 1, 0),
            jnp.where(k == self._costed, cost[:, None], so_far.costs),
            jnp.where(k == 0, self._size(x, u, jnp), so_far.size),
        )

    def runs_away(self, history: History, precision: str) -> Any:
        """Without clearly slowing, over three spells: threefold, or at every step."""
        xp, spells = history.marks.__array_namespace__(), self._spells
        rounding = np.sqrt(np.finfo(precision).eps) * history.size
        marks = xp.maximum(history.marks, rounding)
        first, second, third = xp.moveaxis(xp.diff(marks), -1, 0)
        steady = (spells >= self._horizon) & (history.rising[:, None] >= 3 * spells - 1)
        marked = (steady & (history.marks[..., 0] >= rounding)) | (
            marks[..., 3] > 3 * marks[..., 0]
        )
        grows = ((second > 0) & (third >= 0.8 * xp.maximum(first, second)) & marked).any(axis=1)
        # An objective may well be worth a growing error, if the cost as a whole is falling.
        pays = self._has_objective & (history.costs[:, 1] <= history.costs[:, 0])
        return (grows & ~pays).all()

    def _size(self, x: Any, u: Any, xp: Any) -> Any:
        return xp.sqrt(x @ self._Q @ x + u @ self._R @ u)
