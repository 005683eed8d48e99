"""MJCF through MuJoCo: its actuators as effort limits, and a list of what is left out."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from jaxility._errors import JaxilityError
from jaxility.robot._links import OPEN, Joint, Mechanism, Omission
from jaxility.robot._mujoco import joint_name, links_of, listening, mujoco

# Fields of the compiled model, where its version has them, that are zero unless the file uses them.
_UNMODELLED = {
    "body_gravcomp": "gravity compensation",
    "dof_dampingpoly": "nonlinear damping",
    "jnt_stiffnesspoly": "nonlinear stiffness",
    "jnt_springyield": "a yielding spring",
    "actuator_armature": "an actuator's own armature",
    "actuator_damping": "an actuator's own damping",
    "actuator_delay": "actuator delay",
    "nflex": "a flex",
    "nplugin": "a plugin",
}


def read_mjcf(root: Element, path: Path) -> tuple[Mechanism, Any]:
    """The mechanism, and MuJoCo's specification of it. Includes are already in `root`."""
    with listening(path) as heard:
        spec = mujoco.MjSpec.from_string(ElementTree.tostring(root, "unicode"))
        spec.modelfiledir = str(path.absolute().parent)
        spec.compiler.fusestatic = False
        _drop_appearance(spec, path)
        model = spec.compile()

    efforts, omissions = _efforts(model)

    def driven(joint: Joint) -> Joint:
        if not efforts:  # a file with no actuators is driven at every joint, like a URDF
            return joint
        if joint.name not in efforts or joint.effort is None:
            return replace(joint, effort=None)
        return replace(joint, effort=tuple(np.clip(efforts[joint.name], *joint.effort)))

    links = [replace(link, joints=tuple(map(driven, link.joints))) for link in links_of(model)]
    omissions += [*_omissions(model), *map(Omission, dict.fromkeys(heard))]
    weightless = model.opt.disableflags & int(mujoco.mjtDisableBit.mjDSBL_GRAVITY)
    gravity = np.zeros(3) if weightless else model.opt.gravity.copy()
    return Mechanism(root.get("model") or path.stem, tuple(links), gravity, tuple(omissions)), spec


def _drop_appearance(spec: Any, path: Path) -> None:
    """Keep only the meshes that some body's inertia is computed from."""
    needed = set()
    mode, (first, last) = spec.compiler.inertiafromgeom, spec.compiler.inertiagrouprange
    for geom in spec.geoms:
        geom.material, body = "", geom.parent
        weighed = mode == 1 or (mode == 2 and not body.explicitinertial)
        heavy = geom.density != 0 if math.isnan(geom.mass) else geom.mass != 0
        if (
            geom.meshname
            and weighed
            and heavy
            and first <= geom.group <= last
            and body.name != "world"
        ):
            needed.add(geom.meshname)
            if not _mesh_exists(spec, geom.meshname, path):
                raise JaxilityError(
                    f"{path}: body {body.name!r} takes its inertia from mesh {geom.meshname!r}, "
                    "which is missing. Supply the mesh, or give the body an <inertial>."
                )
        elif geom.meshname or geom.hfieldname:
            geom.type, geom.size, geom.mass = mujoco.mjtGeom.mjGEOM_SPHERE, [1e-3, 0, 0], 0
            geom.meshname = geom.hfieldname = ""
    for element in (*spec.sites, *spec.tendons, *spec.meshes):
        element.material = ""
    for light in spec.lights:
        light.texture = ""
    unused = [mesh for mesh in spec.meshes if _mesh_name(mesh) not in needed]
    for asset in (*unused, *spec.hfields, *spec.skins, *spec.materials, *spec.textures):
        spec.delete(asset)


def _mesh_name(mesh: Any) -> str:
    return str(mesh.name or Path(mesh.file).stem)


def _mesh_exists(spec: Any, name: str, path: Path) -> bool:
    mesh = next((mesh for mesh in spec.meshes if _mesh_name(mesh) == name), None)
    file = mesh and mesh.file and (Path(mesh.file).name if spec.strippath else mesh.file)
    return not file or (path.parent / spec.meshdir / file).is_file()


