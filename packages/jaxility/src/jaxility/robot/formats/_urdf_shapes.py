"""A URDF's collision shapes, as MuJoCo's geoms."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
from scipy.spatial import ConvexHull, QhullError

from jaxility._base import Array, JaxilityError
from jaxility.robot.formats._meshes import find_mesh, read_mesh
from jaxility.robot.formats._mujoco import mujoco
from jaxility.robot.formats._urdf_values import Entry
from jaxility.robot.rigid import Link, quaternion_of

# A foot sinks by less than a millimetre, and five of the plant's steps resolve an impact.
_TIME_CONSTANT = 0.005
# Friction this much stiffer than the normal force keeps a standing foot from creeping.
_GRIP = 100


def add_shapes(spec: Any, root: Element, path: Path, links: Sequence[Link]) -> list[str]:
    """To the specification that `spec_of` made of these links. Returns what had to be left out."""
    bodies = {link.name: spec.body(f"link {index}") for index, link in enumerate(links)}
    spec.option.cone, spec.option.impratio = mujoco.mjtCone.mjCONE_ELLIPTIC, _GRIP
    left_out = []
    for link in root.findall("link"):
        name = link.attrib["name"]
        for collision in link.findall("collision"):
            shape = Element("link", name=name)
            shape.extend(collision)
            entry = Entry(shape, path, root.get("version", "1.0"), [])
            try:
                pose, fields = entry.pose("origin"), _geom(spec, entry)
            except JaxilityError as error:
                left_out.append(str(error).removeprefix(f"{path}: "))
                continue
            if fields:
                geom = bodies.get(name, spec.worldbody).add_geom(**fields, pos=pose[:3, 3])
                geom.quat, geom.solref = quaternion_of(pose), (_TIME_CONSTANT, 1)
    return left_out


def _geom(spec: Any, link: Entry) -> dict[str, Any] | None:
    """`None` for a shape of no size, which is how some files say that there is none."""
    kind = next((part.tag for part in link.element.findall("geometry/*")), "shape of no kind")
    tag, kinds = f"geometry/{kind}", mujoco.mjtGeom
    match kind:
        case "mesh":
            mesh = spec.add_mesh(uservert=_hull(link).ravel(), name=f"mesh {len(spec.meshes)}")
            mesh.inertia = mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL  # unused, and never too small
            return {"type": kinds.mjGEOM_MESH, "meshname": mesh.name}
        case "box":
            size = list(link.vector(tag, "size", (0, 0, 0)) / 2)
        case "sphere":
            size = [link.number(tag, "radius", None)]
        case "cylinder" | "capsule":
            size = [link.number(tag, "radius", None), link.number(tag, "length", None) / 2]
        case _:
            raise link.error(f"has a {kind}, which is not one of URDF's")
    fields = {"type": getattr(kinds, f"mjGEOM_{kind.upper()}"), "size": [*size, 0, 0][:3]}
    return fields if min(size) > 0 else None


def _hull(link: Entry) -> Array:
    name = link.text("geometry/mesh", "filename") or ""
    scale = link.vector("geometry/mesh", "scale", (1, 1, 1))
    if (file := find_mesh(name, link.path)) is None:
        advice = "; name the folder that holds its package in ROS_PACKAGE_PATH" * ("://" in name)
        raise link.error(f"has the mesh {name}, which cannot be found{advice}")
    try:
        points = read_mesh(file) * scale
        return np.asarray(points[ConvexHull(points).vertices])
    except JaxilityError as error:
        raise link.error(f"has the mesh {file}, but {error}") from None
    except QhullError:
        raise link.error(f"has the mesh {file}, but it has no volume") from None
