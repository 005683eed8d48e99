import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any

import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxility._base import Array, JaxilityError, checks, choose, choose_keys
from jaxility._problem import Problem
from jaxility.robot import ArticulatedRobot, Robot, attitude_error, rest_state
from jaxility.templates._options import Options
from jaxility.templates._terms import Cost, ThroughoutCost
from jaxility.templates._tracking import Follower, tracking

_WEIGHTS = {"position": 1000.0, "orientation": 100.0, "com": 1000.0, "posture": 100.0}


@dataclass(frozen=True, eq=False)
class Task:
    """Something for whole-body control to bring to a target.

    `kind` is "position" or "orientation" of a `frame`, "com" or "posture". The target is a point in
    the world, a quaternion (w, x, y, z) or the joints' positions; by default, its value at `x_ref`.

    Under HierarchicalWBC a lower `priority` strictly wins, and the task asks for an acceleration of
    `stiffness` times its error plus `damping` times that error's rate.
    """

    kind: str
    frame: str | None = None
    _: KW_ONLY
    target: ArrayLike | None = None
    weight: ArrayLike | None = None
    priority: int = 0
    stiffness: float | None = None
    damping: float | None = None


@dataclass(frozen=True, eq=False)
class Goal:
    """A task, checked against a robot."""

    task: Task
    kind: str
    frame: str
    priority: int
    measure: Callable[[Any], Any]
    """Its value at a configuration."""
    target: Array | None


class WbcOptions(Options, frozen=True):
    tasks: Any = None


def wbc(robot: Robot, /, **options: Any) -> Problem:
    """Weighted tasks, under joint and effort limits. Each task's target is a parameter of its name.

    `R` weighs the effort beyond what holds the robot still.
    """
    given = WbcOptions.read(robot, "WBC", options)
    if not isinstance(robot, ArticulatedRobot):
        raise JaxilityError(
            f"WBC needs links and joints, as from Robot.from_file; {robot.name} has none"
        )
    q = checks.vector("x_ref", given.over(x_ref=rest_state(robot)).x_ref, robot.nx)[: robot.nq]
    goals = read_tasks(robot, given.over(tasks={"posture": Task("posture")}).tasks, least=1)
    gains = (gain for goal in goals.values() for gain in (goal.task.stiffness, goal.task.damping))
    if len({goal.priority for goal in goals.values()}) > 1 or any(g is not None for g in gains):
        raise JaxilityError(
            "WBC weighs its tasks over a horizon, so they have no priority, stiffness or damping. "
            "For those, use the template HierarchicalWBC."
        )

    costs, targets, followers = {}, {}, dict[str, Follower]()
    for name, goal in goals.items():
        with about_task(name):
            costs[name], targets[name], follower = _cost(robot, name, goal, q)
        followers |= {name: follower} if follower else {}

    # Weighing efforts by the accelerations that they cause suits a heavy arm and a light one alike.
    # What it takes to creep against damping and friction counts as a slight one.
    def drag(q: Any) -> Any:
        still = jnp.zeros(robot.nv)
        return robot.inverse_dynamics(q, still + 0.2, still) - robot.inverse_dynamics(
            q, still, still
        )

    masses = np.diag(robot._exactly(robot.mass_matrix, q))
    inertia = np.maximum(masses, np.abs(robot._exactly(drag, q)) / 2)[robot._driven]
    given = given.over(Q=np.repeat([0.01, 2.0], [robot.nq, robot.nv]), R=0.002 / inertia**2)
    given = given.after(costs=costs, params=checks.named_arrays(targets))
    feedforward = lambda x, _: robot.holding_input(x[: robot.nq])
    return tracking(robot, "WBC", given, feedforward, followers)


def read_tasks(robot: ArticulatedRobot, tasks: object, least: int = 0) -> dict[str, Goal]:
    if (
        not isinstance(tasks, Mapping)
        or len(tasks) < least
        or not all(isinstance(n, str) for n in tasks)
    ):
        raise JaxilityError(f"tasks must map names to jaxility.Task objects; got {tasks!r}")
    goals = {}
    for name, task in tasks.items():
        with about_task(name):
            goals[name] = _goal(robot, task if isinstance(task, Task) else _from_table(task))
    return goals


@contextlib.contextmanager
def about_task(name: str) -> Iterator[None]:
    try:
        yield
    except JaxilityError as error:
        raise JaxilityError(f"task {name!r}: {error}") from None


def _from_table(table: object) -> Task:
    given = choose_keys("key", table, [field.name for field in fields(Task)])
    return Task(given.pop("kind", None), **given)


def _goal(robot: ArticulatedRobot, task: Task) -> Goal:
    kind, frame, target = choose("kind", task.kind, _WEIGHTS), task.frame or "", None
    if (kind in ("position", "orientation")) != (task.frame is not None):
        raise JaxilityError(f"a {kind} task {'takes no' if frame else 'needs a'} frame")
    if task.frame is not None:
        robot._frame(task.frame)
    measures: dict[str, Callable[[Any], Any]] = {
        "position": lambda q: robot.frame_pose(q, frame).position,
        "orientation": lambda q: robot.frame_pose(q, frame).quaternion,
        "com": robot.centre_of_mass,
        "posture": lambda q: q[robot.nq - len(robot.joint_names) :],
    }
    if task.target is not None:
        size = {"orientation": 4, "posture": len(robot.joint_names)}.get(kind, 3)
        target = checks.vector("target", task.target, size)
        checks.attitudes("target", target, [0] if kind == "orientation" else [])
    priority = checks.integer("priority", task.priority, -(10**6), 10**6)
    return Goal(task, kind, frame, priority, measures[kind], target)


def _cost(
    robot: ArticulatedRobot, name: str, goal: Goal, q: Array
) -> tuple[Cost, Array, Follower | None]:
    def residual(x: Any, u: Any, params: Any) -> Any:
        value, turns = goal.measure(x[: robot.nq]), goal.kind == "orientation"
        return attitude_error(value, params[name]) if turns else value - params[name]

    cost = ThroughoutCost(
        residual, _WEIGHTS[goal.kind] if goal.task.weight is None else goal.task.weight
    )
    if goal.target is not None:
        return cost, goal.target, None
    return cost, robot._exactly(goal.measure, q), lambda x: goal.measure(x[: robot.nq])
