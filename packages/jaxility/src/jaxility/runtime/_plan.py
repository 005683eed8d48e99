"""What a step predicted, read back from C."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxility._base import Array
from jaxility.manifest import ProblemRecord
from jaxility.runtime._library import STATUSES, Instance

type _Getter = tuple[str, Callable[[], int]]


@dataclass(frozen=True, eq=False)
class Plan:
    """What the last step predicted, and the work that it took."""

    x: Array
    """The states, in `horizon + 1` rows."""
    u: Array
    """The inputs, in `horizon` rows."""
    cost: float
    """Without the penalties of soft constraints."""
    constraints: dict[str, Array]
    """Each one's values, with a row for each stage."""
    violation: float
    """The furthest that the plan passes a state bound or a constraint, hard or soft."""
    sqp_iterations: int
    """How often the step linearised the problem and solved a quadratic program."""
    qp_iterations: int
    """The iterations of all those programs."""
    restarted: bool | None
    """Whether the step threw the last plan away. `None` if the build is too old to say."""
    t: Array
    """The seconds from the measurement to each row of `x`."""
    multipliers: dict[str, Array] | None
    """Each constraint's, and those of the bounds on "x" and "u" and of the "dynamics", with a row
    for each stage. A constraint that has one of those names leaves it the name with a "_" added.
    `None`, as is `residual`, if the last step made no plan or the build is too old."""
    residual: float | None
    """The largest error in any condition of optimality."""


class PlanReader:
    """C writes into arrays that are kept from call to call, and each `Plan` gets copies."""

    def __init__(self, c: Instance, problem: ProblemRecord) -> None:
        self._c, N, nx, nu = c, problem.horizon, problem.nx, problem.nu
        self._t = problem.grid.times
        edges = [*accumulate((len(each.lower) for each in problem.constraints), initial=0)]
        shapes = (N + 1, nx), (N, nu), (N + 1, edges[-1])
        self._x, self._u, self._h = (np.zeros(shape, problem.precision) for shape in shapes)
        self._y = y = [np.zeros(shape, problem.precision) for shape in (*shapes, (N, nx))]

        def by_name(rows: NDArray[Any]) -> dict[str, NDArray[Any]]:
            spans = zip(problem.constraints, pairwise(edges), strict=True)
            return {constraint.name: rows[:, start:end] for constraint, (start, end) in spans}

        self._constraints, self._multipliers = by_name(self._h), by_name(y[2])
        for name, values in {"x": y[0], "u": y[1], "dynamics": y[3]}.items():
            while name in self._multipliers:
                name += "_"
            self._multipliers[name] = values

        self._scalars, self._counts = np.zeros(3, problem.precision), np.zeros(3, np.intc)
        self._always = [
            *_whole_plan(c, self._x, self._u, self._h),
            ("get_cost", c.bind("get_cost", self._scalars[:1])),
            ("get_violation", c.bind("get_violation", self._scalars[1:])),
            ("get_iterations", c.bind("get_iterations", self._counts[:1], self._counts[1:])),
        ]
        self._residual, self._if_solved = None, list[_Getter]()
        if c.version >= 2:
            self._always.append(("get_restarted", c.bind("get_restarted", self._counts[2:])))
            self._residual = c.bind("get_residual", self._scalars[2:])
            self._if_solved = [("get_plan_multipliers", c.bind("get_plan_multipliers", *y))]

    def read(self) -> Plan:
        self._get(self._always)
        if solved := self._residual is not None and self._residual() == 0:
            self._get(self._if_solved)
        cost, violation, residual = self._scalars.tolist()
        sqp, qp, restarted = self._counts.tolist()
        plan = object.__new__(Plan)  # a frozen class's own __init__ takes a quarter of this call
        vars(plan).update(
            x=self._x.astype(float),
            u=self._u.astype(float),
            cost=cost,
            constraints=_copies(self._constraints),
            violation=violation,
            sqp_iterations=sqp,
            qp_iterations=qp,
            restarted=bool(restarted) if self._c.version >= 2 else None,
            t=self._t.copy(),
            multipliers=_copies(self._multipliers) if solved else None,
            residual=residual if solved else None,
        )
        return plan

    def _get(self, getters: list[_Getter]) -> None:
        for name, get in getters:
            if status := get():
                self._c.accepted(name, STATUSES[status])


def _whole_plan(c: Instance, x: NDArray[Any], u: NDArray[Any], h: NDArray[Any]) -> list[_Getter]:
    if c.version >= 2:
        return [("get_plan", c.bind("get_plan", x, u, h))]
    arrays = {"get_predicted_state": x, "get_predicted_input": u, "get_predicted_constraints": h}
    return [
        (name, c.bind(name, stage, row))
        for name, rows in arrays.items()
        for stage, row in enumerate(rows if rows.size else ())
    ]


def _copies(arrays: dict[str, NDArray[Any]]) -> dict[str, Array]:
    return {name: values.astype(float) for name, values in arrays.items()}
