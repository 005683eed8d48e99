"""From MuJoCo's model to links and back."""

import contextlib
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from jaxility._base import Array, JaxilityError
from jaxility.robot.rigid import OPEN, Joint, Link, quaternion_of, transform

try:
    import mujoco as mujoco
except ImportError as error:
    raise JaxilityError(
        "reading URDF and MJCF needs MuJoCo (the `robots` extra): pip install mujoco"
    ) from error

KINDS: dict[int, Any] = {0: "free", 1: "ball", 2: "prismatic", 3: "revolute"}


@contextlib.contextmanager
def listening(what: object) -> Iterator[list[str]]:
    """Collect MuJoCo's warnings, which it would print and log to a file, and word its errors."""
    heard: list[str] = []
    before = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(heard.append)
    try:
        with warnings.catch_warnings(record=True, action="always") as raised:
            yield heard
        heard += (str(warning.message) for warning in raised if warning.category is UserWarning)
    except (ValueError, mujoco.FatalError) as error:
        raise JaxilityError(f"MuJoCo cannot read {what}: {' '.join(str(error).split())}") from error
    finally:
        mujoco.set_mju_user_warning(before)


def rotation(quaternion: Array) -> Array:
    matrix: Array = Rotation.from_quat(quaternion, scalar_first=True).as_matrix()
    return matrix


def joint_name(model: Any, index: int) -> str:
    return model.joint(index).name or f"joint {index}"


def links_of(model: Any) -> list[Link]:
    """Bodies in MuJoCo's order, which is depth first, and then sites as links with no mass."""
    links = []
    for body in map(model.body, range(1, model.nbody)):
        axes, first = rotation(body.iquat), body.jntadr[0]
        links.append(
            Link(
                name=body.name,
                parent=int(body.parentid[0]) - 1 if body.parentid[0] else None,
                placement=transform(rotation(body.quat), body.pos),
                joints=tuple(_joint(model, first + i) for i in range(body.jntnum[0])),
                mass=float(body.mass[0]),
                centre=body.ipos.copy(),
                inertia=axes * body.inertia @ axes.T,
            )
        )
    for site in map(model.site, range(model.nsite)):
        parent = int(site.bodyid[0]) - 1 if site.bodyid[0] else None
        placement = transform(rotation(site.quat), site.pos)
        links.append(Link(name=site.name, parent=parent, placement=placement))
    return links


def _joint(model: Any, index: int) -> Joint:
    dof, position = model.jnt_dofadr[index], model.jnt_qposadr[index]
    return Joint(
        name=joint_name(model, index),
        kind=KINDS[model.jnt_type[index]],
        axis=model.jnt_axis[index].copy(),
        anchor=model.jnt_pos[index].copy(),
        zero=model.qpos0[position],
        limits=tuple(model.jnt_range[index]) if model.jnt_limited[index] else OPEN,
        effort=tuple(model.jnt_actfrcrange[index]) if model.jnt_actfrclimited[index] else OPEN,
        armature=model.dof_armature[dof],
        damping=model.dof_damping[dof],
        friction=model.dof_frictionloss[dof],
        stiffness=model.jnt_stiffness[index],
        rest=model.qpos_spring[position],
    )


def spec_of(links: Sequence[Link], floating: int | None) -> Any:
    """With the link at `floating` free. The inertias are stand-ins, for `Scene` to replace."""
    spec, bodies = mujoco.MjSpec(), list[Any]()
    spec.compiler.degree = False
    types = {kind: mujoco.mjtJoint(number) for number, kind in KINDS.items()}
    for index, link in enumerate(links):
        parent = spec.worldbody if link.parent is None or index == floating else bodies[link.parent]
        bodies.append(body := parent.add_body(name=f"link {index}", pos=link.placement[:3, 3]))
        body.quat, body.iquat = quaternion_of(link.placement), quaternion_of(principal(link)[1])
        body.explicitinertial, body.ipos = True, link.centre
        body.mass, body.inertia = max(link.mass, 1e-9), [1, 1, 1]
        if index == floating:
            body.add_freejoint()
        for joint in (joint for joint in link.joints if joint.kind not in ("ball", "free")):
            stopped = joint.stops != OPEN and joint.stops[0] < joint.stops[1]
            body.add_joint(
                name=joint.name,
                type=types[joint.kind],
                axis=joint.axis,
                range=np.clip(joint.stops, -1e9, 1e9) if stopped else (0, 0),
                damping=joint.damping,
                frictionloss=joint.friction,
            )
    return spec


def principal(link: Link) -> tuple[Array, Array]:
    moments, axes = np.linalg.eigh(link.inertia)
    return np.where(np.abs(moments) < 1e-12, 1e-12, moments), axes * np.linalg.det(axes)
