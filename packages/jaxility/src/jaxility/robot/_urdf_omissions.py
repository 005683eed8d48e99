"""What a URDF and its extensions hold that bears on the dynamics, and is not modelled."""

import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

from jaxility._errors import JaxilityError
from jaxility.robot._links import Omission

# Simulators each have their own words for a joint's spring and its motor's inertia.
_EXTENSION = re.compile(r"^(?!implicit).*(spring(?!_?ref)|stiffness|armature|otor_?inertia)", re.I)
# What an embedded <mujoco> may hold without changing how the robot moves.
_APPEARANCE = {
    *("compiler", "size", "visual", "statistic", "asset", "sensor", "keyframe", "meshdir"),
    *("texturedir", "assetdir", "strippath", "discardvisual", "fusestatic", "balanceinertia"),
}


def omissions_of(root: Element, path: Path) -> list[Omission]:
    return [*_couplings(root, path), *_extensions(root), *_embedded(root)]


def _couplings(root: Element, path: Path) -> list[Omission]:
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


def _extensions(root: Element) -> Iterator[Omission]:
    """One for each set of settings, however many joints have it."""
    owners: dict[str, list[str]] = {}
    for element in root:
        if element.tag in ("link", "mujoco") or element.get("type") == "fixed":
            continue
        if settings := ", ".join(dict.fromkeys(_settings(element))):
            joint = element.find("joint") if element.tag == "transmission" else element
            named = element if joint is None else joint
            owner = named.get("name") or named.get("reference") or f"<{element.tag}>"
            owners.setdefault(settings, []).append(owner)
    for settings, names in owners.items():
        text = f"the model leaves out {settings}, given for {', '.join(names)}"
        yield Omission(text, tuple(names))


def _settings(element: Element) -> Iterator[str]:
    for part in element.iter():
        if _EXTENSION.match(part.tag) and not _is_zero(part.get("value", part.text)):
            yield f"<{part.tag}>"
        for key, value in part.attrib.items():
            foreign = part.tag == "dynamics" and key not in ("damping", "friction")
            if (foreign or _EXTENSION.match(key)) and not _is_zero(value):
                yield key


def _is_zero(text: str | None) -> bool:
    try:
        return float(text or "") == 0
    except ValueError:
        return False


def _embedded(root: Element) -> Iterator[Omission]:
    held = [f"<{part.tag}>" for part in root.findall("mujoco/*") if part.tag not in _APPEARANCE]
    for compiler in root.findall("mujoco/compiler"):
        held += [key for key in compiler.attrib if key not in _APPEARANCE]
    if held:
        text = f"the embedded <mujoco> is not read, and it holds {', '.join(held)}"
        yield Omission(f"{text}; save the robot as MJCF to keep that")
