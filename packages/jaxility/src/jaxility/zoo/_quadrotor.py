"""A quadrotor in X form.

State: position, attitude quaternion (w, x, y, z), world velocity, body rates. Input: four thrusts.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxility._scenario import Scenario
from jaxility.zoo._preset import PresetRobot

MASS, GRAVITY, ARM, YAW_PER_THRUST = 1.0, 9.81, 0.12, 0.016
INERTIA = np.array([0.01, 0.01, 0.018])
MIXER = np.array([[-1, -1, 1, 1], [-1, 1, 1, -1], [-1, 1, -1, 1]]) * np.array(
    [[ARM], [ARM], [YAW_PER_THRUST]]
)
HOVER = np.eye(13)[3]


def dynamics(x: jax.Array, u: jax.Array) -> jax.Array:
    (qw, qx, qy, qz), velocity, rate = x[3:7], x[7:10], x[10:]
    turning = jnp.array([[-qx, -qy, -qz], [qw, -qz, qy], [qz, qw, -qx], [-qy, qx, qw]]) @ (rate / 2)
    up = jnp.array([2 * (qx * qz + qw * qy), 2 * (qy * qz - qw * qx), 1 - 2 * (qx**2 + qy**2)])
    acceleration = up * (u.sum() / MASS) - np.array([0, 0, GRAVITY])
    # Euler's equations, for a diagonal inertia.
    coupling = (np.roll(INERTIA, -1) - np.roll(INERTIA, -2)) / INERTIA
    spin_up = (MIXER / INERTIA[:, None]) @ u + coupling * jnp.roll(rate, -1) * jnp.roll(rate, -2)
    return jnp.concatenate([velocity, turning, acceleration, spin_up])


class Quadrotor(PresetRobot):
    def options(self) -> dict[str, Any]:
        Q = np.repeat([100, 10, 10, 1], [3, 4, 3, 3])
        return {"Q": Q, "R": 1, "x_ref": HOVER, "u_ref": [MASS * GRAVITY / 4] * 4}

    def scenario(self, template: str) -> Scenario:
        x_ref = np.tile(HOVER, (200, 1))
        waypoints = np.array([[1, 0, 1], [1, 1.5, 0.5], [-0.5, 0.5, 1.5], [0, 0, 0]])
        x_ref[:, :3] = np.repeat(waypoints, 50, axis=0)
        return Scenario(x0=HOVER, steps=200, x_ref=x_ref)


def quadrotor() -> Quadrotor:
    return Quadrotor("quadrotor", dynamics, nx=13, nu=4, dt=0.05, u_min=0, u_max=5)
