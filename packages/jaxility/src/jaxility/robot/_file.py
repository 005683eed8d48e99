"""A robot from a URDF or MJCF file, however it was saved."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from jaxility._errors import JaxilityError
from jaxility._files import read_text
from jaxility.robot._articulated import ArticulatedRobot, Plant
from jaxility.robot._mjcf import read_mjcf
from jaxility.robot._mujoco import Plant as MujocoPlant
from jaxility.robot._urdf import read_urdf


def from_file(path: Path, **settings: Any) -> ArticulatedRobot:
    root = read_xml(path)
    if root.tag == "robot":
        mechanism, spec = read_urdf(root, path)
    elif root.tag == "mujoco":
        mechanism, spec = read_mjcf(root, path)
    else:
        raise JaxilityError(f"{path} starts with <{root.tag}>; URDF has <robot> and MJCF <mujoco>")

    def plant(robot: ArticulatedRobot) -> Plant:
        return MujocoPlant(
            spec,
            dt=robot.dt,
            floating=robot._tree.floating,
            moving=robot.joint_names,
            driven=[joint.name for joint in robot._tree.joints if joint.effort is not None],
            locked=robot._locked,
        )

    return ArticulatedRobot(mechanism, mujoco=plant, **settings)


def read_xml(path: Path, admit: Callable[[Path], object] = lambda _: None) -> Element:
    """With an MJCF's includes in place. `admit` sees each before it is read, and may raise."""
    root = _parse(path)
    if root.tag == "mujoco":
        _expand_includes(root, path, path.parent, set(), admit)
    return root


def _parse(path: Path) -> Element:
    text = read_text(path, "the robot's file")
    # The declaration may follow a blank line or a comment, or name an encoding that is long gone.
    text = re.sub(r"<\?xml\s[^>]*\?>", lambda found: "\n" * found[0].count("\n"), text, count=1)
    # XML forbids "--" in a comment, and ROS does not mind.
    text = re.sub(r"<!--.*?-->", lambda found: "\n" * found[0].count("\n"), text, flags=re.DOTALL)
    try:
        root = ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        if "<xacro:" in text:
            raise JaxilityError(
                f"{path} is unexpanded xacro. Expand it first, with `xacro`."
            ) from None
        raise JaxilityError(f"{path} is not valid XML: {error}") from None
    for element in root.iter():
        if "xacro" not in element.tag:
            element.tag = element.tag.rpartition("}")[2]
    return root


def _expand_includes(
    parent: Element, path: Path, folder: Path, seen: set[Path], admit: Callable[[Path], object]
) -> None:
    """Here rather than in MuJoCo, so that an included file is read as tolerantly as the first."""
    children = []
    for child in parent:
        if child.tag != "include":
            _expand_includes(child, path, folder, seen, admit)
            children.append(child)
            continue
        name = child.get("file", "")
        file = folder / name if (folder / name).exists() else path.parent / name
        admit(file)
        if file.resolve() in seen:
            raise JaxilityError(f"{path} includes {file} a second time")
        seen.add(file.resolve())
        included = _parse(file)
        _expand_includes(included, file, folder, seen, admit)
        children += list(included)
    parent[:] = children