def _efforts(model: Any) -> tuple[dict[str, Any], list[Omission]]:
    """The range of effort that the actuators can put on each joint."""
    efforts: dict[str, Any] = {}
    servos, omissions = [], []
    for i in range(model.nu if not hasattr(model, "nactuator") else model.nactuator):
        name, joint = model.actuator(i).name or f"actuator {i}", model.actuator_trnid[i, 0]
        if model.actuator_trntype[i] > 1 or model.jnt_type[joint] < 2:
            text = f"{name!r} does not act on one hinge or slide, and is not modelled"
            omissions.append(Omission(text))
            continue
        control, output = (
            getattr(model, table)[i] if hasattr(model, table) else i
            for table in ("actuator_ctrladr", "actuator_outadr")
        )
        force = np.array(OPEN)
        if model.actuator_dyntype[i] or model.actuator_gaintype[i] or model.actuator_biastype[i]:
            servos.append(joint_name(model, joint))
        elif model.actuator_ctrllimited[control]:
            force = np.sort(model.actuator_gainprm[i, 0] * model.actuator_ctrlrange[control])
        if model.actuator_forcelimited[i]:
            force = np.clip(force, *model.actuator_forcerange[i])
        if gear := model.actuator_gear[output, 0]:
            driven = joint_name(model, joint)
            efforts[driven] = efforts.get(driven, 0) + np.sort(gear * force)
    if servos:
        text = f"the servos of {', '.join(servos)} are not modelled: the inputs are efforts"
        omissions.append(Omission(text, tuple(servos)))
    return efforts, omissions


def _omissions(model: Any) -> Iterator[Omission]:
    for i in np.flatnonzero(model.eq_active0).tolist():
        name, kind = model.equality(i).name or f"number {i}", mujoco.mjtEq(model.eq_type[i])
        ends = [end for end in (model.eq_obj1id[i], model.eq_obj2id[i]) if end >= 0]
        if kind == mujoco.mjtEq.mjEQ_JOINT:
            joints = tuple(joint_name(model, end) for end in ends)
            text = (
                f"the equality that makes a mimic joint of {' and '.join(joints)} is not modelled"
            )
            yield Omission(f"{text}; lock them to leave them out", joints)
        elif kind in (mujoco.mjtEq.mjEQ_CONNECT, mujoco.mjtEq.mjEQ_WELD):
            if model.eq_objtype[i] == mujoco.mjtObj.mjOBJ_SITE:
                ends = [model.site_bodyid[end] for end in ends]
            first, second = (_joints_above(model, body) for body in ends)
            joints = tuple(sorted(first ^ second))
            text = f"equality {name!r} makes a closed loop, which is not modelled"
            yield Omission(f"{text}; lock {', '.join(joints)}", joints, fatal=bool(joints))
        else:
            yield Omission(f"equality {name!r} is not modelled")
    for i in range(model.ntendon):
        yield Omission(f"tendon {model.tendon(i).name or i!r} is not modelled")
    if model.opt.density or model.opt.viscosity:
        yield Omission("fluid forces are not modelled")
    for joint in np.flatnonzero(model.jnt_type == 0).tolist():
        dofs = slice(model.jnt_dofadr[joint], model.jnt_dofadr[joint] + 6)
        if any(
            values[dofs].any()
            for values in (model.dof_armature, model.dof_damping, model.dof_frictionloss)
        ):
            name = joint_name(model, joint)
            yield Omission(
                f"the armature, damping and friction of free joint {name!r} are not modelled",
                (name,),
            )
    for field, text in _UNMODELLED.items():
        if np.any(getattr(model, field, 0)):
            yield Omission(f"{text} is not modelled")


def _joints_above(model: Any, body: int) -> set[str]:
    joints = set()
    while body:
        joints |= {joint_name(model, j) for j in np.flatnonzero(model.jnt_bodyid == body).tolist()}
        body = model.body_parentid[body]
    return joints
