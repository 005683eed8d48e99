"""A mechanism from a URDF or MJCF file, however it was saved."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from jaxility._base import Array, JaxilityError, read_text
from jaxility.robot.formats._mjcf import read_mjcf, with_shapes
from jaxility.robot.formats._mujoco import spec_of
from jaxility.robot.formats._scene import Scene
from jaxility.robot.formats._urdf import read_urdf
from jaxility.robot.formats._urdf_shapes import add_shapes
from jaxility.robot.formats._urdf_values import unexpanded
from jaxility.robot.rigid import Mechanism, Tree, floating_root


def read_file(path: Path) -> Mechanism:
    root = read_xml(path)
    if root.tag == "robot":
        mechanism = read_urdf(root, path)
    elif root.tag == "mujoco":
        mechanism, bare = read_mjcf(root, path)
    else:
        raise JaxilityError(f"{path} starts with <{root.tag}>; URDF has <robot> and MJCF <mujoco>")
    path = path.absolute()  # meshes are read when they are needed, perhaps from another directory

    def scene(tree: Tree, locked: Mapping[str, float], neutral: Array, shapes: bool) -> Scene:
        links = mechanism.links if root.tag == "robot" else ()
        if links:
            spec = spec_of(links, floating_root(links, tree.floating, locked))
            left_out = add_shapes(spec, root, path, links) if shapes else []
        else:
            spec, left_out = with_shapes(root, path) if shapes else (bare.copy(), [])
        return Scene(spec, tree, locked, neutral, links=links, left_out=left_out)

    return replace(mechanism, scene=scene)


def read_xml(path: Path, admit: Callable[[Path], object] = lambda _: None) -> Element:
    """With an MJCF's includes in place. `admit` sees each before it is read, and may raise."""
    root = _parse(path)
    if root.tag == "mujoco":
        _locate_assets(root, path.parent, _expand_includes(root, path, path.parent, set(), admit))
    return root


def _parse(path: Path) -> Element:
    text = read_text(path, "the robot's file")
    # The declaration may follow a blank line or a comment, or name an encoding that is long gone.
    text = re.sub(r"<\?xml\s[^>]*\?>", lambda found: "\n" * found[0].count("\n"), text, count=1)
    # XML forbids "--" in a comment, and ROS does not mind.
    text = re.sub(r"<!--.*?-->", lambda found: "\n" * found[0].count("\n"), text, flags=re.DOTALL)
    # Nor do ROS, MuJoCo or Bullet mind a bare "&", attributes with no space between, or a C
    # string's terminator.
    text = re.sub(r"&(?!#?\w+;)", "&amp;", text).rstrip("\0\x1a \t\n")
    text = re.sub(r'(\w="[^"<>]*")(?=[\w:]+=")', r"\1 ", text)

    def start(tag: str, attributes: dict[str, str]) -> None:
        own = {key: value for key, value in attributes.items() if not re.match("xmlns|xsi:", key)}
        builder.start(tag if tag.startswith("xacro:") else tag.rpartition(":")[2], own)

    # Without namespaces, whose prefixes many files never declare.
    builder, parser = TreeBuilder(), expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler = start, builder.end
    parser.CharacterDataHandler = builder.data
    try:
        parser.Parse(text, True)
    except expat.ExpatError as error:
        if "<xacro:" in text:
            raise unexpanded(path, "<xacro:...>") from None
        raise JaxilityError(f"{path} is not valid XML: {error}") from None
    return builder.close()


def _expand_includes(
    parent: Element, path: Path, folder: Path, seen: set[Path], admit: Callable[[Path], object]
) -> dict[Element, Path]:
    """Here rather than in MuJoCo, so that an included file is read as tolerantly as the first.

    Returns each element that names an asset's file, and the folder of the file that it is in.
    """
    children, assets = list[Element](), dict[Element, Path]()
    for child in parent:
        if child.tag != "include":
            assets |= _expand_includes(child, path, folder, seen, admit)
            assets |= {child: path.parent} if child.get("file") else {}
            children.append(child)
            continue
        name = child.get("file", "").replace("\\", "/")
        file = folder / name if os.path.exists(folder / name) else path.parent / name  # noqa: PTH110
        admit(file)
        if file.resolve() in seen:
            raise JaxilityError(f"{path} includes {file} a second time")
        seen.add(file.resolve())
        included = _parse(file)
        assets |= _expand_includes(included, file, folder, seen, admit)
        children += list(included)
    parent[:] = children
    return assets


def _locate_assets(root: Element, folder: Path, assets: dict[Element, Path]) -> None:
    """MuJoCo looks where the first file says, and then beside the file that names the asset."""
    settings = {key: value for part in root.iter("compiler") for key, value in part.items()}
    meshes = folder / settings.get("meshdir", settings.get("assetdir", ""))
    for element, beside in assets.items():
        name = element.attrib["file"].replace("\\", "/")
        places = (folder if element.tag == "model" else meshes) / name, beside / name
        found = next(filter(os.path.isfile, places), None)
        # A model is read while the text is parsed, before MuJoCo can be told of any folder.
        if found and (element.tag == "model" or (found != places[0] and beside != folder)):
            element.set("file", str(found.absolute()))
