"""What a closed loop needs of a problem's functions, and those of a problem that is at hand."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from jaxility._base import Array, checks
from jaxility._problem import Estimation, Problem, error_length, next_state, stage_cost
from jaxility.lowering import jit_quickly, scope

type Parameters = Mapping[str, Array]


class Stages(NamedTuple):
    """Each has a row for each step."""

    x: Array
    u: Array
    last_u: Array
    x_ref: Array
    u_ref: Array
    params: Parameters


class Terms(NamedTuple):
    """Likewise."""

    costs: Array
    """For each unit of time."""
    errors: Array
    """Their length under the weights, which leaves out any objective."""
    constraints: Array


class Model(Protocol):
    def followers(self, x_ref: Array) -> Array:
        """For each row, any `u_ref` that follows it, and then perhaps the targets that do."""

    def next_state(self, x: Array, u: Array, params: Parameters) -> Any: ...

    def measure(self, x: Array, params: Parameters) -> Array: ...

    def terms(self, stages: Stages) -> Terms: ...


class JaxModel:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem

    def followers(self, x_ref: Array) -> Array:
        return np.asarray(self._problem.following.function.map(len(x_ref))(x_ref.T).full().T)

    def next_state(self, x: Array, u: Array, params: Parameters) -> Any:
        with scope(self._problem.dynamics.x64):
            return _compiled_plant(self._problem)(x, u, checks.flatten(params))

    def measure(self, x: Array, params: Parameters) -> Array:
        estimation = self._problem.estimation
        assert estimation is not None
        with scope(estimation.sensor.x64):
            return np.asarray(_compiled_sensor(estimation)(x, checks.flatten(params)), float)

    def terms(self, stages: Stages) -> Terms:
        errors, constraints = self._evaluate(stages)
        problem = self._problem
        return Terms(stage_cost(problem, errors), error_length(problem, errors), constraints)

    def _evaluate(self, stages: Stages) -> tuple[Array, Array]:
        problem, (x, u, last_u, x_ref, u_ref, params) = self._problem, stages
        if problem.terms is None:
            errors = np.hstack([x - x_ref, u - u_ref])
            for q in (slice(start, start + 4) for start in problem.signless):
                opposed = np.sum(x[:, q] * x_ref[:, q], axis=1, keepdims=True) < 0
                errors[:, q] += 2 * opposed * x_ref[:, q]
            return errors, np.zeros((len(u), 0))
        function = problem.terms.function
        if len(u) == 0:
            return np.zeros((0, function.numel_out(0))), np.zeros((0, function.numel_out(1)))

        def some(steps: slice) -> tuple[Array, Array]:
            count = len(u[steps])
            columns = (values[steps].reshape(count, -1) for values in params.values())
            p = np.hstack([np.zeros((count, 0)), *columns])
            memory = last_u[steps, : problem.memory]
            arguments = x[steps], memory, u[steps], p, x_ref[steps], u_ref[steps]
            errors, values = function.map(count)(*(rows.T for rows in arguments))
            return errors.full().T, values.full().T.reshape(count, function.numel_out(1))

        # So many at a time that their copies of a network's weights stay small.
        size = 1 + 2**22 // (1 + function.numel_in(3))
        parts = [some(slice(k, k + size)) for k in range(0, len(u), size)]
        return np.vstack([part[0] for part in parts]), np.vstack([part[1] for part in parts])


@functools.lru_cache(1)
def _compiled_plant(problem: Problem) -> Any:
    """Once for a series of runs."""
    return jit_quickly(next_state(problem))


@functools.lru_cache(1)
def _compiled_sensor(estimation: Estimation) -> Any:
    return jit_quickly(estimation.measure)
