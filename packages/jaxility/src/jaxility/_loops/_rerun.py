"""A recording's calls made again, and each step set beside what was recorded."""

from typing import Any, NamedTuple

import numpy as np

from jaxility._base import Array, checks
from jaxility._codegen import NAMES, OBSERVE, STEP, TIME
from jaxility._loops._agreement import InputGaps, estimate_gaps
from jaxility.runtime import (
    ESTIMATE_STATUSES,
    REASONS,
    STATUSES,
    Controller,
    Entry,
    Estimate,
    Player,
    Room,
    Slot,
)


class Call(NamedTuple):
    """One that the program made of the C interface, other than to step or to read a result."""

    step: int
    """The number of the step that came next."""
    name: str
    """The C function's, without the build's prefix."""
    arguments: tuple[int | Array | None, ...]
    """Those after the workspace."""
    status: str
    """Other than "ok" if it was refused, and so changed nothing."""


class Outcome(NamedTuple):
    status: str
    reason: str | None = None
    estimate_status: str | None = None

    def __str__(self) -> str:
        estimate = self.estimate_status and f"estimate {self.estimate_status}"
        return ", ".join(filter(None, (self.status, self.reason, estimate)))


class Row(NamedTuple):
    step: int
    stamp: int | None
    x: Array
    u: Array
    x_ref: Array
    u_ref: Array
    y: Array
    estimate: Estimate | None
    outcome: Outcome
    replayed: Outcome
    difference: float

    def diverges(self, tolerance: float) -> bool:
        return self.difference > tolerance or self.outcome != self.replayed

    def describe(self) -> str:
        return (
            f"step {self.step}: the machine's result ({self.outcome}) and the replay's "
            f"({self.replayed}) differ by {self.difference:.2g}"
        )


class _Observed(NamedTuple):
    y: Array
    x: Array
    status: str
    difference: float


class Rerun:
    def __init__(self, controller: Controller, tolerance: float) -> None:
        self.rows, self.calls = list[Row](), list[Call]()
        self._controller, self._player = controller, Player(controller)
        self._problem = problem = controller.manifest.problem
        self._gaps, self._told_input = InputGaps(problem), np.full(problem.nu, np.nan)
        self._step, self._tolerance, self._diverged = 0, tolerance, False
        self._stamp: int | None = None
        self._observed: _Observed | None = None

    def play(self, slot: Slot) -> None:
        if slot.first_step != self._step:
            self._step, self._stamp, self._observed = slot.first_step, None, None
        # To take every checkpoint would hide a stray write that came just before one.
        if self._diverged or not slot.follows_on:
            self._player.start(slot)
            self._diverged = False
        for entry in slot.entries:
            if entry.kind == TIME:
                self._stamp = int.from_bytes(entry.content, "little", signed=True)
            elif entry.refused or entry.kind not in (STEP, OBSERVE):
                self._call(entry)
            elif entry.kind == OBSERVE:
                self._observe(entry)
            else:
                self._control(entry)

    def nanoseconds(self) -> list[int]:
        """A step that was told no time counts on from the last that was, or back from the first."""
        told = (row for row in self.rows if row.stamp is not None)
        known, period, times = next(told, None), self._problem.dt * 1e9, []
        for row in self.rows:
            known = known if row.stamp is None else row
            step, stamp = (known.step, known.stamp or 0) if known else (0, 0)
            times.append(stamp + round((row.step - step) * period))
        return times

    def _arguments(self, entry: Entry) -> list[Any]:
        given = entry.arguments(self._problem.precision)
        return [each.astype(float) if isinstance(each, np.ndarray) else each for each in given]

    def _call(self, entry: Entry) -> None:
        self._player.play(entry)
        name, status = NAMES[entry.kind], STATUSES[entry.status]
        refused = entry.refused and not name.startswith("get_")
        if name.startswith(("set_", "reset", "init")) or refused:
            given = tuple(each for each in self._arguments(entry) if not isinstance(each, Room))
            given = given[:1] if entry.kind in (STEP, OBSERVE) else given
            self.calls.append(Call(self._step, name, given, status))
            if name == "set_applied_input" and not refused:
                self._told_input = given[0]

    def _observe(self, entry: Entry) -> None:
        self._player.play(entry)
        (y, z), ours = self._arguments(entry), self._controller.estimate()
        difference = float(estimate_gaps(z, np.append(ours.x, checks.flatten(ours.params))).max())
        status = ESTIMATE_STATUSES[entry.status]
        self._observed = _Observed(y, z[: len(ours.x)], status, difference)
        if not self._problem.controls:
            self._note(None, self._told_input, Outcome(status), Outcome(ours.status), 0)

    def _control(self, entry: Entry) -> None:
        before = self._controller.estimate().status if self._observed else None
        ours, (x, u, *reason) = self._player.play(entry), self._arguments(entry)
        assert ours is not None
        theirs = STATUSES[entry.status], REASONS[reason[0]] if reason else None
        outcome = Outcome(*theirs, self._observed.status if self._observed else None)
        difference = float(self._gaps(u, ours.u).max())
        self._note(x, u, outcome, Outcome(ours.status, ours.reason, before), difference)

    def _note(
        self, x: Array | None, u: Array, outcome: Outcome, replayed: Outcome, difference: float
    ) -> None:
        y, estimate = np.zeros(0), None
        if record := self._problem.estimator:
            estimate, seen = self._controller.estimate(), self._observed
            seen = seen or _Observed(np.full(len(record.noise), np.nan), estimate.x, "", 0)
            x, y, difference = seen.x if x is None else x, seen.y, max(difference, seen.difference)
        assert x is not None
        given = self._step, self._stamp, x, u, *self._player.references(), y, estimate
        self.rows.append(Row(*given, outcome, replayed, difference))
        self._diverged |= self.rows[-1].diverges(self._tolerance)
        self._step, self._stamp, self._observed = self._step + 1, None, None
