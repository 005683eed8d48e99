"""A robot on its feet: how they move with its joints, and what standing on them takes."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import block_diag, cho_factor, cho_solve

from jaxility.robot import (
    GRAVITY,
    ArticulatedRobot,
    Foot,
    RungeKutta,
    foot_jacobian,
    foot_poses,
    sample_map,
)


def size_of(robot: ArticulatedRobot) -> float:
    """Half its longest chain of links, or else how far its mass is spread."""
    tree, reach = robot._tree, [0.0]
    for parent, placement in zip(tree.parent, tree.placement, strict=True):
        moves = bool(parent) or tree.floating
        reach.append(reach[parent] + moves * float(np.linalg.norm(placement[:3, 3])))
    ends = (reach[b] + np.linalg.norm(place[:3, 3]) for b, place in tree.frames.values() if b)
    spread = np.sqrt(np.einsum("bii->", tree.inertia[1:]) / 2 / tree.mass[1:].sum())
    return float(max(max(ends, default=0) / 2, spread, 1e-3))


def drift(robot: ArticulatedRobot, jacobian: Callable[[Any], Any], q: Any, v: Any) -> Any:
    """The rate of change of `jacobian(q) @ v` while `v` stays as it is."""
    rate = robot._configuration_rate(q, v)
    return jax.jvp(lambda q: (jacobian(q) * v).sum(axis=1), (q,), (rate,))[1]


class Legs:
    """Rows are those of each foot's wrench in turn."""

    def __init__(self, robot: ArticulatedRobot, feet: tuple[Foot, ...]) -> None:
        self.robot, self.feet = robot, feet
        self.owners = np.repeat(np.arange(len(feet)), [foot.size for foot in feet]).astype(int)
        self.weight = float(robot._tree.mass[not robot._tree.floating :].sum()) * GRAVITY
        levers = [(f.reach[1], f.reach[0], sum(f.reach)) if f.reach else () for f in feet]
        self.units = self.weight * np.array([x for each in levers for x in (1, 1, 1, *each)])
        """The weight, and its moments at the edge of a sole."""

    def axes(self, q: Any, foot: Foot) -> Any:
        """From a foot's twist or wrench in the world to its own rows."""
        if not foot.reach:
            return jnp.eye(3, 6, dtype=q.dtype)
        rotation = foot_poses(self.robot, (foot,), q).rotation[0]
        return block_diag(rotation.T, rotation.T)

    def jacobian(self, q: Any) -> Any:
        rows = (_times(self.axes(q, foot), self._in_world(foot)(q)) for foot in self.feet)
        return jnp.vstack([jnp.zeros((0, self.robot.nv), q.dtype), *rows])

    def drift(self, q: Any, v: Any) -> Any:
        rows = (self.axes(q, f) @ drift(self.robot, self._in_world(f), q, v) for f in self.feet)
        return jnp.concatenate([q[:0], *rows])

    def wrenches(self, q: Any, forces: Any) -> Any:
        """From a force on each foot, in the world's axes."""
        rows = (self.axes(q, foot)[:, :3] @ forces[3 * n :][:3] for n, foot in enumerate(self.feet))
        return jnp.concatenate([q[:0], *rows])

    def holding_input(self, q: Any) -> Any:
        """With every foot standing, and the least wrenches."""
        if not self.feet:
            return self.robot.holding_input(q)
        rest = jnp.zeros(self.robot.nv, q.dtype)
        needed = self.robot.inverse_dynamics(q, rest, rest)
        J = self.jacobian(q) * (self.units / self.weight)[:, None]
        # Two points cannot resist every turn.
        gram = _times(J[:, :6].T, J[:, :6]) + 1e-12 * np.eye(6)
        wrenches = _times(J[:, :6], cho_solve(cho_factor(gram), needed[:6])[:, None])
        return (needed - (J * wrenches).sum(axis=0))[self.robot._driven]

    def next_state(self, x: Any, u: Any, standing: Any) -> Any:
        """A standing foot stops dead, and stays whatever force that takes."""
        robot, nq, held = self.robot, self.robot.nq, standing[self.owners]

        def without(q: Any, motion: Any, bias: Any) -> Any:
            J = held[:, None] * self.jacobian(q)
            response = jnp.linalg.solve(robot.mass_matrix(q), J.T)
            mobility = J @ response
            mobility += jnp.diag(1 - held + 1e-10 * jnp.diag(mobility))
            return motion - response @ jnp.linalg.solve(mobility, J @ motion + held * bias)

        def rates(x: Any, u: Any, _: Any) -> Any:
            q, v, free = x[:nq], x[nq:], robot.dynamics(x, u)
            return free.at[nq:].set(without(q, free[nq:], self.drift(q, v)))

        x = jnp.asarray(x)
        landed = x.at[nq:].set(without(x[:nq], x[nq:], 0))
        return sample_map(rates, robot.dt, RungeKutta(robot._least_substeps))(landed, u, x[:0])

    def _in_world(self, foot: Foot) -> Callable[[Any], Any]:
        return lambda q: foot_jacobian(self.robot, foot, q)


def _times(a: Any, b: Any) -> Any:
    """Entry by entry, so that lowering sees the zeros however large it is."""
    return (a[:, :, None] * b).sum(axis=1)
