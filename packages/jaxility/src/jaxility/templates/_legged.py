"""WholeBodyMPC: the full dynamics of a legged robot, under a schedule of contacts."""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxility._base import Array, JaxilityError, checks
from jaxility._problem import Problem
from jaxility.robot import (
    GRAVITY,
    ArticulatedRobot,
    Foot,
    LeggedRobot,
    Robot,
    cone,
    foot_poses,
    on_ground,
    read_feet,
    read_stance,
    support,
)
from jaxility.templates._terms import Constraint, ThroughoutCost
from jaxility.templates._tracking import tracking
from jaxility.templates._walk import (
    WalkOptions,
    at_origin,
    horizon,
    usable_friction,
    walker,
    walking,
)

_LEAST_LOAD = 0.02
"""On a standing foot, as a share of the weight, so that it stays down."""
_BUDGET = 15, 500
"""Of SQP and of its QPs. Unchecked, a step in a fall would take thousands of times the usual."""


class LeggedOptions(WalkOptions, frozen=True):
    feet: Any = None
    stance: Any = None
    friction: Any = 0.7


def whole_body_mpc(robot: Robot, /, **options: Any) -> Problem:
    """Joint torques that follow references, with each foot standing or following its target.

    `R` weighs the torque beyond what the standing feet would take to hold the stance.
    """
    given = LeggedOptions.read(robot, "WholeBodyMPC", options)
    feet, friction = read_feet(robot, given.feet), checks.positive("friction", given.friction)
    assert isinstance(robot, ArticulatedRobot)
    stance = read_stance(robot, feet, given.stance)
    stance = stance if given.gait is None else at_origin(stance)[0]

    def feet_at(x: Any) -> Any:
        return foot_poses(robot, feet, x[: robot.nq]).position

    both = robot._exactly(lambda q: jnp.vstack([robot.centre_of_mass(q), feet_at(q)]), stance)
    places, height = both[1:], float(both[0, 2] - both[1:, 2].mean())
    gravity = float(np.linalg.norm(robot._tree.gravity)) or GRAVITY
    weight, soles = (
        float(robot._tree.mass.sum()) * gravity,
        [n for n, f in enumerate(feet) if f.reach],
    )

    if not height > 0:
        raise JaxilityError("in this stance the centre of mass is not above the feet")
    given = given.over(
        horizon=horizon(height, gravity, robot.dt), u_min=robot.u_min, u_max=robot.u_max
    )
    given = given.over(step_budget=_BUDGET)
    stages = len(given.time_steps or ()) or given.horizon
    lower, upper = checks.boxes(("u_min", "u_max"), given.u_min, given.u_max, robot.nu, stages)
    holding = support(robot, feet, stance, friction, (lower[0], upper[0]))

    def cones(x: Any, u: Any, params: Any) -> Any:
        wrenches = jnp.split(params["forces"], np.cumsum([foot.size for foot in feet])[:-1])
        grip, rows = usable_friction(params), []
        for foot, wrench, stands in zip(feet, wrenches, on_ground(params), strict=True):
            own = jnp.append(cone(foot, grip) @ wrench, _LEAST_LOAD * weight - wrench[2])
            rows.append(own - (1 - stands) * weight)  # in the air, its wrench is zero
        return jnp.hstack(rows)

    # Nothing moves a standing foot, so only its height counts, for when it lands.
    def paths(x: Any, u: Any, params: Any) -> Any:
        errors = feet_at(x) - params["feet"]
        return errors.at[:, :2].multiply(1 - on_ground(params)[:, None])

    def tilts(x: Any, u: Any, params: Any) -> Any:
        return foot_poses(robot, feet, x[: robot.nq]).rotation[np.array(soles), 2, :2]

    def share_of_weight(x: Any, params: Any) -> Any:
        standing = on_ground(params)
        scale = 1 / jnp.maximum(standing @ holding.shares, 0.5 / len(feet))
        return holding.unloaded + scale * standing @ holding.relief

    weights = _weights(robot, feet, height, gravity, weight)
    costs = {"feet": ThroughoutCost(paths, np.tile(weights.pop("feet"), len(feet)))}
    tilt = weights.pop("soles")
    costs |= {"soles": ThroughoutCost(tilts, tilt)} if soles else {}
    parameters = {"feet": places, "friction": friction} | given.commands()
    given = given.over(**weights).after(
        costs=costs,
        constraints={"friction_cones": Constraint(cones, upper=0)},
        params=checks.named_arrays(parameters),
    )
    walk = walker(given, stance, places, robot.dt, height, gravity, feet_at)
    problem = tracking(LeggedRobot(robot, feet, stance), "WholeBodyMPC", given, share_of_weight)
    return walking(replace(problem, method=replace(problem.method, shifts=True)), walk)


def _weights(
    robot: ArticulatedRobot, feet: tuple[Foot, ...], height: float, gravity: float, weight: float
) -> dict[str, Any]:
    """In the robot's own units: its height, its weight, and the time that gravity gives them."""
    count, time_squared = len(robot.joint_names), height / gravity
    place: Array = np.array([10, 10, 100]) / height**2
    speed = np.array([30, 30, 30]) / height**2 * time_squared
    spin, rates = np.full(3, 30 * time_squared), np.full(count, 0.5 * time_squared)
    return {
        "Q": np.concatenate([place, np.full(4, 1000), np.full(count, 2), speed, spin, rates]),
        "R": 10 / (weight * height) ** 2,
        "feet": np.array([300, 300, 1000]) / height**2,
        "soles": 300,
    }
