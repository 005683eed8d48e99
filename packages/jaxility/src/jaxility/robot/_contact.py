"""A floating base on rigid contacts: its acceleration, and the ground's wrench on each foot.

A standing foot comes to rest within the sample, which also takes in the impact of its landing.
Those equations and the inverse dynamics are solved together, and differentiated as they stand.
All is in the base's axes, so that its attitude and its velocity enter through two vectors alone.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve, solve_triangular

from jaxility.robot import rigid
from jaxility.robot._feet import Foot
from jaxility.robot.rigid import Tree, quaternions

_LEVELLING = 0.25
"""How much of a standing sole's tilt the ground takes out in a sample."""
_COMPLIANCE = 1e-9
"""As a share of gravity's acceleration under the robot's weight. Redundant feet share by it."""


class _Given(NamedTuple):
    joints: Any
    rates: Any
    """The base's spin, and then the joints' speeds."""
    drift: Any
    """Gravity, plus the base's velocity over a sample's length."""
    up: Any
    force: Any


class Contact:
    def __init__(self, tree: Tree, width: float, feet: tuple[Foot, ...], dt: float) -> None:
        # Damping acts at the sample's last speed, or a light link would make it unstable.
        joints = tuple(replace(j, armature=j.armature + dt * j.damping) for j in tree.joints)
        self._tree, self._gravity = replace(tree, joints=joints, gravity=np.zeros(3)), tree.gravity
        self._width, self._feet, self._dt = width, feet, dt
        self._sizes = np.array([foot.size for foot in feet])
        self._solved = jax.custom_jvp(lambda given, held: self._solve(given, held)[0])
        self._solved.defjvp(self._slopes)

    def __call__(self, q: Any, v: Any, force: Any, standing: Any) -> tuple[Any, Any]:
        """`standing` is 1 or 0 for each foot. The wrenches lie end to end, as `Foot` has them."""
        turn, gravity = quaternions.matrix(q[3:7]), self._gravity.astype(q.dtype)
        given = _Given(q[7:], v[3:], (gravity + v[:3] / self._dt) @ turn, turn[2], force)
        a, wrenches = self._solved(given, jnp.repeat(standing, self._sizes))
        parts = zip(self._feet, self._axes(given), self._each(wrenches), strict=True)
        wrenches = jnp.hstack([w if foot.reach else turn @ (E @ w) for foot, E, w in parts])
        return jnp.append(turn @ a[:3] + gravity, a[3:]), wrenches

    def _each(self, wrenches: Any) -> list[Any]:
        return jnp.split(wrenches, np.cumsum(self._sizes)[:-1])

    def _state(self, given: _Given) -> tuple[Any, Any]:
        q = jnp.append(np.eye(7, dtype=given.joints.dtype)[3], given.joints)
        return q, jnp.pad(given.rates, (3, 0))

    def _axes(self, given: _Given) -> list[Any]:
        poses = rigid.body_poses(self._tree, self._state(given)[0])
        return [rigid.frame_pose(poses, foot.frame).rotation for foot in self._feet]

    def _residuals(self, given: _Given, a: Any, wrenches: Any) -> tuple[Any, Any]:
        """Of the inverse dynamics, and of each foot's coming to rest, in its own axes."""
        (q, v), dt = self._state(given), self._dt
        ahead = (a + v / dt).at[:3].add(given.drift)
        spins, spin_ups, linears = rigid.body_motions(self._tree, q, v, ahead)
        loads, slips = jnp.zeros((len(spins), 6), q.dtype), []
        for foot, axes, w in zip(self._feet, self._axes(given), self._each(wrenches), strict=True):
            body, placement = foot.frame.body, foot.frame.placement.astype(q.dtype)
            E, r, spin = placement[:3, :3], placement[:3, 3], spins[body]
            torque = jnp.cross(r, E @ w[:3]) + (E @ w[3:] if foot.reach else 0)
            loads = loads.at[body].add(jnp.append(E @ w[:3], torque))
            swept = jnp.cross(spin_ups[body], r) + jnp.cross(spin, jnp.cross(spin, r))
            slips.append((linears[body] + swept) @ E)
            if foot.reach:
                tilt = jnp.cross(np.eye(3, dtype=q.dtype)[2], given.up @ axes)
                slips.append(spin_ups[body] @ E - _LEVELLING / dt**2 * tilt)
        needed = rigid.inverse_dynamics(self._tree, self._width, q, v, a, loads)
        return needed - given.force, jnp.hstack(slips)

    def _solve(self, given: _Given, held: Any) -> tuple[tuple[Any, Any], Any]:
        """Also returns the map from residuals to the change that cancels them."""
        q, v = self._state(given)
        rows = []
        for foot, axes in zip(self._feet, self._axes(given), strict=True):
            halves = rigid.frame_jacobian(self._tree, q, foot.frame).reshape(2, 3, -1)
            rows += [axes.T @ half for half in halves[: foot.size // 3]]
        # With the leaves first, the factor has no entries where the mass matrix has none.
        L = jax.lax.linalg.cholesky(
            rigid.mass_matrix(self._tree, q)[::-1, ::-1], symmetrize_input=False
        )
        Y = solve_triangular(L, jnp.vstack(rows).T[::-1], lower=True) * held
        give = 1 - held + _COMPLIANCE / float(self._tree.mass.sum())
        S = jax.lax.linalg.cholesky(Y.T @ Y + jnp.diag(give), symmetrize_input=False)

        def cancel(forces: Any, slips: Any) -> tuple[Any, Any]:
            y = solve_triangular(L, forces[::-1], lower=True)
            wrenches = cho_solve((S, True), y @ Y - held * slips)
            return solve_triangular(L, Y @ wrenches - y, lower=True, trans=1)[::-1], wrenches

        return cancel(*self._residuals(given, jnp.zeros_like(v), jnp.zeros_like(held))), cancel

    def _slopes(self, primals: Any, tangents: Any) -> Any:
        """Far cheaper than differentiating the factors."""
        solution, cancel = self._solve(*primals)
        _, changes = jax.jvp(lambda g: self._residuals(g, *solution), primals[:1], tangents[:1])
        return solution, cancel(*changes)
