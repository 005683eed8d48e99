"""Which of a mechanism's joints are locked or passive, and what its user should be told."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from jaxility._base import JaxilityError, checks, unknown, warn
from jaxility.robot.rigid._mechanism import OPEN, Link, Mechanism, Omission
from jaxility.robot.rigid._tree import Tree


def locked_positions(mechanism: Mechanism, locked: object) -> dict[str, float]:
    joints = {joint.name: joint for link in mechanism.links for joint in link.joints}
    if isinstance(locked, str) or not isinstance(locked, Iterable):
        raise JaxilityError(f"locked must list joints, or map them to positions; got {locked!r}")
    positions = {}
    for name in locked:
        if not isinstance(name, str) or name not in joints:
            raise unknown("joint", name, joints)
        given = locked[name] if isinstance(locked, Mapping) else np.clip(0, *joints[name].limits)
        positions[name] = float(checks.vector(f"the position of {name!r}", given, 1)[0])
        low, high = joints[name].limits
        if not low - 1e-6 <= positions[name] <= high + 1e-6:
            unit = "metres" if joints[name].kind == "prismatic" else "radians"
            raise JaxilityError(
                f"joint {name!r} cannot be locked at {positions[name]:g}: its limits are {low:g} "
                f"to {high:g} {unit}"
            )
    return positions


def lock_loose_objects(mechanism: Mechanism, locked: object) -> tuple[Mechanism, dict[str, float]]:
    """A scene's balls and boxes are free too, but only contact ties them to the robot."""
    links, bearing = mechanism.links, set[int | None]()
    for index, link in reversed(list(enumerate(links))):
        if index in bearing or any(joint.kind != "free" for joint in link.joints):
            bearing |= {index, link.parent}
    positions = locked_positions(mechanism, locked)
    objects = (link for i, link in enumerate(links) if i not in bearing and link.parent is None)
    if loose := [j.name for link in objects for j in link.joints if j.name not in positions]:
        text = f"contact is not modelled, so the loose objects on {', '.join(loose)} stay put"
        mechanism = replace(mechanism, omissions=(*mechanism.omissions, Omission(text)))
    return mechanism, positions | dict.fromkeys(loose, 0.0)


def without_drives(mechanism: Mechanism, passive: object) -> Mechanism:
    if isinstance(passive, str) or not isinstance(passive, Iterable):
        raise JaxilityError(f"passive must list joints; got {passive!r}")
    known = [joint.name for link in mechanism.links for joint in link.joints]
    for name in (names := list(passive)):
        if name not in known:
            raise unknown("joint", name, known)

    def adjusted(link: Link) -> Link:
        joints = (replace(j, effort=None) if j.name in names else j for j in link.joints)
        return replace(link, joints=tuple(joints))

    return replace(mechanism, links=tuple(map(adjusted, mechanism.links)))


def _maybe_passive(tree: Tree) -> Iterator[Omission]:
    """Files mark a joint without a motor by an effort of zero, which is also how they say unset."""
    driven = [joint for joint in tree.joints if joint.effort is not None]
    unlimited = [joint.name for joint in driven if joint.effort == OPEN]
    if 0 < len(unlimited) < len(driven):
        yield Omission(
            f"unlike the other joints, {', '.join(unlimited)} will be driven with no limit on the "
            "effort. List in `passive` any that has no motor"
        )


def _unphysical(tree: Tree) -> Iterator[Omission]:
    for joint in tree.joints:
        for name in ("armature", "damping", "friction", "stiffness"):
            value = getattr(joint, name)
            text = f"joint {joint.name!r} has {name} {value:g}"
            if not math.isfinite(value):
                yield Omission(text, fatal=True)
            elif value < 0:
                yield Omission(f"{text}, which no real joint has; it is modelled as given")


def _unsupported(tree: Tree, has_ground: bool) -> list[str]:
    """The joints with no motor on which a base may float, as a planar hopper's does."""
    axes, afloat, names = [np.eye(3)], [True], []
    for joint, parent, placement in zip(tree.joints, tree.parent, tree.placement, strict=True):
        axes.append(axes[parent] @ placement[:3, :3])
        afloat.append(afloat[parent] and joint.effort is None)
        tilted = abs(axes[-1][:, 2] @ tree.gravity) > 1e-3 * np.linalg.norm(tree.gravity)
        falls = (
            joint.kind == "prismatic" and joint.effort is None and tilted and not joint.stiffness
        )
        if (falls and (afloat[-1] or has_ground)) or (afloat[-1] and has_ground):
            names.append(joint.name)
    return names


def report_omissions(mechanism: Mechanism, locked: Mapping[str, float], tree: Tree) -> None:
    matter = [o for o in mechanism.omissions if not (o.joints and set(o.joints) <= set(locked))]
    matter += [*_unphysical(tree), *(() if mechanism.names_drives else _maybe_passive(tree))]
    if fatal := [omission.text for omission in matter if omission.fatal]:
        raise JaxilityError(f"{mechanism.name}: {'; '.join(fatal)}")
    texts = [omission.text for omission in matter]
    if not tree.floating and (free := _unsupported(tree, mechanism.has_ground)):
        texts.append(f"contact is not modelled, so no ground acts on {', '.join(free)}")
    for text in texts:
        warn(f"{mechanism.name}: {text}")
