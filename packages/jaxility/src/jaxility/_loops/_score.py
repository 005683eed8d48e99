"""How a closed loop went: its cost, its violations, and whether it got away."""

import numpy as np
from numpy.typing import NDArray

from jaxility._base import Array
from jaxility._loops._schedule import Schedule
from jaxility._problem import Problem, stage_cost, stage_weight

_SHORTEST_SPELL = 5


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
    """Whether the error grows to the end. That must hold against the references of each step and
    against the last that the controller saw, so that the plant has moved, and not its goal.
    Only what follows the last push counts."""
    steps = len(u)
    pushed = max((step for step in schedule.pushes if step < steps), default=0)
    if steps - pushed < 4 * _SHORTEST_SPELL:
        return False
    sizes = np.zeros((1, len(stage_weight(problem))))
    sizes[0, : problem.nx + problem.nu] = np.append(x[0], u[0])
    rounding = np.sqrt(np.finfo(precision).eps * _squares(problem, sizes))
    for settings in (np.arange(steps), np.full(steps, steps - 1 + schedule.ahead)):
        errors = _evaluate(problem, schedule, x, u, settings)[0][pushed:]
        # An objective may well be worth a growing error, if the cost as a whole is falling.
        before, after = stage_cost(problem, errors)[[-1 - len(errors) // 4, -1]]
        if problem.has_objective and after <= before:
            return False
        horizon = round(sum(problem.grid.time_steps) / problem.grid.dt)
        if not _grows(np.maximum(np.sqrt(_squares(problem, errors)), rounding), horizon):
            return False
    return True


def _grows(errors: Array, horizon: int) -> bool:
    """Without clearly slowing, over three spells: threefold, or at every step."""
    records, quarter = np.maximum.accumulate(errors), len(errors) // 4
    # A plan may well let the error grow for part of its horizon.
    spell, shortest = quarter, min(max(horizon // 2, _SHORTEST_SPELL), quarter)
    while spell >= shortest:
        marks = records[-1 - 3 * spell :: spell]
        first, second, third = np.diff(marks)
        steady = spell >= horizon and (np.diff(errors[-3 * spell :]) > 0).all()
        if second > 0 and third >= 0.8 * max(first, second) and (steady or marks[3] > 3 * marks[0]):
            return True
        spell //= 2
    return False


def _squares(problem: Problem, errors: Array) -> Array:
    return np.asarray(np.sum(errors @ stage_weight(problem) * errors, axis=1))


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
