"""Where the mesh that a URDF names is, and its points. Contact needs only their convex hull."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from jaxility._base import Array, JaxilityError, read_regular

MAX_MESH_BYTES = 2**28
_MAX_NODES = 10_000
_admit = ContextVar[Callable[[Path], object]]("admit", default=lambda _: None)


@contextlib.contextmanager
def admitting_meshes(admit: Callable[[Path], object]) -> Iterator[None]:
    """Within this, `admit` sees each mesh before it is read, and may raise."""
    token = _admit.set(admit)
    try:
        yield
    finally:
        _admit.reset(token)


def find_mesh(name: str, urdf: Path) -> Path | None:
    """A package is one that ROS knows, or a folder above the URDF, whatever that is now called."""
    scheme, _, rest = name.replace("\\", "/").rpartition("://")
    folder = urdf.absolute().parent
    places = [folder / rest]
    if scheme in ("package", "model"):
        package, _, within = rest.partition("/")
        ros, ament = (
            [Path(entry) for entry in os.environ.get(variable, "").split(os.pathsep) if entry]
            for variable in ("ROS_PACKAGE_PATH", "AMENT_PREFIX_PATH")
        )
        above = list(dict.fromkeys(p for f in (urdf.resolve(), folder / "_") for p in f.parents))
        places = [
            *(root / within for root in (*above, *ros) if root.name == package),
            *(root / rest for root in (*above, *ros, *(prefix / "share" for prefix in ament))),
            *(root / within for root in above[:3]),
        ]
    return next(filter(os.path.isfile, places), None)


def read_mesh(file: Path) -> Array:
    _admit.get()(file)
    if (reader := _READERS.get(file.suffix.lower())) is None:
        raise JaxilityError("it is not STL, OBJ or COLLADA")
    if (content := read_regular(file.resolve(), MAX_MESH_BYTES)) is None:
        raise JaxilityError(f"it cannot be read, or is larger than {MAX_MESH_BYTES // 2**20} MiB")
    try:
        points = reader(content).reshape(-1, 3)
    except (ValueError, LookupError, RecursionError, ElementTree.ParseError):
        points = np.zeros((0, 3))
    if not len(points) or not np.isfinite(points).all():
        raise JaxilityError("it is damaged or empty")
    return points


def _stl(content: bytes) -> Array:
    """Binary files too may start with "solid", so their length tells them apart."""
    count = int.from_bytes(content[80:84], "little")
    if len(content) < 84 + 50 * count or not count:
        return _lines(b"vertex", content)
    facet = np.dtype([("normal", "<f4", 3), ("corners", "<f4", 9), ("colour", "<u2")])
    return np.frombuffer(content, facet, count, 84)["corners"].astype(float)


def _lines(keyword: bytes, content: bytes) -> Array:
    pattern = rb"(?:^|[\r\n])[ \t]*" + keyword + rb"[ \t]+(\S+)[ \t]+(\S+)[ \t]+(\S+)"
    return np.array(re.findall(pattern, content, re.IGNORECASE), float)


def _collada(content: bytes) -> Array:
    """In metres, as its scene places them. ROS ignores the axis that the file calls up."""
    root = ElementTree.fromstring(content)
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    named = {f"#{element.get('id')}": element for element in root.iter()}
    points, metres = [], [float(unit.get("meter", 1)) for unit in root.findall("asset/unit")]
    scenes = [named[s.attrib["url"]] for s in root.findall("scene/instance_visual_scene")]
    waiting = [(scene, np.eye(4)) for scene in scenes or root.findall("*/visual_scene")[:1]]
    for count, (node, pose) in enumerate(waiting):
        if count > _MAX_NODES:
            raise ValueError("the nodes hold each other")
        for part in node:
            pose = pose @ _motion(part)
        waiting += [(child, pose) for child in node.findall("node")]
        waiting += [(named[link.attrib["url"]], pose) for link in node.findall("instance_node")]
        for link in node.findall("instance_geometry"):
            for source in named[link.attrib["url"]].findall("*/vertices/*[@semantic='POSITION']"):
                own = _numbers(named[source.attrib["source"]].findall("float_array")[0])
                points.append(own.reshape(-1, 3) @ pose[:3, :3].T + pose[:3, 3])
    return np.vstack(points) * (metres or [1.0])[0]


def _motion(part: Element) -> Array:
    from scipy.spatial.transform import Rotation  # slow to import, and `find_mesh` must be quick

    result = np.eye(4)
    match part.tag:
        case "matrix":
            result = _numbers(part).reshape(4, 4)
        case "translate":
            result[:3, 3] = _numbers(part)
        case "scale":
            result[:3, :3] *= _numbers(part)
        case "rotate":
            axis, angle = np.split(_numbers(part), [3])
            turn = axis / (np.linalg.norm(axis) or 1) * angle
            result[:3, :3] = Rotation.from_rotvec(turn, degrees=True).as_matrix()
    return result


def _numbers(element: Element) -> Array:
    return np.array((element.text or "").replace(",", ".").split(), float)


_READERS: dict[str, Callable[[bytes], Array]] = {
    ".stl": _stl,
    ".obj": lambda content: _lines(b"v", content),
    ".dae": _collada,
}
