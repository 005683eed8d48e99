"""MJCF through MuJoCo: its actuators as effort limits, and a list of what is left out."""

import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from jaxility._base import JaxilityError
from jaxility.robot.formats._mujoco import joint_name, links_of, listening, mujoco
from jaxility.robot.rigid import OPEN, Joint, Link, Mechanism, Omission

# Fields of the compiled model, where its version has them, that are zero unless the file uses them.
_UNMODELLED = {
    "body_gravcomp": "gravity compensation",
    "dof_dampingpoly": "nonlinear damping",
    "jnt_stiffnesspoly": "nonlinear stiffness",
    "jnt_springyield": "a yielding spring",
    "actuator_armature": "an actuator's own armature",
    "actuator_damping": "an actuator's own damping",
    "actuator_dampingpoly": "an actuator's own nonlinear damping",
    "actuator_delay": "actuator delay",
    "nflex": "a flex",
    "nplugin": "a plugin",
}
# A joint's own forces, and the flags that switch each off.
_SWITCHES = {
    "damping": ("DAMPER", "PASSIVE"),
    "stiffness": ("SPRING", "PASSIVE"),
    "friction": ("FRICTIONLOSS", "CONSTRAINT"),
}


def read_mjcf(root: Element, path: Path) -> tuple[Mechanism, Any]:
    """The mechanism, and MuJoCo's specification of it. Includes are already in `root`."""
    with listening(path) as heard:
        spec = _spec(root, path)
        model = _compile(spec, path, _drop_appearance(spec))

    efforts, omissions = _efforts(model)
    links, bodies = links_of(model), model.nbody - 1
    links = [
        replace(link, joints=tuple(_as_enabled(model, joint, efforts) for joint in link.joints))
        for link in links
    ]
    names = {link.name: index for index, link in enumerate(links[:bodies]) if link.name}
    for index, site in enumerate(links[bodies:], bodies):
        if site.name in names and not _coincides(site, names[site.name]):
            links[index] = replace(site, name=f"{site.name} site")
            text = f"frame {site.name!r} is the body; the site of that name is"
            omissions.append(Omission(f"{text} {links[index].name!r}"))
    omissions += [*_omissions(model), *map(Omission, dict.fromkeys(heard))]
    gravity = np.zeros(3) if _disabled(model, "GRAVITY") else model.opt.gravity.copy()
    name = root.get("model") or path.stem
    return Mechanism(
        name, tuple(links), gravity, tuple(omissions), efforts is not None, _has_ground(model)
    ), spec


def _spec(root: Element, path: Path) -> Any:
    spec = mujoco.MjSpec.from_string(ElementTree.tostring(root, "unicode"))
    spec.modelfiledir = str(path.absolute().parent)
    spec.compiler.fusestatic = False
    return spec


def with_shapes(root: Element, path: Path) -> tuple[Any, list[str]]:
    """The specification with the meshes and terrain that can touch, and those that are missing."""
    missing: dict[str, str] = {}
    with listening(path):
        while True:
            spec = _spec(root, path)
            paired = {name for pair in spec.pairs for name in (pair.geomname1, pair.geomname2)}
            solid = set()
            for geom in spec.geoms:
                if (asset := geom.meshname or geom.hfieldname) in missing:
                    geom.contype = geom.conaffinity = 0
                elif asset and (geom.contype or geom.conaffinity or geom.name in paired):
                    solid.add(asset)
            _drop_appearance(spec, solid)
            try:
                spec.compile()
            except ValueError as error:
                asset = _unopened((*spec.meshes, *spec.hfields), error)
                if asset is None or _asset_name(asset) in missing:
                    raise
                missing[_asset_name(asset)] = f"a geom is {asset.file}, which cannot be found"
            else:
                return spec, list(missing.values())


def _disabled(model: Any, *flags: str) -> bool:
    """Whether the file sets any of these, which not every version of MuJoCo has."""
    bits = (int(getattr(mujoco.mjtDisableBit, f"mjDSBL_{flag}", 0)) for flag in flags)
    return bool(model.opt.disableflags & sum(bits))


def _as_enabled(model: Any, joint: Joint, efforts: dict[str, Any] | None) -> Joint:
    off: dict[str, Any] = {
        field: 0 for field, flags in _SWITCHES.items() if _disabled(model, *flags)
    }
    effort = joint.effort
    if efforts is not None and effort is not None:
        effort = tuple(np.clip(efforts[joint.name], *effort)) if joint.name in efforts else None
    return replace(joint, effort=effort, **off)


def _coincides(site: Link, body: int) -> bool:
    return site.parent == body and np.array_equal(site.placement, np.eye(4))


def _has_ground(model: Any) -> bool:
    fixed = model.body_weldid[model.geom_bodyid] == 0
    solid = (model.geom_contype | model.geom_conaffinity) != 0
    return bool((fixed & solid).any() or model.npair) and not _disabled(
        model, "CONTACT", "CONSTRAINT"
    )


