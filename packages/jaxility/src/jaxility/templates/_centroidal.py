from typing import Annotated, Any

import jax.numpy as jnp
import numpy as np

from jaxility._base import Array, JaxilityError, checks
from jaxility._problem import Problem
from jaxility.robot import GRAVITY, CentroidalRobot, Robot, on_ground
from jaxility.templates._options import whole_number
from jaxility.templates._terms import Constraint
from jaxility.templates._tracking import tracking
from jaxility.templates._walk import (
    WalkOptions,
    at_origin,
    horizon,
    usable_friction,
    walker,
    walking,
)

_BANDWIDTHS, _DAMPING = (1, 1, 2.5, 3, 3, 3), (4, 4, 1, 0.5, 0.5, 1)
"""Along and then about each axis. The first are multiples of a pendulum's of the robot's size."""


class CentroidalOptions(WalkOptions, frozen=True):
    friction: Any = 0.6
    force_min: Any = 0
    force_max: Any = None
    cone_sides: Annotated[int, whole_number("cone_sides", 3, 32)] = 4


def centroidal_mpc(robot: Robot, /, **options: Any) -> Problem:
    """Follow references with ground forces that stay inside friction cones and force limits.

    `R` weighs how far the forces are from an even share of the weight.
    """
    given = CentroidalOptions.read(robot, "CentroidalMPC", options)
    if not isinstance(robot, CentroidalRobot):
        raise JaxilityError(
            f"CentroidalMPC needs a CentroidalRobot, and {robot.name} is not one. A robot "
            "with a floating base gives one: robot.centroidal(feet), or `feet` under [robot]."
        )
    # The scale of the forces, which a weightless robot needs too.
    gravity, places = float(np.linalg.norm(robot.gravity) or GRAVITY), (robot.params or {})["feet"]
    weight = float((robot.params or {})["mass"]) * gravity
    friction = checks.positive("friction", given.friction)
    most = checks.positive("force_max", given.over(force_max=2 * weight).force_max)
    least = float(checks.vector("force_min", given.force_min, 1)[0])
    if not 0 <= least < most:
        raise JaxilityError(f"force_min must be from 0 to below force_max, {most:g}; got {least:g}")
    sides = given.cone_sides
    angles = 2 * np.pi * np.arange(sides) / sides
    normals = np.column_stack([np.cos(angles), np.sin(angles)]).round(15)

    # A foot in the air has no effect, so its cost takes its force to zero. Its constraints are
    # switched off, since pinning the force at the cone's tip would leave the QP no interior.
    def while_standing(params: Any, rows: Any) -> Any:
        return jnp.where(on_ground(params)[:, None], rows, -weight)

    def cones(x: Any, u: Any, params: Any) -> Any:
        forces = u.reshape(-1, 3)
        slope = usable_friction(params) * np.cos(np.pi / sides)  # inside the cone
        return while_standing(params, forces[:, :2] @ normals.T - slope * forces[:, 2:])

    # The limits are parameters rather than bounds, which a foot in the air would have to meet too.
    def limits(x: Any, u: Any, params: Any) -> Any:
        short = jnp.maximum(params["force_min"], 0) - u[2::3]
        return while_standing(params, jnp.column_stack([short, u[2::3] - params["force_max"]]))

    def even_share(x: Any, params: Any) -> Any:
        standing = on_ground(params)
        share = standing * params["mass"] / jnp.maximum(standing.sum(), 1)
        return (share[:, None] * -robot.gravity).ravel()

    own = {
        "friction_cones": Constraint(cones, upper=0),
        "force_limits": Constraint(limits, upper=0),
    }
    parameters = {"friction": friction, "force_min": least, "force_max": most} | given.commands()
    given = given.over(Q=_state_weights(robot, gravity), R=1 / weight**2)
    given = given.after(constraints=own, params=checks.named_arrays(parameters))
    walk = None
    if given.gait is not None:
        pose, move = at_origin(robot.neutral)
        height = float(pose[2] - places[:, 2].mean())
        walk = walker(given, pose, move(places), robot.dt, height, gravity)
        given = given.over(x_ref=np.pad(pose, (0, 6)), horizon=horizon(height, gravity, robot.dt))
    given = given.over(horizon=12)
    return walking(tracking(robot, "CentroidalMPC", given, even_share), walk)


def _state_weights(robot: CentroidalRobot, gravity: float) -> Array:
    """Each axis is a double integrator, and these give it a bandwidth that suits the robot's size.

    A trunk on legs turns far more easily than the frozen whole, so stiffer ones would shake it.
    """
    params = robot.params or {}
    levers = (params["feet"] - robot.neutral[:3]) ** 2
    size = np.sqrt(levers.sum(axis=1).mean()) or 1
    bandwidth = np.minimum(np.array(_BANDWIDTHS) * np.sqrt(gravity / size), 0.3 / robot.dt)
    gyration = np.minimum(np.diag(robot.inertia) / params["mass"], size**2 / 4)
    lever = np.maximum(levers.sum(axis=1).mean() - levers.mean(axis=0), size**2 / 10)
    effort = np.append(np.ones(3), gyration**2 / lever) / (gravity**2 * len(levers))
    pose, speeds = effort * bandwidth**4, effort * bandwidth**2 * _DAMPING
    return np.hstack([pose[:3], 4 * pose[3:].min(), 4 * pose[3:], speeds])
