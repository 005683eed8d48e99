"""A scenario as what to tell the controller at each step."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxility._base import Array, JaxilityError, checks, unknown
from jaxility._loops._model import Model
from jaxility._loops._noise import all_noise
from jaxility.manifest import ProblemRecord
from jaxility.robot import Scenario
from jaxility.runtime import Footing, narrow, refuse_the_gaits_own


class Demand(NamedTuple):
    """What to tell the controller before a step. `None` where nothing has changed."""

    x_ref: Array | None
    u_ref: Array | None
    params: dict[str, Array] | None
    action: Array | None = None
    action_age: int = 0


def previewed_samples(problem: ProblemRecord) -> NDArray[np.integer]:
    """Each stage sees the row that is in force at its time."""
    return np.floor(problem.grid.times / problem.grid.dt + 1e-6).astype(int)


class Schedule:
    """A scenario checked against a problem, with a row of everything for each step."""

    def __init__(self, scenario: Scenario, problem: ProblemRecord, model: Model) -> None:
        composition = problem.composition
        self.scenario, self.steps, self.plant = scenario, scenario.steps, scenario.plant
        self.pushes = {step: np.asarray(push) for step, push in (scenario.pushes or {}).items()}
        self._actions, self._composition = scenario.actions, composition
        inputs = composition.inputs if composition else None
        if scenario.actions is not None and (inputs is None or "u_controller" in inputs):
            raise JaxilityError(
                "the scenario's actions need a build with a composition, whose inputs leave out "
                "u_controller"
            )
        samples = previewed_samples(problem)
        self._previewed = samples if scenario.preview else None
        self.ahead = int(samples[-1]) * scenario.preview
        """How many steps past the present one the controller sees."""
        start = problem.x_ref if scenario.x0 is None else scenario.x0
        self.x0 = checks.vector("the scenario's x0", start, problem.nx)
        self.noise, self.process_noise = all_noise(scenario, problem)
        self.x_ref = self._rows("x_ref", scenario.x_ref, np.array(problem.x_ref))
        self.u_ref = self._rows("u_ref", scenario.u_ref, np.array(problem.u_ref))
        defaults, given = problem.defaults, scenario.params or {}
        for name in given.keys() - defaults.keys():
            raise unknown("parameter", name, defaults)
        self.params = {
            name: self._rows(f"parameter {name!r}", given.get(name), default)
            for name, default in defaults.items()
        }
        # The controller is told only what is given, so that the rest can go on following.
        self._given_u_ref = scenario.u_ref is not None and problem.controls
        self._given_params = [name for name in given if name not in problem.estimated]
        self._controls = problem.controls
        self._shared = problem.shared_parameters if problem.controls else tuple(defaults)
        if "u_ref" in problem.following or problem.following_targets:
            self._follow(problem, model)
        self._asked, self._delay = self.x_ref, problem.grid.delay
        if problem.gaits:
            for name in given:
                refuse_the_gaits_own(name)
            self.x_ref = self.x_ref.copy()
            self.params |= {name: self.params[name].copy() for name in ("contact", "feet")}
        first = self.u_ref[min(samples[0] * scenario.preview, len(self.u_ref) - 1)]
        self.resting = np.clip(first, *problem.box("u"))
        """The input that the machine has had until the run starts."""

    def _follow(self, problem: ProblemRecord, model: Model) -> None:
        distinct, rows = np.unique(self.x_ref, axis=0, return_inverse=True)
        followers = model.followers(distinct)[rows]
        if "u_ref" in problem.following:
            holding, followers = np.hsplit(followers, [problem.nu])
            self.u_ref = self.u_ref if self._given_u_ref else holding
        # A stored build keeps its targets to itself, and follows them while they are left as built.
        for name in problem.following_targets if followers.size else ():
            target, followers = np.hsplit(followers, [self.params[name][0].size])
            if name not in self._given_params:
                self.params[name] = target

    def _rows(self, what: str, given: Any, default: Array) -> Array:
        values = default if given is None else checks.array(what, given)
        shape = (self.steps, *default.shape)
        if default.shape == (1,) and values.ndim < 2 and values.shape != (1,):
            values = values[..., None]
        if values.shape == default.shape:
            return np.broadcast_to(values, shape)
        if (
            values.ndim != len(shape)
            or values.shape[1:] != default.shape
            or len(values) < self.steps
        ):
            raise JaxilityError(
                f"the scenario's {what} must have shape {default.shape}, or {shape} for one row "
                f"per step; got shape {values.shape}"
            )
        return values

    def note(self, step: int, footing: Footing) -> None:
        """What a gait made of that step becomes its row, for the plant and the score."""
        rows = slice(step + self._delay * (step > 0), step + self._delay + 1)
        self.x_ref[rows] = footing.x_ref[0]
        self.params["contact"][rows], self.params["feet"][rows] = (
            footing.contact[0],
            footing.feet[0],
        )

    def parameters(self, step: int) -> dict[str, Array]:
        return {name: rows[step] for name, rows in self.params.items()}

    def with_action(self, demand: Demand, step: int, x: Array, u_last: Array) -> Demand:
        """Adds the action from outside, if one is due and comes."""
        if self._actions is None or not self._composition or step % self._composition.period:
            return demand
        known = {"x": x, "x_ref": self.x_ref[step], "u_last": u_last}
        given = self._actions(*(narrow(known[n], "float32") for n in self._composition.inputs))
        if given is not None:
            action = checks.vector("the scenario's action", given, len(u_last), finite=False)
            return demand._replace(action=action)
        # Until it is given some action, even a stale one, a build runs its compiled policy.
        stale = demand._replace(action=u_last, action_age=self._composition.max_age + 1)
        return demand if step else stale

    def demands(self) -> Iterator[Demand]:
        def changed(rows: Array, step: int, stages: slice | None = slice(None)) -> Array | None:
            def seen(k: int) -> Array:
                if self._previewed is None or stages is None:
                    return np.asarray(rows[k])
                return np.asarray(rows[np.minimum(k + self._previewed[stages], len(rows) - 1)])

            return seen(step) if step == 0 or (seen(step) != seen(step - 1)).any() else None

        for step in range(self.steps):
            params = {
                name: changed(
                    self.params[name], step, None if name in self._shared else slice(None)
                )
                for name in self._given_params
            }
            yield Demand(
                changed(self._asked, step) if self._controls else None,
                changed(self.u_ref, step, slice(-1)) if self._given_u_ref else None,
                {name: value for name, value in params.items() if value is not None} or None,
            )
