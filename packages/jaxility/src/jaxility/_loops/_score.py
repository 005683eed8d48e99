"""How a closed loop went: its cost, its violations, and whether it got away."""

import numpy as np
from numpy.typing import NDArray

from jaxility._base import Array
from jaxility._loops._schedule import Schedule
from jaxility._loops._trend import Trend
from jaxility._problem import Problem, stage_cost


def score(problem: Problem, schedule: Schedule, x: Array, u: Array) -> tuple[float, float]:
    """The stage cost summed, and the furthest that a bound or a running constraint was passed."""
    errors, values = _evaluate(problem, schedule, x, u, np.arange(len(u)))
    passed = [problem.x_min - x, x - problem.x_max]
    for constraint in problem.constraints.values():
        own, values = np.hsplit(values, [len(constraint.lower)])
        passed += [] if constraint.terminal else [constraint.lower - own, own - constraint.upper]
    cost = problem.grid.dt * stage_cost(problem, errors).sum()
    return float(cost), float(np.max([part.max(initial=0) for part in passed]))


def runs_away(problem: Problem, schedule: Schedule, x: Array, u: Array, precision: str) -> bool:
    steps = len(u)
    if not (trend := Trend(problem, steps, schedule.pushes)).long_enough:
        return False
    references = np.arange(steps), np.full(steps, steps - 1 + schedule.ahead)
    errors = np.stack([_evaluate(problem, schedule, x, u, settings)[0] for settings in references])
    return bool(trend.runs_away(trend.of_whole(errors, x, u), precision))


def _evaluate(
    problem: Problem, schedule: Schedule, x: Array, u: Array, settings: NDArray[np.integer]
) -> tuple[Array, Array]:
    """Each step's errors and constraints, under the references and parameters of these steps."""

    def rows(values: Array, steps: slice = slice(None)) -> Array:
        return values[np.minimum(settings[steps], len(values) - 1)]

    x, x_ref, u_ref, terms = x[:-1], rows(schedule.x_ref), rows(schedule.u_ref), problem.terms
    if terms is None:
        errors = np.hstack([x - x_ref, u - u_ref])
        for q in (slice(start, start + 4) for start in problem.signless):
            opposed = np.sum(x[:, q] * x_ref[:, q], axis=1, keepdims=True) < 0
            errors[:, q] += 2 * opposed * x_ref[:, q]
        return errors, np.zeros((len(u), 0))
    function = terms.function
    if len(u) == 0:
        return np.zeros((0, function.numel_out(0))), np.zeros((0, function.numel_out(1)))
    last_u = np.vstack([schedule.resting, u[:-1]])

    def some(steps: slice) -> tuple[Array, Array]:
        count = len(u[steps])
        columns = (rows(values, steps).reshape(count, -1) for values in schedule.params.values())
        p = np.hstack([np.zeros((count, 0)), *columns])
        arguments = (
            x[steps],
            last_u[steps, : problem.memory],
            u[steps],
            p,
            x_ref[steps],
            u_ref[steps],
        )
        errors, values = function.map(count)(*(rows.T for rows in arguments))
        return errors.full().T, values.full().T.reshape(count, function.numel_out(1))

    # So many at a time that their copies of a network's weights stay small.
    size = 1 + 2**22 // (1 + function.numel_in(3))
    parts = [some(slice(k, k + size)) for k in range(0, len(u), size)]
    return np.vstack([part[0] for part in parts]), np.vstack([part[1] for part in parts])
