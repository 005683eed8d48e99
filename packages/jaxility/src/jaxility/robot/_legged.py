"""A robot from a file, with its feet on the ground or in the air as a parameter says."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxility._base import Array
from jaxility.lowering import Lowered, lower
from jaxility.robot._centroidal import on_ground
from jaxility.robot._contact import Contact
from jaxility.robot._feet import Foot
from jaxility.robot._robot import ArticulatedRobot, Robot
from jaxility.robot.rigid import quaternions

_KEPT = "nx", "nu", "dt", "u_min", "u_max", "x_min", "x_max", "state_names", "input_names"


class LeggedRobot(Robot):
    """Its acceleration is constant over a sample, and its attitude moves on the unit sphere."""

    neutral: Array
    _outputs = "forces"
    _contact: Contact
    _driven: Any

    def __init__(self, robot: ArticulatedRobot, feet: tuple[Foot, ...], stance: Array) -> None:
        super().__init__(
            robot.name,
            lambda x, u, params: self._advance(x, u, params["contact"])[: self.nx],
            discrete=True,
            soft_limits=True,
            quaternions=[3],
            params={"contact": np.ones(len(feet))},
            **{name: getattr(robot, name) for name in _KEPT},
        )
        contact = Contact(robot._tree, _friction_width(robot, stance), feet, robot.dt)
        vars(self).update(neutral=stance, _contact=contact, _driven=robot._driven)

    @functools.cached_property
    def _with_outputs(self) -> Lowered:
        count = len((self.params or {})["contact"])
        examples = map(np.zeros, (self.nx, self.nu, count))
        return lower(lambda x, u, p: self._advance(x, u, p[:count]), *examples, differentiate=2)

    def _advance(self, x: Any, u: Any, contact: Any) -> Any:
        """The next state, and then the feet's wrenches."""
        q, v = jnp.split(x, [len(self.neutral)])
        force = jnp.zeros_like(v).at[self._driven].set(u)
        standing = on_ground({"contact": contact}).astype(x.dtype)
        a, wrenches = self._contact(q, v, force, standing)
        move = self.dt * v + self.dt**2 / 2 * a
        attitude = quaternions.turned(q[3:7], move[3:6])
        return jnp.hstack([q[:3] + move[:3], attitude, q[7:] + move[6:], v + self.dt * a, wrenches])


def _friction_width(robot: ArticulatedRobot, stance: Array) -> float:
    """No narrower than the speed that dry friction takes from a joint in a sample."""
    if not (friction := robot._tree.each("friction")).any():
        return robot._width
    mobility = np.diag(np.linalg.inv(robot._exactly(robot.mass_matrix, stance)))[6:]
    return max(robot._width, float(robot.dt * (friction * mobility).max()))
