"""How a legged robot stands: a pose for it, and whether its motors can hold one."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxpr_core as jc
from jaxility._base import Array, JaxilityError, checks
from jaxility.lowering import jit_quickly
from jaxility.robot import rigid
from jaxility.robot._articulated import ArticulatedSystem
from jaxility.robot._feet import Foot, cone
from jaxility.robot.rigid import Pose

_STRETCH = {3: 0.74, 6: 0.94}
"""A leg's height as a share of its full length, on a point and on a sole."""


class Support(NamedTuple):
    """What holds a stance still."""

    unloaded: Array
    """The inputs, with no foot on the ground."""
    relief: Array
    """For each foot, how its wrench changes them."""
    shares: Array
    """Each foot's part of the weight."""


def foot_poses(robot: ArticulatedSystem, feet: tuple[Foot, ...], q: Any) -> Pose:
    """With a row for each foot."""
    poses = rigid.body_poses(robot._tree, q)
    each = (rigid.frame_pose(poses, foot.frame) for foot in feet)
    return Pose(*map(jnp.stack, zip(*each, strict=True)))


def read_stance(robot: ArticulatedSystem, feet: tuple[Foot, ...], given: object) -> Array:
    """A whole configuration, the joints' positions alone, or `None` for a natural one."""
    if given is None:
        return natural_stance(robot, feet)
    q, count = checks.array("stance", given).copy(), len(robot.joint_names)
    if q.shape not in ((robot.nq,), (count,)):
        raise JaxilityError(
            f"stance must have {robot.nq} entries, or {count} for the joints alone; got shape "
            f"{q.shape}"
        )
    if len(q) == count:
        q = _on_floor(robot, feet, np.append(robot.neutral[:7], q))
    checks.attitudes("stance", q, [3])
    q[3:7] /= np.linalg.norm(q[3:7])
    for i in np.flatnonzero((q < robot.x_min[: robot.nq]) | (q > robot.x_max[: robot.nq])):
        raise JaxilityError(
            f"the stance has {robot.state_names[i]} at {q[i]:g}, past its limits of "
            f"{robot.x_min[i]:g} to {robot.x_max[i]:g}"
        )
    return q


def natural_stance(robot: ArticulatedSystem, feet: tuple[Foot, ...]) -> Array:
    """Each leg is bent from where it hangs straight, with the weight over the middle of the feet.
    Where the limits leave the choice, a knee points back over a point and forward over a sole."""
    from scipy.optimize import least_squares  # slow to import

    legs = [_leg(robot, foot) for foot in feet]
    bent, soles = np.unique(np.concatenate(legs)), np.array([bool(foot.reach) for foot in feet])
    low, high = robot._tree.each("limits")[bent].T
    box = np.array([low, high]) + np.outer([1, -1], np.minimum(high - low, 1) / 20)

    def outline(angles: Any) -> Any:
        """Rows for the feet's places from under the centre of mass, for the hips, for the legs'
        middles, and for how far each foot is from level and from facing ahead."""
        q = jnp.asarray(robot.neutral).at[7 + bent].set(angles)
        (places, axes, _), bodies = foot_poses(robot, feet, q), rigid.body_poses(robot._tree, q)
        joints = [bodies.position[np.add(leg, 1)] for leg in legs]
        hips, knees = jnp.stack([j[-1] for j in joints]), jnp.stack([j.mean(0) for j in joints])
        points = jnp.stack([places, hips, knees]) - robot.centre_of_mass(q).at[2].set(0)
        return jnp.vstack([points, axes[None, :, [0, 1, 1], [2, 2, 0]]])

    measure = jit_quickly(lambda angles: (outline(angles), jax.jacfwd(outline)(angles)))

    def fit(first: Array, rest: Array, lean: float) -> Any:
        weights = np.zeros((4, len(feet), 3))
        weights[0], weights[2, :, 0], weights[3, soles] = 1 / depth.mean(), lean / depth.mean(), 1

        def errors(angles: Array) -> Array:
            return np.append(weights * (measure(angles)[0] - goal), 1e-3 * (angles - rest))

        def slopes(angles: Array) -> Array:
            rows = (weights[..., None] * measure(angles)[1]).reshape(-1, len(bent))
            return np.vstack([rows, 1e-3 * np.eye(len(bent))])

        return least_squares(errors, first, slopes, box)

    with jc.x64(True):
        places, hips, *_ = goal = np.array(measure(np.zeros(len(bent)))[0])
        depth = hips[:, 2] - places[:, 2]
        if hangs := (depth > np.linalg.norm(hips - places, axis=1) / 2).all():
            goal[0, :, :2] -= places[:, :2].mean(axis=0)
            goal[0, :, 2] = np.mean(hips[:, 2] - depth * [_STRETCH[foot.size] for foot in feet])
            goal[2, :, 0], goal[3] = hips[:, 0] + np.where(soles, depth, -depth), 0
            middle = np.where(high - low < 5, box.clip(-5, 5).mean(axis=0), 0).clip(*box)
            leaning = fit(middle, 0 * middle, lean=0.1).x
            found = fit(leaning, leaning, lean=0)
    if not hangs or np.abs(found.fun[2 : 3 * len(feet) : 3]).max() > 0.01:
        raise JaxilityError(
            f"no natural stance was found for {robot.name}: its legs do not hang straight down "
            "with the joints at zero, or cannot bend from there. Give `stance`."
        )
    q = robot.neutral.copy()
    q[7 + bent] = found.x
    return _on_floor(robot, feet, q)


