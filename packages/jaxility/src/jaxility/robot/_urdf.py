"""URDF through MuJoCo's parser, with what that parser drops or refuses read beside it."""

import contextlib
import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from jaxility._errors import JaxilityError
from jaxility.robot._links import OPEN, Link, Mechanism, Omission
from jaxility.robot._mujoco import links_of, listening, mujoco, rotation
from jaxility.robot._urdf_omissions import omissions_of


def read_urdf(root: Element, path: Path) -> tuple[Mechanism, Any]:
    """The mechanism, and MuJoCo's specification of it."""
    _refuse_xacro(root, path)
    omissions, limits = omissions_of(root, path), dict[str, dict[str, Any]]()
    for element in root.findall("joint"):
        limits |= _limits(element, path, omissions)
    _prepare(root)
    _refuse_unnamed_faults(root, path)

    with listening(path) as heard:
        spec = _parse(root)
        inertias = {body.name: _inertia(body) for body in spec.bodies}
        # MuJoCo refuses massless links and lopsided inertias, which ordinary URDFs have.
        skeleton = spec.copy()
        for body in skeleton.bodies[1:]:
            body.explicitinertial, body.mass, body.ipos, body.iquat = (
                True,
                1,
                [0, 0, 0],
                [1, 0, 0, 0],
            )
            body.fullinertia, body.inertia = [math.nan, 0, 0, 0, 0, 0], [1, 1, 1]
        links = links_of(skeleton.compile())
    spec.compiler.balanceinertia, spec.compiler.boundmass, spec.compiler.boundinertia = (
        True,
        1e-9,
        1e-12,
    )

    def completed(link: Link) -> Link:
        joints = tuple(replace(joint, **limits.get(joint.name, {})) for joint in link.joints)
        return replace(link, joints=joints, **inertias[link.name])

    links = [completed(link) for link in links]
    for link in links:
        least = np.linalg.eigvalsh(link.inertia)[0]
        if link.mass < 0 or least < -1e-9 * np.abs(link.inertia).max():
            omissions.append(
                Omission(f"link {link.name!r} has a negative mass or inertia", fatal=link.mass < 0)
            )
    omissions += map(Omission, dict.fromkeys(heard))
    return Mechanism(root.get("name") or path.stem, tuple(links), omissions=tuple(omissions)), spec


def _refuse_xacro(root: Element, path: Path) -> None:
    for element in root.iter():
        marks = [v for v in element.attrib.values() if "${" in v or "$(" in v]
        if "xacro" in element.tag or (marks and element.tag not in ("mesh", "texture")):
            found = marks[0] if marks else f"<xacro:{element.tag.rpartition('}')[2]}>"
            raise JaxilityError(
                f"{path} is unexpanded xacro: it holds {found}. Expand it first, as with "
                f"`xacro {path.name} > robot.urdf`."
            )


def _limits(joint: Element, path: Path, omissions: list[Omission]) -> dict[str, dict[str, Any]]:
    """For each joint that MuJoCo makes of this one. Exporters write zero for an unset limit."""
    name, kind = joint.get("name", ""), joint.get("type")
    if kind in ("fixed", "floating"):
        return {}

    def number(tag: str, key: str, default: float = 0) -> float:
        text = next((e.get(key, default) for e in joint.findall(tag)), default)
        with contextlib.suppress(ValueError):
            if not math.isnan(value := float(text)):
                return value
        raise JaxilityError(f"{path}: {key} of joint {name!r} must be a number; got {text!r}")

    def greatest(key: str) -> float:
        if (value := number("limit", key)) == -1:  # as converters from SDF write
            omissions.append(Omission(f"joint {name!r} has {key} -1, read as no limit", (name,)))
        elif value < 0:
            raise JaxilityError(f"{path}: joint {name!r} has a negative {key} limit, {value:g}")
        return value if value > 0 else math.inf

    hard = number("limit", "lower"), number("limit", "upper")
    soft = (
        number("safety_controller", "soft_lower_limit", -math.inf),
        number("safety_controller", "soft_upper_limit", math.inf),
    )
    ranges = [OPEN, *(ends for ends in (hard, soft) if kind != "continuous" and ends != (0, 0))]
    lower, upper = max(low for low, _ in ranges), min(high for _, high in ranges)
    if lower > upper:
        counting = "" if hard[0] > hard[1] else ", counting its <safety_controller>"
        raise JaxilityError(f"{path}: joint {name!r} has its lower limit above its upper{counting}")
    effort = greatest("effort")
    found = {"limits": (lower, upper), "effort": (-effort, effort), "speed": greatest("velocity")}
    if kind != "planar":
        return {name: found}
    x, y, turn = (f"{name}_{part}" for part in ("TX", "TY", "RZ"))
    if joint.find("limit") is not None:
        text = f"the limits of planar joint {name!r} are put on {x} and {y}, and {turn} has none"
        omissions.append(Omission(text, (x, y, turn)))
    return {x: found, y: found}


def _refuse_unnamed_faults(root: Element, path: Path) -> None:
    """Those that MuJoCo reports without saying where."""
    seen = set()
    for element in root:
        where = f"{element.tag} {element.get('name')!r}"
        if where in seen and element.get("name"):
            raise JaxilityError(f"{path}: {where} is defined twice")
        seen.add(where)
        for part in element.iterfind(".//*"):
            for key, value in part.attrib.items():
                if key != "link" and re.search(r"\bnan\b", value, re.I):
                    raise JaxilityError(f"{path}: {where} has <{part.tag} {key}={value!r}>")


def _parse(root: Element) -> Any:
    """Each link and joint gets a line of its own, so that MuJoCo's line number says which."""
    lines = [ElementTree.tostring(child, "unicode").replace("\n", " ") for child in root]
    try:
        return mujoco.MjSpec.from_string("\n".join(['<robot name="robot">', *lines, "</robot>"]))
    except ValueError as error:
        found = re.search(r", line (\d+)", str(error))
        if not found or not 0 <= (index := int(found[1]) - 2) < len(root):
            raise
        culprit, text = root[index], str(error).replace(found[0], "")
        raise ValueError(f"{culprit.tag} {culprit.get('name')!r}: {text}") from error


def _prepare(root: Element) -> None:
    """Leave only what bears on the dynamics, so that meshes and materials do not matter."""
    root[:] = [child for child in root if child.tag in ("link", "joint")]
    for link in root.findall("link"):
        link[:] = link.findall("inertial")
    for joint in root.findall("joint"):
        joint[:] = [
            c for c in joint if c.tag in ("parent", "child", "origin", "axis", "limit", "dynamics")
        ]
        for limit in joint.findall("limit"):
            limit.attrib = _stops(limit) if joint.get("type") in ("revolute", "prismatic") else {}
    settings = ElementTree.SubElement(root, "mujoco")
    ElementTree.SubElement(settings, "compiler", fusestatic="false")


def _stops(limit: Element) -> dict[str, str]:
    lower, upper = float(limit.get("lower", 0)), float(limit.get("upper", 0))
    return {"lower": repr(lower), "upper": repr(upper)} if lower < upper else {}


def _inertia(body: Any) -> dict[str, Any]:
    if not body.explicitinertial:
        return {"mass": 0, "inertia": np.zeros((3, 3))}
    xx, yy, zz, xy, xz, yz = body.fullinertia
    tensor = (
        np.diag(body.inertia)
        if math.isnan(xx)
        else np.array([[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]])
    )
    axes = rotation(body.iquat)
    return {
        "mass": body.mass,
        "centre": np.nan_to_num(body.ipos),
        "inertia": axes @ tensor @ axes.T,
    }
