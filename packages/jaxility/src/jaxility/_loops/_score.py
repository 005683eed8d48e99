"""How a closed loop went: its cost, its violations, and whether it got away."""

import numpy as np

from jaxility._base import Array
from jaxility._loops._model import Model, Stages
from jaxility._loops._schedule import Schedule
from jaxility._loops._trend import Trend
from jaxility.manifest import ProblemRecord, unbounded


def score(
    problem: ProblemRecord, model: Model, schedule: Schedule, x: Array, u: Array
) -> tuple[float, float, bool]:
    """The stage cost summed, the furthest that a bound or a running constraint was passed, and
    whether the error runs away."""
    steps, (lower, upper) = len(u), problem.box("x")
    terms = model.terms(_stages(schedule, x, u, None))
    passed, values = [lower - x, x - upper], terms.constraints
    for constraint in problem.constraints if values.shape[1] else ():
        own, values = np.hsplit(values, [len(constraint.lower)])
        if not constraint.terminal:
            passed += [unbounded(constraint.lower, -1) - own, own - unbounded(constraint.upper)]
    violation = np.max([part.max(initial=0) for part in passed])

    trend, lost = Trend(problem, steps, schedule.pushes), False
    if trend.long_enough:
        both = terms, model.terms(_stages(schedule, x, u, steps - 1 + schedule.ahead))
        errors, costs = np.array([t.errors for t in both]), np.array([t.costs for t in both])
        lost = trend.runs_away(trend.of_whole(errors, costs, x, u), problem.precision)
    return float(problem.dt * terms.costs.sum()), float(violation), bool(lost)


def _stages(schedule: Schedule, x: Array, u: Array, step: int | None) -> Stages:
    """Each under its own references and parameters, or all under those of one step."""

    def rows(values: Array) -> Array:
        if step is None:
            return values[: len(u)]
        return np.broadcast_to(values[min(step, len(values) - 1)], (len(u), *values.shape[1:]))

    last_u = np.vstack([schedule.resting, u])[:-1]
    params = {name: rows(values) for name, values in schedule.params.items()}
    return Stages(x[:-1], u, last_u, rows(schedule.x_ref), rows(schedule.u_ref), params)
