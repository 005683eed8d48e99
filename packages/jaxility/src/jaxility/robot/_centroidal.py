from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxility._base import Array, JaxilityError, checks
from jaxility.robot._system import BASE_POSE, BASE_VELOCITY, ControlSystem
from jaxility.robot.rigid import quaternions

GRAVITY = 9.81


class CentroidalSystem(ControlSystem):
    """The dynamics of a `CentroidalRobot`."""

    neutral: Array
    """The pose in which it stands."""
    gravity: Array
    inertia: Array

    def __init__(
        self,
        name: str,
        *,
        mass: float,
        inertia: ArrayLike,
        feet: ArrayLike,
        position: ArrayLike,
        attitude: ArrayLike = (1, 0, 0, 0),
        gravity: ArrayLike = (0, 0, -GRAVITY),
        dt: float,
    ) -> None:
        tensor = checks.weight("inertia", inertia, 3, definite=True)
        places = np.atleast_2d(checks.array("feet", feet))
        if places.shape[1:] != (3,):
            raise JaxilityError(f"feet must have shape (n, 3); got shape {places.shape}")
        pose = checks.vector("position", position, 3), checks.vector("attitude", attitude, 4)
        fall = checks.vector("gravity", gravity, 3)

        def dynamics(x: jax.Array, u: jax.Array, params: dict[str, Any]) -> jax.Array:
            centre, q, velocity, spin = x[:3], x[3:7], x[7:10], x[10:]
            forces = u.reshape(-1, 3) * on_ground(params)[:, None]
            torque = jnp.cross(params["feet"] - centre, forces).sum(0) @ quaternions.matrix(q)
            possible = (params["mass"] > 0) & (params["contact"] >= 0).all()
            linear = forces.sum(0) / jnp.where(possible, params["mass"], jnp.nan) + fall
            angular = np.linalg.inv(tensor) @ (torque - jnp.cross(spin, tensor @ spin))
            return jnp.concatenate([velocity, quaternions.rate(q, spin), linear, angular])

        count = len(places)
        super().__init__(
            name,
            dynamics,
            nx=13,
            nu=3 * count,
            dt=dt,
            params={
                "feet": places,
                "contact": np.ones(count),
                "mass": checks.positive("mass", mass),
            },
            quaternions=[3],
            state_names=BASE_POSE + BASE_VELOCITY,
            input_names=[f"foot {foot} f{axis}" for foot in range(count) for axis in "xyz"],
        )
        vars(self).update(neutral=np.concatenate(pose), gravity=fall, inertia=tensor)


def on_ground(params: Mapping[str, Any]) -> jax.Array:
    """1 or 0 for each foot. The ground takes all of a force or none, so a fraction is rounded."""
    return jnp.where(params["contact"] >= 0.5, 1.0, 0.0)