def _compile(spec: Any, path: Path, weighed: dict[str, str]) -> Any:
    try:
        return spec.compile()
    except ValueError as error:
        if (mesh := _unopened(spec.meshes, error)) is None:
            raise
        raise JaxilityError(
            f"{path}: body {weighed[_asset_name(mesh)]!r} takes its inertia from mesh "
            f"{_asset_name(mesh)!r}, which is missing. Supply {mesh.file}, or give the body "
            "an <inertial>."
        ) from error


def _unopened(assets: Iterable[Any], error: ValueError) -> Any:
    named = (a for a in assets if a.file and f"{Path(a.file).name}'" in str(error))
    return next(named, None) if "opening file" in str(error) else None


def _drop_appearance(spec: Any, solid: Collection[str] = ()) -> dict[str, str]:
    """Keep only the `solid` assets, and the meshes that some body's inertia is computed from.
    Returns each of the latter with that body."""
    needed = {}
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
            needed[geom.meshname] = body.name
        elif (asset := geom.meshname or geom.hfieldname) and asset not in solid:
            geom.type, geom.size, geom.mass = mujoco.mjtGeom.mjGEOM_SPHERE, [1e-3, 0, 0], 0
            geom.meshname = geom.hfieldname = ""
    for element in (*spec.sites, *spec.tendons, *spec.meshes):
        element.material = ""
    for light in spec.lights:
        light.texture = ""
    unused = [a for a in (*spec.meshes, *spec.hfields) if _asset_name(a) not in (*needed, *solid)]
    for asset in (
        *spec.sensors,
        *unused,
        *spec.skins,
        *spec.materials,
        *spec.textures,
    ):
        spec.delete(asset)
    return needed


def _asset_name(asset: Any) -> str:
    return str(asset.name or Path(asset.file).stem)


def _efforts(model: Any) -> tuple[dict[str, Any] | None, list[Omission]]:
    """The range of effort that the actuators can put on each joint.

    `None` for a file with no actuators, which is driven at every joint like a URDF.
    """
    efforts: dict[str, Any] = {}
    servos, omissions, idle = [], [], []
    if not (count := getattr(model, "nactuator", model.nu)):
        return None, []
    for i in range(count):
        name, joint = model.actuator(i).name or f"actuator {i}", model.actuator_trnid[i, 0]
        group = int(model.actuator_group[i])
        if _disabled(model, "ACTUATION") or (group >= 0 and model.opt.disableactuator >> group & 1):
            idle.append(f"{name!r} is disabled")
            continue
        if model.actuator_trntype[i] > 1 or model.jnt_type[joint] < 2:
            text = f"{name!r} does not act on one hinge or slide, and is not modelled"
            omissions.append(Omission(text))
            continue
        control, output = (
            getattr(model, table)[i] if hasattr(model, table) else i
            for table in ("actuator_ctrladr", "actuator_outadr")
        )
        force, gear = np.array(OPEN), model.actuator_gear[output, 0]
        servo = (
            model.actuator_dyntype[i] or model.actuator_gaintype[i] or model.actuator_biastype[i]
        )
        if not gear or not (servo or model.actuator_gainprm[i, 0]):
            idle.append(f"{name!r} has no gear or gain")
            continue
        if servo:
            servos.append(joint_name(model, joint))
        elif model.actuator_ctrllimited[control]:
            force = np.sort(model.actuator_gainprm[i, 0] * model.actuator_ctrlrange[control])
        if model.actuator_forcelimited[i]:
            force = np.clip(force, *model.actuator_forcerange[i])
        driven = joint_name(model, joint)
        efforts[driven] = efforts.get(driven, 0) + np.sort(gear * force)
    if not efforts:
        reasons = "; ".join([*idle, *(omission.text for omission in omissions)])
        text = (
            f"no actuator drives a joint ({reasons}). Add a <motor> for each joint that is driven"
        )
        return efforts, [Omission(f"{text}, or remove the actuators to drive all", fatal=True)]
    if servos:
        text = f"the servos of {', '.join(servos)} are not modelled: the inputs are efforts"
        omissions.append(Omission(text, tuple(servos)))
    return efforts, omissions


def _omissions(model: Any) -> Iterator[Omission]:
    active = [] if _disabled(model, "EQUALITY", "CONSTRAINT") else model.eq_active0
    for i in np.flatnonzero(active).tolist():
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
        if model.jnt_stiffness[joint] or any(
            values[dofs].any()
            for values in (model.dof_armature, model.dof_damping, model.dof_frictionloss)
        ):
            name = joint_name(model, joint)
            yield Omission(
                f"free joint {name!r} has armature, damping, friction or a spring, not modelled",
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
