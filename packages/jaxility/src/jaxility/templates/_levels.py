"""The rows of a hierarchy, as a JAX function of the state and the parameters."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxility._base import Array, checks
from jaxility._problem import Rows
from jaxility.robot import GRAVITY, attitude_error, cone, on_ground
from jaxility.templates._legs import Legs, drift, size_of
from jaxility.templates._whole_body import Goal

REFERENCE = "reference"
"""The last task, which follows all of `x_ref`."""
# A level's damping is slight, plus a share of its error, since the curvature that its rows leave
# out grows with that. So a target out of reach is met at rest, and one within reach exactly.
_NEAR_SINGULARITY, _PER_ERROR = 1e-4, 0.1


class _Task(NamedTuple):
    jacobian: Any
    drift: Any
    error: Any
    velocity: Any
    """The target's."""
    units: Array
    """Of the error."""
    active: Any = 1
    curved: bool = False


class Levels:
    """Lengths are in units of the robot's size, and accelerations in those of gravity."""

    def __init__(
        self,
        legs: Legs,
        goals: Mapping[str, Goal],
        parameters: Mapping[str, Array],
        q: Array,
        settling: float,
    ) -> None:
        """`q` is a usual configuration, and `settling` the rate at which damping stops a joint."""
        robot = self._robot = legs.robot
        self._legs, self._goals, self._parameters = legs, goals, parameters
        self._settling, self._size = settling, size_of(robot)
        self._tempo = GRAVITY / self._size
        turning = np.append(
            [0, 0, 0, 1, 1, 1][: robot.nv - len(robot.joint_names)], robot._tree.revolute
        )
        self._lengths = np.where(turning, 1, self._size)
        self.units = np.append(self._lengths * self._tempo, legs.units)

        priorities = sorted({goal.priority for goal in goals.values()})
        self.names = [[n for n, goal in goals.items() if goal.priority == p] for p in priorities]
        self.names.append([REFERENCE])

        # Cancelled at the measured speed, damping and friction would run a light joint away as soon
        # as they were a little less than the model's. So friction is met at the speed that is asked
        # for, a `lead` ahead, and `drag` adds the inertia at which the tasks out-damp the rest.
        driven = np.isin(range(robot.nv), robot._driven)
        damping, self.friction = (
            driven * np.pad(robot._tree.each(name), (robot.nv - len(robot.joint_names), 0))
            for name in ("damping", "friction")
        )
        self.lead = 1 / self._quickest(q)
        least_inertia = 1 / np.diag(np.linalg.inv(robot._exactly(robot.mass_matrix, q)))
        self.drag = np.maximum(damping * self.lead - least_inertia, 0)

        forces = robot._exactly(self._forces, q)
        self.inertias = np.diag(forces)
        self.force_units = np.abs(forces * self.units).max(axis=1)

    def _quickest(self, q: Array) -> Array:
        """For each joint, the highest rate at which a task damps it."""
        rates = np.full(self._robot.nv, self._settling)
        for name, goal in self._goals.items():
            moved = np.ones(self._robot.nv, bool)
            if foot_of(self._legs, goal) is not None:
                moved = self._robot._exactly(partial(self.jacobian, goal), q).any(axis=0)
            rates = np.maximum(rates, moved * self._parameters[f"{name}_damping"])
        return rates

    def errors(self, x: Any, x_ref: Any, params: Mapping[str, Any]) -> list[Any]:
        """Of each task, in its units."""
        tasks = (self._task(name, x, x_ref, params) for name in self._goals)
        return [task.active * task.error / task.units for task in tasks]

    def jacobian(self, goal: Goal, q: Any) -> Any:
        robot = self._robot
        if goal.kind == "posture":
            return jnp.eye(robot.nv, dtype=q.dtype)[-len(robot.joint_names) :]
        if goal.kind != "com":
            return jnp.split(robot.frame_jacobian(q, goal.frame), 2)[goal.kind == "orientation"]
        if robot._tree.floating:
            return robot.mass_matrix(q)[:3] / robot._tree.mass.sum()
        return jax.jacfwd(robot.centre_of_mass)(q)

    def rows(self, x: Any, x_ref: Any, p: Any) -> Rows:
        robot, legs, params = self._robot, self._legs, checks.unflatten(p, self._parameters)
        q, v, count = x[: robot.nq], x[robot.nq :], len(self.units)
        parts: list[Sequence[Any]] = []

        def add(entries: Any, offsets: Any = 0, weights: Any = 0, drifts: Any = 0) -> None:
            each = (jnp.broadcast_to(part, len(entries)) for part in (offsets, weights, drifts))
            parts.append([jnp.pad(entries, ((0, 0), (0, count - entries.shape[1]))), *each])

        forces = self._forces(q) * (self.units / self.force_units[:, None])
        dry = self.friction * jnp.tanh(v / robot._width)
        bias = (robot.inverse_dynamics(q, v, 0 * v) - dry) / self.force_units
        undriven = np.setdiff1d(np.arange(robot.nv), robot._driven)
        add(np.eye(count))
        add(forces[robot._driven], bias[robot._driven])
        for n, foot in enumerate(legs.feet):
            sides = jnp.vstack([cone(foot, params["friction"]), -np.eye(foot.size)[2]])
            sides *= legs.units[legs.owners == n] / legs.weight
            add(jnp.pad(sides, ((0, 0), (robot.nv + np.sum(legs.owners < n), 0))))
        add(forces[undriven], bias[undriven])
        if legs.feet:
            standing, J = on_ground(params)[legs.owners], legs.jacobian(q)
            units = np.where(legs.units == legs.weight, self._size, 1) * self._tempo
            slip = legs.drift(q, v) + self._settling * (J * v).sum(axis=1)
            add(J * (self.units[: robot.nv] / units[:, None]), slip / units, standing)

        dampings = []
        for names in self.names:
            tasks = {name: self._task(name, x, x_ref, params) for name in names}
            weights = {name: task.active * params[f"{name}_weight"] for name, task in tasks.items()}
            heaviest = jnp.max(jnp.concatenate(list(weights.values())))
            squares = []
            for name, task in tasks.items():
                weight, units = (
                    weights[name] / jnp.maximum(heaviest, 1e-300),
                    task.units * self._tempo,
                )
                lag = task.velocity - (task.jacobian * v).sum(axis=1)
                wanted = params[f"{name}_acceleration"] + params[f"{name}_damping"] * lag
                wanted += params[f"{name}_stiffness"] * task.error
                entries = task.jacobian * (self.units[: robot.nv] / units[:, None])
                add(entries, (task.drift - wanted) / units, weight, task.drift / units)
                squares += [weight @ (task.error / task.units) ** 2] * task.curved
            error = jnp.sqrt(sum(squares, 0.0))
            dampings.append(_NEAR_SINGULARITY + _PER_ERROR * error if squares else 0)
        if legs.feet:
            wanted = standing * legs.wrenches(q, params["forces"]) / legs.units
            add(np.eye(count)[robot.nv :], -wanted, standing)
            dampings.append(0)

        centre = jnp.pad(-self._settling * v, (0, count - robot.nv)) / self.units
        # Firmware sets parameters unchecked, so the step itself must fail on an impossible one.
        unsigned = [
            f"{n}_{g}"
            for n in (*self._goals, REFERENCE)
            for g in ("weight", "stiffness", "damping")
        ]
        unsigned += ["contact", "friction"] * bool(legs.feet)
        possible = jnp.all(jnp.concatenate([jnp.ravel(params[name]) for name in unsigned]) >= 0)
        stacked = (
            jnp.concatenate(part).ravel().astype(x.dtype) for part in zip(*parts, strict=True)
        )
        entries, offsets, weighted, drifts = stacked
        guarded = jnp.where(possible, jnp.array(dampings), jnp.nan)
        return Rows(entries, offsets, weighted, drifts, centre, guarded)

    def _forces(self, q: Any) -> Any:
        """The generalised force by the accelerations and the wrenches."""
        inertia = self._robot.mass_matrix(q) + np.diag(self.drag)
        return jnp.hstack([inertia, -self._legs.jacobian(q).T])

    def _task(self, name: str, x: Any, x_ref: Any, params: Mapping[str, Any]) -> _Task:
        robot = self._robot
        q, v = x[: robot.nq], x[robot.nq :]
        if name == REFERENCE:
            return self._reference(q, x_ref, params)
        goal, velocity = self._goals[name], params[f"{name}_velocity"]
        J, value = self.jacobian(goal, q), goal.measure(q)
        if goal.kind == "posture":
            return _Task(J, 0 * value, params[name] - value, velocity, self._lengths[-len(J) :])
        if goal.kind == "com" and robot._tree.floating:  # its momentum's rate is in the dynamics
            force = robot.inverse_dynamics(q, v, 0 * v)[:3]
            own = force / robot._tree.mass.sum() + robot._tree.gravity
        else:
            own = drift(robot, lambda q: self.jacobian(goal, q), q, v)
        if goal.kind == "orientation":
            rotation = robot.frame_pose(q, goal.frame).rotation
            error, units = -rotation @ attitude_error(value, params[name]), np.ones(3)
        else:
            error, units = params[name] - value, np.full(3, self._size)
        foot = foot_of(self._legs, goal)
        active = 1 if foot is None else 1 - on_ground(params)[foot]
        return _Task(J, own, error, velocity, units, active, curved=True)

    def _reference(self, q: Any, x_ref: Any, params: Mapping[str, Any]) -> _Task:
        robot = self._robot
        error, active = x_ref[: robot.nq] - q, jnp.ones(robot.nv, q.dtype)
        if robot._tree.floating:
            error = jnp.concatenate([error[:3], -attitude_error(q[3:7], x_ref[3:7]), error[7:]])
            # In the air, the limbs could move the base only by flailing.
            active = active.at[:6].set(on_ground(params).max() if self._legs.feet else 0)
        rows = jnp.eye(robot.nv, dtype=q.dtype)
        return _Task(rows, 0 * error, error, x_ref[robot.nq :], self._lengths, active)


def foot_of(legs: Legs, goal: Goal) -> int | None:
    """The foot whose contact decides this task while it stands."""
    for n, foot in enumerate(legs.feet if goal.frame else ()):
        body, placement = legs.robot._frame(goal.frame)
        same_point = goal.kind == "position" and np.allclose(
            placement[:, 3], foot.frame.placement[:, 3]
        )
        if body == foot.frame.body and (foot.reach or same_point):
            return n
    return None
