"""Where a robot touches the ground, and what the ground can do to it there."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxility._base import Array, JaxilityError, checks, choose_keys
from jaxility.robot import formats, rigid
from jaxility.robot._articulated import ArticulatedSystem
from jaxility.robot._system import ControlSystem
from jaxility.robot.rigid import Frame, transform

MAX_FEET = 8


@dataclass(frozen=True, eq=False)
class Sole:
    """A flat foot: a rectangle, with its `length` along a frame's x and its `width` along its y.

    `centre` is its middle, in that frame. By default it is the middle of the underside of the
    link's collision shapes or, if there are none, the frame's origin.
    """

    frame: str
    length: float
    width: float
    centre: ArrayLike | None = None


@dataclass(frozen=True, eq=False)
class Foot:
    name: str
    frame: Frame
    """At the point of contact, or at the middle of the sole."""
    reach: tuple[float, float] | None
    """Half a sole's length and width. `None` for a point."""

    @property
    def size(self) -> int:
        """Of its wrench: a force in the world's axes, or a sole's force and torque in its own."""
        return 6 if self.reach else 3


def read_feet(robot: ControlSystem, given: object) -> tuple[Foot, ...]:
    """From frames' names, `Sole`s, and tables of a `Sole`'s fields."""
    if not isinstance(robot, ArticulatedSystem):
        raise JaxilityError(
            f"feet need links and joints, as from Robot.from_file; {robot.name} has none"
        )
    if not robot._tree.floating:
        raise JaxilityError(
            f"{robot.name} has a fixed base, so it cannot stand on feet. Read its file with "
            "floating_base=True."
        )
    if isinstance(given, str) or not isinstance(given, Sequence) or not 0 < len(given) <= MAX_FEET:
        raise JaxilityError(
            f"feet must list 1 to {MAX_FEET} frames' names or jaxility.Sole objects; got {given!r}"
        )
    feet = tuple(_foot(robot, n, each) for n, each in enumerate(given))
    for one, other in itertools.combinations(feet, 2):
        if one.frame.body == other.frame.body:
            raise JaxilityError(
                f"the feet {one.name!r} and {other.name!r} are on one rigid body. List each foot "
                "once, and a flat one as a Sole."
            )
    return feet


def _foot(robot: ArticulatedSystem, number: int, given: Any) -> Foot:
    try:
        if isinstance(given, Mapping):
            needed: dict[str, Any] = dict.fromkeys(("frame", "length", "width"))
            given = Sole(**needed | choose_keys("key", given, (*needed, "centre")))
        if not isinstance(given, Sole):
            return Foot(given, robot._frame(given), None)
        body, placement = robot._frame(given.frame)
        length, width = (checks.positive(n, getattr(given, n)) for n in ("length", "width"))
        centre = _underside(robot, given.frame) if given.centre is None else given.centre
        centre = checks.vector("centre", centre, 3)
    except JaxilityError as error:
        raise JaxilityError(f"feet[{number}]: {error}") from None
    frame = Frame(body, placement @ transform(translation=centre))
    return Foot(given.frame, frame, (length / 2, width / 2))


def _underside(robot: ArticulatedSystem, frame: str) -> Array:
    """The middle of the bottom of the box around its body's shapes."""
    q, body, scene = robot.neutral, robot._frame(frame).body, robot._with_shapes()
    if scene is None or robot.lowest_point(q, frame) is None:
        return np.zeros(3)
    pose = robot._exactly(lambda q: jnp.column_stack(robot.frame_pose(q, frame)[:2]), q)
    origin, axes = pose[:, 0], pose[:, 1:].T
    reach = functools.partial(formats.furthest_point, scene, q, body)
    corners = np.array([[reach(side * axis) for axis in axes] for side in (-1, 1)])
    low, high = ((corners - origin) * axes).sum(axis=2)
    return np.append(np.add(low, high)[:2] / 2, low[2])


def foot_jacobian(robot: ArticulatedSystem, foot: Foot, q: Any) -> Any:
    """From `v` to its linear and then angular velocity, in the world's axes."""
    return rigid.frame_jacobian(robot._tree, q, foot.frame)


def cone(foot: Foot, friction: Any, xp: Any = jnp) -> Any:
    """The matrix whose product with a wrench is at most zero, in newtons, if the foot holds.

    Four rows are a pyramid inside the friction cone. A sole has four more for its centre of
    pressure and eight for its twist: the wrench cone of Caron, Pham and Nakamura (2015).
    """
    slope, signs = friction / np.sqrt(2), (1, -1)
    rows = [[s, 0, -slope] for s in signs] + [[0, s, -slope] for s in signs]
    if not foot.reach:
        return xp.array(rows)
    x, y = foot.reach
    rows = [[*row, 0, 0, 0] for row in rows]
    rows += [[0, 0, -1, s / y, 0, 0] for s in signs] + [[0, 0, -1, 0, s / x, 0] for s in signs]
    for a, b, s in itertools.product(signs, repeat=3):
        twist = [a * y, b * x, -slope * (x + y), s * a * slope, s * b * slope, s]
        rows.append([entry / (x + y) for entry in twist])
    return xp.array(rows)
