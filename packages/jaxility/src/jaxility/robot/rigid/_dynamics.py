"""Rigid-body dynamics of a tree: recursive Newton-Euler, and composite bodies for the mass matrix.

A floating base's velocity is linear in the world's axes, then angular in its own.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import cho_factor, cho_solve

from jaxility.robot.rigid._kinematics import joint_transforms, outwards, split
from jaxility.robot.rigid._tree import Tree


def _inwards(tree: Tree, own: Any, step: Any, *per_joint: Any) -> tuple[Any, Any]:
    """From the leaves in, `step(a body's total, ...)` returns its share for the parent, and a
    result. Returns the base's total and the results."""

    def visit(totals: Any, entry: Any) -> tuple[Any, Any]:
        body, parent, mine = entry
        share, result = step(jax.tree.map(lambda v: v[body], totals), *mine)
        return jax.tree.map(lambda v, more: v.at[parent].add(more), totals, share), result

    entries = np.arange(1, len(tree.joints) + 1), tree.parent, per_joint
    totals, results = lax.scan(visit, own, entries, reverse=True)
    return jax.tree.map(lambda v: v[0], totals), results


def body_motions(tree: Tree, q: jax.Array, v: jax.Array, a: jax.Array) -> tuple[Any, Any, Any]:
    """Each body's angular velocity, its angular acceleration, and its origin's acceleration less
    gravity, all in its own axes."""
    real = functools.partial(jnp.asarray, dtype=q.dtype)
    base, positions = split(tree, q)
    axes, origins = joint_transforms(tree, positions)
    revolute, z, count = real(tree.revolute), real([0, 0, 1]), len(tree.joints)
    base_v, base_a = (v[:6], a[:6]) if tree.floating else (real(np.zeros(6)),) * 2

    def accelerate(parent: Any, E: Any, r: Any, turns: Any, speed: Any, push: Any) -> Any:
        spin, spin_up, linear = parent
        linear = (linear + jnp.cross(spin_up, r) + jnp.cross(spin, jnp.cross(spin, r))) @ E
        spin, spin_up = spin @ E, spin_up @ E
        swept = jnp.cross(spin, z * speed)
        return (
            spin + turns * speed * z,
            spin_up + turns * (swept + push * z),
            linear + (1 - turns) * (2 * swept + push * z),
        )

    start = base_v[3:], base_a[3:], (base_a[:3] - real(tree.gravity)) @ base.rotation
    motions = v[len(v) - count :], a[len(a) - count :]
    spin, spin_up, linear = outwards(tree, start, accelerate, axes, origins, revolute, *motions)
    return spin, spin_up, linear


def _newton_euler(tree: Tree, q: jax.Array, v: jax.Array, a: jax.Array, loads: Any) -> jax.Array:
    real = functools.partial(jnp.asarray, dtype=q.dtype)
    base, positions = split(tree, q)
    (axes, origins), revolute = joint_transforms(tree, positions), real(tree.revolute)
    spin, spin_up, linear = body_motions(tree, q, v, a)
    mass, moment, inertia = real(tree.mass), real(tree.moment), real(tree.inertia)
    force = mass[:, None] * linear + jnp.cross(spin_up, moment)
    force += jnp.cross(spin, jnp.cross(spin, moment))
    torque = jnp.einsum("bij,bj->bi", inertia, spin_up) + jnp.cross(moment, linear)
    torque += jnp.cross(spin, jnp.einsum("bij,bj->bi", inertia, spin))

    if loads is not None:
        force, torque = force - loads[:, :3], torque - loads[:, 3:]

    def transmit(wrench: Any, E: Any, r: Any, turns: Any) -> Any:
        force, torque = wrench
        along = turns * torque[2] + (1 - turns) * force[2]
        return (E @ force, E @ torque + jnp.cross(r, E @ force)), along

    (force, torque), efforts = _inwards(tree, (force, torque), transmit, axes, origins, revolute)
    return jnp.concatenate([base.rotation @ force, torque, efforts]) if tree.floating else efforts


