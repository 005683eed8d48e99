"""A controller that is put through a recording's calls."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxility._base import Array
from jaxility._codegen import NAMES, OBSERVE, STEP, TIME
from jaxility.runtime._controller import Controller, Step
from jaxility.runtime._library import REASONS
from jaxility.runtime._plan import Plan
from jaxility.runtime._recording import Entry, Room, Slot


class Player:
    def __init__(self, controller: Controller) -> None:
        self.controller, self._c = controller, controller._c
        self._problem = controller.manifest.problem

    def start(self, slot: Slot) -> None:
        self._c.restore(slot.checkpoint)

    def play(self, entry: Entry) -> Step | None:
        """Make the call again, unless it was refused and so did nothing. A step has a result."""
        if entry.kind == TIME or entry.refused:
            return None
        given: list[Any] = entry.arguments(self._problem.precision)
        if entry.kind == STEP:
            return self._step(*given[:2])
        given = given[:1] if entry.kind == OBSERVE else given
        passed = (self._empty(each.size) if isinstance(each, Room) else each for each in given)
        self._c.attempt(NAMES[entry.kind], *passed)
        return None

    def plan(self) -> Plan:
        """Reading one may move a later step's last bit, so the workspace is put back."""
        assert self._problem.recorder is not None
        before, plan = self._c.contents(self._problem.recorder.offset), self.controller.plan()
        self._c.restore(before)
        return plan

    def references(self) -> tuple[Array, Array]:
        problem = self._problem
        if not problem.controls:
            return np.full(problem.nx, np.nan), np.full(problem.nu, np.nan)
        x_ref, u_ref = self._empty(problem.nx), self._empty(problem.nu)
        self._c.call("get_reference", x_ref, u_ref)
        return x_ref.astype(float), u_ref.astype(float)

    def _step(self, x: NDArray[Any] | None, recorded: NDArray[Any]) -> Step:
        u, path = self._empty(self._problem.nu), np.zeros(2, np.intc)
        status = self._c.attempt("step", x, u)
        if self._problem.composition:
            self._c.call("get_path", path[:1], path[1:])
        step = Step(
            u.astype(float), status, REASONS[path[1]] if self._problem.composition else None
        )
        follow(self.controller, step, recorded)
        return step

    def _empty(self, size: int) -> NDArray[Any]:
        return np.zeros(size, self._problem.precision)


def follow(controller: Controller, own: Step, applied: NDArray[Any]) -> None:
    """For a controller that runs beside the one that drives the machine. Its estimator, and its way
    across a delay, have no plant to correct them, and would blow up a difference in rounding."""
    problem = controller.manifest.problem
    remembers = problem.controls and (problem.estimator or problem.delay)
    if remembers and (own.u != applied).any():
        controller._c.attempt("set_applied_input", applied.astype(problem.precision))