def _leg(robot: ArticulatedSystem, foot: Foot) -> list[int]:
    """Its joints, from the foot to the base."""
    joints, body = [], foot.frame.body
    while body:
        joints.append(body - 1)
        body = int(robot._tree.parent[body - 1])
    if not joints:
        raise JaxilityError(f"the foot {foot.name!r} is on the base itself, with no leg to move it")
    return joints


def _on_floor(robot: ArticulatedSystem, feet: tuple[Foot, ...], q: Array) -> Array:
    places = robot._exactly(lambda q: foot_poses(robot, feet, q).position, q)
    shapes = (robot.lowest_point(q, foot.name) for foot in feet)
    lowest = min(own[2] if low is None else low[2] for own, low in zip(places, shapes, strict=True))
    return np.asarray(q - lowest * np.eye(len(q))[2])


def support(
    robot: ArticulatedSystem,
    feet: tuple[Foot, ...],
    q: Array,
    friction: float,
    limits: tuple[Array, Array],
) -> Support:
    """Raises unless the ground and inputs within these limits can hold the stance."""
    from scipy.optimize import linprog

    def statics(q: Any) -> Any:
        rows = [robot.inverse_dynamics(q, jnp.zeros(robot.nv), jnp.zeros(robot.nv))]
        for foot, axes in zip(feet, foot_poses(robot, feet, q).rotation, strict=True):
            linear, angular = jnp.split(rigid.frame_jacobian(robot._tree, q, foot.frame), 2)
            rows += [axes.T @ linear, axes.T @ angular] if foot.reach else [linear]
        return jnp.vstack(rows)

    needed, *lifts = robot._exactly(statics, q)
    J, driven = np.transpose(lifts), robot._driven
    free = np.setdiff1d(range(robot.nv), driven)
    owner = np.repeat(np.eye(len(feet)), [foot.size for foot in feet], axis=1).astype(bool)
    normal = owner.argmax(axis=1) + 2
    for foot, row in zip(feet, normal, strict=True):
        if J[2, row] < np.cos(0.2):
            raise JaxilityError(
                f"the sole on {foot.name!r} does not lie flat in the stance: its frame's z is "
                f"{np.degrees(np.arccos(J[2, row].clip(-1, 1))):.0f}° from the vertical"
            )

    # The least share of its limit that some motor must give.
    pairs = zip(feet, owner, strict=True)
    cones = np.vstack([cone(foot, friction, np) @ np.eye(len(own))[own] for foot, own in pairs])
    most = np.append(limits[1], -limits[0])
    signed, bounded = np.vstack([np.eye(robot.nv)[driven], -np.eye(robot.nv)[driven]]), most < 1e9
    rows = np.block([[cones, 0 * cones[:, :1]], [-signed[bounded] @ J, -most[bounded, None]]])
    least = linprog(
        np.eye(len(lifts) + 1)[-1],
        rows,
        np.append(0 * cones[:, 0], -signed[bounded] @ needed),
        np.pad(J[free], ((0, 0), (0, 1))),
        needed[free],
        [(None, None)] * len(lifts) + [(0, None)],
    )
    if not least.success:
        raise JaxilityError(
            f"{robot.name} cannot stand in this stance with any torques: its centre of mass is not "
            "over its feet, or a joint that bears its weight has no motor"
        )
    if least.x[-1] > 1:
        worst = np.flatnonzero(bounded)[least.ineqlin.marginals[len(cones) :].argmin()] % robot.nu
        raise JaxilityError(
            f"{robot.name} cannot hold this stance within its torque limits: at best, "
            f"{robot.input_names[worst]} is {least.x[-1]:.2f} times its limit. Give a stance with "
            "straighter legs."
        )
    # The least wrenches, with a sole's torques counted as forces at its edges.
    arms = np.hstack(
        [[1, 1, 1, *f.reach[::-1], min(f.reach)] if f.reach else [1] * 3 for f in feet]
    )
    wrenches = arms * np.linalg.lstsq(J[free] * arms, needed[free])[0]
    shares = wrenches[normal] / wrenches[normal].sum()
    return Support(needed[driven], -(owner * wrenches) @ J[driven].T, shares)
