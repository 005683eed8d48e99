"""URDF through MuJoCo's parser, with what that parser drops or refuses read beside it."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from jaxility._errors import JaxilityError
from jaxility.robot._links import OPEN, Link, Mechanism, Omission
from jaxility.robot._mujoco import links_of, listening, mujoco, rotation


def read_urdf(root: Element, path: Path) -> tuple[Mechanism, Any]:
    """The mechanism, and MuJoCo's specification of it."""
    _refuse_xacro(root, path)
    elements = {joint.get("name", ""): joint for joint in root.findall("joint")}
    omissions = _omissions(root, path)
    limits = {name: _limits(element, path) for name, element in elements.items()}
    _prepare(root)

    with listening(path) as heard:
        spec = mujoco.MjSpec.from_string(ElementTree.tostring(root, "unicode"))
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


def _omissions(root: Element, path: Path) -> list[Omission]:
    found, parents = [], dict[str | None, str]()
    for joint in root.findall("joint"):
        name, child = joint.get("name", ""), joint.find("child")
        link = None if child is None else child.get("link")
        if link is not None and parents.setdefault(link, name) != name:
            raise JaxilityError(
                f"{path}: joints {parents[link]!r} and {name!r} both carry link {link!r}. Closed "
                "loops are not modelled."
            )
        if (mimic := joint.find("mimic")) is not None and joint.get("type") != "fixed":
            leader = mimic.get("joint", "")
            text = f"mimic joint {name!r} is modelled as moving on its own, not with {leader!r}"
            found.append(Omission(f"{text}; lock both to leave them out", (name, leader)))
    for loop in (
        *root.findall("gazebo/joint"),
        *root.findall("loop_joint"),
        *root.findall("constraint"),
    ):
        text = f"<{loop.tag} name={loop.get('name')!r}> closes a loop, which is not modelled"
        found.append(Omission(text))
    for transmission in root.findall("transmission"):
        if len(coupled := [joint.get("name", "") for joint in transmission.findall("joint")]) > 1:
            text = f"the transmission that couples {', '.join(coupled)} is not modelled"
            found.append(Omission(text, tuple(coupled)))
    return found


def _limits(joint: Element, path: Path) -> dict[str, Any]:
    """Exporters write zero for a limit that nobody set."""
    limit = joint.find("limit")
    given = {} if limit is None else limit.attrib
    try:
        lower, upper, effort, speed = (
            float(given.get(key, 0)) for key in ("lower", "upper", "effort", "velocity")
        )
    except ValueError as error:
        raise JaxilityError(f"{path}: a limit of joint {joint.get('name')!r}: {error}") from None
    bounded = joint.get("type") != "continuous" and (lower, upper) != (0, 0)
    if bounded and not lower <= upper:
        raise JaxilityError(
            f"{path}: joint {joint.get('name')!r} has its lower limit above its upper"
        )
    return {
        "limits": (lower, upper) if bounded else OPEN,
        "effort": (-effort, effort) if effort > 0 else OPEN,
        "speed": speed if speed > 0 else math.inf,
    }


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
            ends = float(limit.get("lower", 0)), float(limit.get("upper", 0))
            kept = joint.get("type") != "continuous" and ends[0] < ends[1]
            limit.attrib = {"lower": repr(ends[0]), "upper": repr(ends[1])} if kept else {}
    settings = ElementTree.SubElement(root, "mujoco")
    ElementTree.SubElement(settings, "compiler", fusestatic="false")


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
