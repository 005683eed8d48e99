"""What befalls a robot on the ground: pushes, and falls."""

import numpy as np

from jaxility import templates
from jaxility._base import Array, JaxilityError
from jaxility._loops._schedule import Schedule
from jaxility.manifest import Manifest, RobotRecord
from jaxility.robot import BASE_VELOCITY

_FURTHEST_TILT = np.radians(60)


def pushes(robot: RobotRecord, schedule: Schedule) -> dict[int, Array]:
    """Each as a change of the whole state."""
    changes = {step: np.zeros(robot.nx) for step in schedule.pushes}
    for step, push in schedule.pushes.items():
        changes[step][pushed_entries(robot, step, len(push))] = push
    return changes


def pushed_entries(robot: RobotRecord, step: int, count: int) -> list[int]:
    names = robot.state_names
    base = [names.index(name) for name in BASE_VELOCITY if name in names]
    places = {n: base[:n] for n in (3, 6) if set(BASE_VELOCITY[:n]) <= set(names)}
    places[robot.nx] = list(range(robot.nx))
    if count not in places:
        of_base = "".join(f"{n} for {', '.join(BASE_VELOCITY[:n])}; or " for n in list(places)[:-1])
        raise JaxilityError(
            f"the push at step {step} has {count} entries. {robot.name} takes {of_base}"
            f"{robot.nx} for its whole state."
        )
    return places[count]


def can_fall(manifest: Manifest) -> bool:
    """Even with no floor to hit."""
    return _has_base(manifest.robot) and manifest.problem.template not in templates.WITHOUT_CONTACT


def _has_base(robot: RobotRecord) -> bool:
    return set(BASE_VELOCITY) <= set(robot.state_names) and robot.quaternions[:1] == (3,)


class FallWatch:
    """A base has fallen at half of its height, or tipped by 60°, beyond anything asked of it.

    A robot that need not stand, as one that flies, must also have hit the ground.
    """

    def __init__(self, manifest: Manifest, schedule: Schedule, plant: object) -> None:
        scene, self._plant, self._x_ref = getattr(plant, "scene", None), plant, schedule.x_ref
        self._watching, self._stands = _has_base(manifest.robot), can_fall(manifest)
        self._floor = scene.floor if scene and schedule.plant == "mujoco" else 0.0
        if self._watching and "feet" in manifest.robot.defaults:
            self._floor = float(schedule.params["feet"][..., 2].min())
        self._reached, self._asked, self._leaning = -np.inf, np.inf, 0.0
        self._start = schedule.x0

    def how_it_fell(self, step: int, x: Array) -> str | None:
        """`x` is the state after that step."""
        if not self._watching or not np.isfinite(x[:7]).all():
            return None
        goal = self._x_ref[step]
        self._reached = max(self._reached, self._start[2], x[2])
        self._asked = min(self._asked, goal[2])
        self._leaning = max(self._leaning, _tilt(goal, self._start))
        if not (self._stands or getattr(self._plant, "grounded", False)):
            return None
        height, proper = x[2] - self._floor, min(self._reached, self._asked) - self._floor
        if proper > 0 and height < proper / 2:
            return f"its base is {height:.2g} m above the floor, from {proper:.2g} m"
        if _tilt(x, self._start) > self._leaning + _FURTHEST_TILT:
            return f"its base has tipped by {np.degrees(_tilt(x, self._start)):.0f}°"
        return None


def _tilt(x: Array, other: Array) -> float:
    """The angle between the two bases' senses of up, which no turn about the vertical changes."""

    def up(w: float, i: float, j: float, k: float) -> Array:
        return np.array([2 * (i * k - w * j), 2 * (j * k + w * i), w * w - i * i - j * j + k * k])

    first, second = up(*x[3:7]), up(*other[3:7])
    lengths = np.linalg.norm(first) * np.linalg.norm(second)
    return float(np.arccos(np.clip(first @ second / (lengths or 1), -1, 1)))