@functools.partial(jax.jit, static_argnums=(0, 1))
def inverse_dynamics(
    tree: Tree, width: float, q: Any, v: Any, a: Any, loads: Any = None
) -> jax.Array:
    """The generalised force that gives this acceleration, against the joints' own forces.

    `loads` has a row for each body: the force and torque on it, in its own frame.
    """
    count = len(tree.joints)
    position, speed, push = (vector[len(vector) - count :] for vector in (q, v, a))
    armature, damping, friction, stiffness, rest = (
        jnp.asarray(tree.each(name), q.dtype)
        for name in ("armature", "damping", "friction", "stiffness", "rest")
    )
    own = armature * push + damping * speed + friction * jnp.tanh(speed / width)
    own += stiffness * (position - rest)
    return _newton_euler(tree, q, v, a, loads) + jnp.pad(own, (len(v) - count, 0))


def _skew(v: jax.Array) -> jax.Array:
    return jnp.cross(jnp.eye(3, dtype=v.dtype), v)


def _symmetric(matrix: jax.Array) -> jax.Array:
    """From the lower triangle, so that the upper is never computed."""
    return jnp.tril(matrix) + jnp.tril(matrix, -1).T


@functools.partial(jax.jit, static_argnums=0)
def mass_matrix(tree: Tree, q: jax.Array) -> jax.Array:
    real = functools.partial(jnp.asarray, dtype=q.dtype)
    base, positions = split(tree, q)
    z, count = real([0, 0, 1]), len(tree.joints)

    def absorb(composite: Any, E: Any, r: Any, turns: Any, which: Any) -> Any:
        # Row j of `force` and `torque` is what accelerating joint j takes, seen from this body.
        mass, moment, inertia, force, torque = composite
        force += jnp.outer(which, turns * jnp.cross(z, moment) + (1 - turns) * mass * z)
        torque += jnp.outer(which, turns * inertia[2] + (1 - turns) * jnp.cross(moment, z))
        column = turns * torque[:, 2] + (1 - turns) * force[:, 2]

        force, moment = force @ E.T, E @ moment
        moved = moment + mass * r
        inertia = E @ inertia @ E.T - _skew(r) @ _skew(moment) - _skew(moved) @ _skew(r)
        torque = torque @ E.T + jnp.cross(r, force)
        return (mass, moved, _symmetric(inertia), force, torque), column

    nothing = real(np.zeros((count + 1, count, 3)))
    own = real(tree.mass), real(tree.moment), real(tree.inertia), nothing, nothing
    per_joint = *joint_transforms(tree, positions), real(tree.revolute), real(np.eye(count))
    (mass, moment, inertia, force, torque), columns = _inwards(tree, own, absorb, *per_joint)
    joints = columns.T + real(np.diag(tree.each("armature")))
    if not tree.floating:
        return _symmetric(joints)
    blank = real(np.zeros((3, count)))
    return _symmetric(
        jnp.block(
            [
                [mass * real(np.eye(3)), 0 * inertia, blank],
                [_skew(moment) @ base.rotation.T, inertia, blank],
                [force @ base.rotation.T, torque, joints],
            ]
        )
    )


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def forward_dynamics(tree: Tree, width: float, q: Any, v: Any, force: Any) -> jax.Array:
    return _accelerate(tree, width, q, v, force)[0]


def _accelerate(tree: Tree, width: float, q: Any, v: Any, force: Any) -> tuple[jax.Array, Any]:
    factor = cho_factor(mass_matrix(tree, q), lower=True)
    return cho_solve(factor, force - inverse_dynamics(tree, width, q, v, 0 * v)), factor


@forward_dynamics.defjvp
def _through_inverse_dynamics(tree: Tree, width: float, primals: Any, tangents: Any) -> Any:
    """Far cheaper than differentiating the mass matrix and its factor."""
    (q, v, force), (dq, dv, dforce) = primals, tangents
    a, factor = _accelerate(tree, width, q, v, force)
    _, change = jax.jvp(lambda q, v: inverse_dynamics(tree, width, q, v, a), (q, v), (dq, dv))
    return a, cho_solve(factor, dforce - change)
