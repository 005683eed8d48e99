"""Quaternions, as (w, x, y, z) under Hamilton's product, in JAX."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


def multiply(p: ArrayLike, q: ArrayLike) -> jax.Array:
    (a, b, c, d), (w, x, y, z) = jnp.asarray(p), jnp.asarray(q)
    return jnp.array(
        [
            a * w - b * x - c * y - d * z,
            a * x + b * w + c * z - d * y,
            a * y + c * w + d * x - b * z,
            a * z + d * w + b * y - c * x,
        ]
    )


def rate(q: jax.Array, body_rates: jax.Array) -> jax.Array:
    return multiply(q, jnp.append(0, body_rates / 2))


def matrix(q: jax.Array) -> jax.Array:
    """A true rotation, even if integration has let the quaternion's length drift."""
    (w, x, y, z), s = q, 2 / (q @ q)
    return jnp.array(
        [
            [1 - s * (y * y + z * z), s * (x * y - w * z), s * (x * z + w * y)],
            [s * (x * y + w * z), 1 - s * (x * x + z * z), s * (y * z - w * x)],
            [s * (x * z - w * y), s * (y * z + w * x), 1 - s * (x * x + y * y)],
        ]
    )


def difference(q: ArrayLike, reference: ArrayLike) -> jax.Array:
    """The shorter turn from `reference` to `q`, in the reference's axes."""
    reference = jnp.asarray(reference)
    turn = multiply(reference * jnp.array([1, -1, -1, -1]) / jnp.linalg.norm(reference), q)
    return jnp.where(turn[0] < 0, -1, 1) * turn


def attitude_error(q: ArrayLike, reference: ArrayLike) -> jax.Array:
    """The turn from `reference` to `q` as 2 sin(angle / 2) times its axis, in the reference's axes.

    Quaternions are (w, x, y, z). For small turns this is the rotation vector. It is the same for
    `q` and `-q`, and grows all the way to half a turn.
    """
    return 2 * difference(q, reference)[1:]


def turned(q: jax.Array, turn: jax.Array) -> jax.Array:
    """By a small rotation vector in its own axes, to fourth order, and of unit length."""
    moved = multiply(q, jnp.append(1, turn / 2 * (1 + turn @ turn / 12)))
    return moved * (1 / jnp.sqrt(moved @ moved))
