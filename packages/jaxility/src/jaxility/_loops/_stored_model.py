"""A stored build's functions. It has no JAX, but its C was checked against that when built."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxility._base import Array, JaxilityError
from jaxility._loops._model import Parameters, Stages, Terms
from jaxility._pipeline import Stored
from jaxility.lowering import jit_quickly, scope
from jaxility.robot import Robot
from jaxility.runtime import Probe


class StoredModel:
    def __init__(self, stored: Stored, robot: Callable[[str], Robot]) -> None:
        """`robot` gives the one that was built, or an error that says what it is needed for."""
        self._stored, self._robot, self._problem = stored, robot, stored.manifest.problem

    @functools.cached_property
    def _probe(self) -> Probe:
        return Probe(self._stored.host_controller())

    def followers(self, x_ref: Array) -> Array:
        probe = Probe(self._stored.host_controller())
        size = self._problem.nu * ("u_ref" in self._problem.following)
        return np.array([probe.holding(row)[:size] for row in x_ref])

    def next_state(self, x: Array, u: Array, params: Parameters) -> Any:
        if self._probe.has_dynamics:
            return self._probe.next_state(x, u, params)
        own = {parameter.name for parameter in self._stored.manifest.robot.parameters}
        with scope(True):
            return self._step(x, u, {name: params[name] for name in own} or None)

    @functools.cached_property
    def _step(self) -> Any:
        if "contact" in self._problem.defaults and self._problem.instantaneous:
            raise JaxilityError(
                "a stored HierarchicalWBC has no model of the ground. Give its scenario a plant, "
                "such as 'mujoco'."
            )
        return jit_quickly(self._robot(f"the plant of its {self._problem.template}").step)

    def measure(self, x: Array, params: Parameters) -> Array:
        return self._probe.measure(x, params)

    def terms(self, stages: Stages) -> Terms:
        problem, count = self._problem, len(stages.u)
        if problem.instantaneous or not problem.controls:  # the C of these has no stage cost
            unknown = np.full(count, np.nan if problem.instantaneous else 0)
            return Terms(unknown, unknown, np.zeros((count, 0)))
        values = self._evaluate(stages, objectives=True)
        has_objective = any(cost.objective for cost in problem.costs)
        squares = self._evaluate(stages, objectives=False) if has_objective else values
        return Terms(values[:, 0], np.sqrt(2 * squares[:, 0]), values[:, 1:])

    def _evaluate(self, stages: Stages, *, objectives: bool) -> Array:
        controller = self._stored.host_controller()
        for cost in self._problem.costs:
            if cost.objective and not cost.terminal and not objectives:
                controller.set_cost(cost.name, weight=0)
        probe, given = Probe(controller), stages.params.items()
        rows = [
            probe.evaluate(*arrays, {name: values[k] for name, values in given})
            for k, arrays in enumerate(zip(*stages[:-1], strict=True))
        ]
        return np.reshape(
            rows, (len(rows), 1 + sum(len(c.lower) for c in self._problem.constraints))
        )
