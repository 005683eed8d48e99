"""What a build is given of its plant at each step, and the calls that it takes that with."""

import copy

import numpy as np

from jaxility._base import Array, checks
from jaxility._loops._model import Model
from jaxility._loops._schedule import Demand, Schedule
from jaxility.manifest import ProblemRecord
from jaxility.runtime import Controller, Step


class Sensors:
    def __init__(self, problem: ProblemRecord, model: Model, schedule: Schedule) -> None:
        self._problem, self._schedule, self._scenario = problem, schedule, schedule.scenario
        self._model = model
        self.size = len(problem.estimator.noise) if problem.estimator else problem.nx

    def read(self, k: int, x: Array, u_last: Array) -> Array:
        """The state, or an estimator's measurement. If that is alone, the last input follows."""
        y, noise, sensor = x, self._schedule.noise, self._scenario.sensor
        if self._problem.estimator:
            y = self._model.measure(x, self._schedule.parameters(k))
        y = y if noise is None else y + noise[k]
        if sensor:
            y = checks.vector("what the sensor gives", sensor(k, y.copy()), self.size, finite=False)
        return y if self._problem.controls else np.append(y, u_last)

    def for_policy(self, controller: Controller, measured: Array, demand: Demand) -> Array:
        """The state as one that runs outside has it, which is before the step."""
        if self._problem.estimator and self._scenario.actions:
            return copy.copy(controller).observe(measured, params=demand.params).x
        return measured


def drive(controller: Controller, measured: Array, demand: Demand) -> Step:
    """One sample, from what `Sensors` read. An estimator alone gives zeros for its input."""
    problem = controller.manifest.problem
    if problem.estimator is None:
        return controller.step(measured, **demand._asdict())
    if problem.controls:
        controller.observe(measured, params=demand.params)
        return controller.step(**demand._replace(params=None)._asdict())
    y, u = np.split(measured, [-problem.nu])
    status = controller.observe(y, u=u, params=demand.params).status
    return Step(np.zeros(problem.nu), status_alone(status))


def status_alone(of_estimate: str) -> str:
    """That of a sample with no step."""
    return "diverged" if of_estimate == "diverged" else "ok"
