"""An optimal control problem as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from jaxility._base import Array

if TYPE_CHECKING:
    from jaxility._problem._estimation import Estimation
    from jaxility._problem._hierarchy import Hierarchy
    from jaxility._problem._outputs import Outputs
    from jaxility.lowering import Lowered
    from jaxility.robot import Integrator

RATE_COST = "u_rate"
"""The name of the cost that `R_rate` weighs."""


@dataclass(frozen=True)
class Grid:
    dt: float
    """The control period: one sample."""
    time_steps: tuple[float, ...]
    """How long each stage lasts."""
    delay: int = 0
    """The samples until an input acts, and so until the first stage."""

    @property
    def horizon(self) -> int:
        return len(self.time_steps)

    @property
    def uniform(self) -> bool:
        """Whether each stage lasts one sample."""
        return set(self.time_steps) == {self.dt}

    @property
    def times(self) -> Array:
        """From a measurement to each stage of its plan."""
        return self.delay * self.dt + np.cumsum([0, *self.time_steps])


@dataclass(frozen=True)
class Method:
    """How far a step solves the problem."""

    iterations: int
    safeguarded: bool
    """Whether SQP stops once the nonlinear problem bears out a step, or only at `tolerance`."""
    tolerance: float | None
    hessian: str = "gauss-newton"
    """Or "exact", for that of the Lagrangian."""
    step_budget: tuple[int | None, int | None] = (None, None)
    """The most iterations in a step, of SQP and of its QPs in all."""
    convexified: bool = True
    """If not, a back end may count on an indefinite Hessian to give a convex QP."""
    shifts: bool = False
    """Whether the plan moves on by a stage with each sample, as a schedule of contacts does."""


@dataclass(frozen=True, eq=False)
class CostTerm:
    weight: Array
    terminal_weight: Array
    uses_input: bool
    terminal_follows: bool = False
    objective: bool = False
    """Whether it is one number that adds weight * value, and not a sum of squares."""
    terminal: bool = False
    """Whether it is an objective of the last stage alone."""
    priority: int | None = None
    """Of a task in a hierarchy."""


@dataclass(frozen=True, eq=False)
class ConstraintTerm:
    lower: Array
    upper: Array
    l1: Array
    """Infinite where the constraint is hard."""
    l2: Array
    terminal: bool
    uses_input: tuple[bool, ...]


@dataclass(frozen=True, eq=False)
class Following:
    """What was left to follow another setting, and does so at run time until it is given."""

    settings: tuple[str, ...]
    targets: tuple[str, ...]
    """Parameters that follow `x_ref`, in their own order."""
    function: Any
    """In CasADi, from `x_ref` to `u_ref` if that follows, and then the targets; or `None`."""
    in_jax: Any = None


@dataclass(frozen=True, eq=False)
class Walk:
    """A gait, as CasADi functions of its memory, which starts as zeros. It takes `x_ref` as a
    posture, and makes the references and the parameters `contact` and `feet`."""

    gaits: Mapping[str, Array]
    """Those to choose from at run time, each in samples: a period, then lift-offs, then swings."""
    settle: Any
    """(memory, x) to the memory, which is unchanged unless the robot is far from where it was."""
    stage: Any
    """(memory, samples ahead, posture) to a stage's x_ref, contact and feet, end to end."""
    advance: Any
    """(memory, x, velocity, gait) to the memory of one sample later."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Problem:
    """An optimal control problem, checked and ready for a back end. Templates make these.

    Minimise  sum h/2 (|x - x_ref|²_Q + |u - u_ref|²_R) + 1/2 |x_N - x_ref|²_Q_terminal
    and the further `costs` over stages that last h, under the dynamics, the bounds and the
    `constraints`. A weight or a limit is that of the first stage at which it holds.
    """

    name: str
    template: str
    grid: Grid
    method: Method
    parameters: Mapping[str, Array]
    """The robot's come first, and the dynamics take only those."""
    shared_parameters: tuple[str, ...]
    """Those that have one value for all stages, and are stored once."""

    dynamics: "Lowered"
    """f(x, u, p): the rate of change of the state or, with no integrator, the next state. With an
    implicit one it is the residual g((x, x_dot, z), u, p)."""
    integrator: "Integrator | None"
    """Over one sample."""
    stage_substeps: tuple[int, ...]
    """How many of its steps each stage takes or, with no integrator, how many samples."""
    operating_point: tuple[Array, Array] | None = None
    """If there is one, the controller predicts with the linearisation there."""
    quaternions: tuple[int, ...]
    signless: tuple[int, ...]
    """Further quaternions, whose error is entry by entry from the reference's nearer sign."""

    Q: Array
    R: Array
    Q_terminal: Array
    x_ref: Array
    u_ref: Array
    costs: Mapping[str, CostTerm]
    plain_tracking: bool
    """Whether the errors are only x - x_ref and u - u_ref."""

    x_min: Array
    x_max: Array
    u_min: Array
    u_max: Array
    x_l1: Array
    x_l2: Array
    constraints: Mapping[str, ConstraintTerm]

    terms: "Lowered | None"
    """A stage's errors and constraints, as one function so that they share their work.

    It takes (x, last_u, u, p, x_ref, u_ref). The errors are the state's, the input's, and then
    each cost's. `None` for plain tracking within bounds.
    """
    outputs: "Outputs | None" = None
    """The same dynamics and terms, in a form that does their common work once."""
    following: Following
    walk: Walk | None = None

    estimation: "Estimation | None" = None

    stage_values: Mapping[tuple[str, str], Array]
    """Each weight or limit that differs between stages, with an entry for each. The key is its
    name, and that of its cost or constraint if it has one."""
    by_stage: bool | None
    """Whether any may come to differ at run time. `None` leaves that to the target."""
    hierarchy: "Hierarchy | None" = None
    """If there is one, a step solves that instead. The costs then only score a run, and the
    dynamics are the residual, which only identifies the robot."""

    @property
    def nx(self) -> int:
        return len(self.x_ref)

    @property
    def nu(self) -> int:
        return len(self.u_ref)

    @property
    def estimated(self) -> tuple[str, ...]:
        """The parameters that the estimator gives."""
        return self.estimation.estimated if self.estimation else ()

    @property
    def controls(self) -> bool:
        """False if there is only an estimator."""
        return not (self.estimation and self.estimation.alone)

    @property
    def implicit(self) -> bool:
        return bool(self.integrator and self.integrator.implicit)

    @property
    def memory(self) -> int:
        """The size of `last_u`, which a solver carries as further states."""
        return self.nu * (RATE_COST in self.costs)

    @property
    def shared_entries(self) -> NDArray[np.bool_]:
        """Among all the parameters, laid end to end."""
        marks = np.array([name in self.shared_parameters for name in self.parameters], bool)
        return marks.repeat(np.array([value.size for value in self.parameters.values()], int))

    @property
    def has_objective(self) -> bool:
        return any(cost.objective for cost in self.costs.values())

    @property
    def indefinite(self) -> bool:
        """Whether the Hessian may be."""
        return self.has_objective or self.method.hessian == "exact"

    def at_each_stage(self, setting: str, name: str = "") -> Array:
        """A limit, with a row for each stage that has what it bounds."""
        first = getattr(self.constraints[name] if name else self, setting)
        stages = self.grid.horizon + (not setting.startswith("u_"))
        return self.stage_values.get((setting, name), np.tile(first, (stages, 1)))
