"""A mechanism as its source describes it. Every importer yields one of these."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from jaxility._base import Array

OPEN = (-math.inf, math.inf)


@dataclass(frozen=True, eq=False, kw_only=True)
class Joint:
    name: str
    kind: Literal["revolute", "prismatic", "ball", "free"]
    axis: Array = field(default_factory=lambda: np.array([0.0, 0, 1]))
    anchor: Array = field(default_factory=lambda: np.zeros(3))
    """This and `axis` are in the link's frame."""
    zero: float = 0
    """The joint's position when the link is at its placement."""
    limits: tuple[float, float] = OPEN
    stops: tuple[float, float] = OPEN
    """Where it can go no further, which may be beyond its `limits`."""
    speed: float = math.inf
    effort: tuple[float, float] | None = OPEN
    """`None` if nothing drives the joint."""
    armature: float = 0
    damping: float = 0
    friction: float = 0
    stiffness: float = 0
    rest: float = 0
    """Where its spring is relaxed."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Link:
    name: str
    parent: int | None
    """The position of an earlier link, or `None` for the world."""
    placement: Array
    joints: tuple[Joint, ...] = ()
    mass: float = 0
    centre: Array = field(default_factory=lambda: np.zeros(3))
    inertia: Array = field(default_factory=lambda: np.zeros((3, 3)))
    """About the centre of mass, in the link's axes."""


@dataclass(frozen=True)
class Omission:
    """Something in the source that the dynamics leave out."""

    text: str
    joints: tuple[str, ...] = ()
    """Locking all of these makes it moot."""
    fatal: bool = False


@dataclass(frozen=True, eq=False)
class Origin:
    """The calibrated model that a mechanism was taken from."""

    tool: str
    handle: str
    calibration: str
    provenance: tuple[tuple[str, ...], ...]


@dataclass(frozen=True, eq=False)
class Mechanism:
    name: str
    links: tuple[Link, ...]
    gravity: Array = field(default_factory=lambda: np.array([0, 0, -9.81]))
    omissions: tuple[Omission, ...] = ()
    names_drives: bool = False
    """Whether the source says which joints are driven. If not, all are taken to be."""
    has_ground: bool = False
    """Whether the source has something fixed that the mechanism could stand on."""
    origin: Origin | None = None
    scene: Callable[[Any, Mapping[str, float], Array, bool], Any] | None = None
    """MuJoCo's model of the source, given the tree, the locked joints, a configuration at rest,
    and whether to read the shapes."""


def transform(rotation: ArrayLike | None = None, translation: ArrayLike = 0) -> Array:
    result = np.eye(4)
    result[:3, 3] = translation
    if rotation is not None:
        result[:3, :3] = rotation
    return result
