"""HierarchicalWBC: the efforts for this instant, from tasks in strict order."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxility._base import Array, JaxilityError, checks, choose_keys
from jaxility._problem import (
    ConstraintTerm,
    CostTerm,
    Following,
    Friction,
    Grid,
    Hierarchy,
    Method,
    Problem,
    state_error,
)
from jaxility.lowering import lower
from jaxility.robot import (
    GRAVITY,
    ArticulatedRobot,
    Robot,
    cone,
    lower_residual,
    on_ground,
    read_feet,
    read_stance,
    support,
)
from jaxility.templates._legs import Legs, size_of
from jaxility.templates._levels import REFERENCE, Levels, foot_of
from jaxility.templates._options import Options
from jaxility.templates._terms import joined
from jaxility.templates._whole_body import Goal, about_task, read_tasks

NAME = "HierarchicalWBC"
MAX_TASKS = 64
_OF_FEET = "stance", "friction", "force_min", "force_max"
_OPTIONS = (
    *("tasks", "feet", *_OF_FEET, "step_budget"),
    *("x_ref", "u_ref", "x_min", "x_max", "u_min", "u_max"),
)
# Natural frequencies, in those of a pendulum of the robot's size, and at most in samples a second.
_FREQUENCIES = {"com": (1.5, 0.1), "foot": (10, 0.2), "limit": (20, 0.25), "other": (3, 0.1)}
_BASE_WEIGHT, _LEAST_DAMPING = 10, 1e-6
_BRAKING = 0.25
"""Of a joint's effort. Gravity and the other joints take the rest."""


def hierarchical_wbc(robot: Robot, /, **options: Any) -> Problem:
    """Tasks in strict order, under the dynamics, the contacts and the limits, with no horizon."""
    if not isinstance(robot, ArticulatedRobot):
        name = getattr(robot, "name", repr(robot))
        raise JaxilityError(
            f"{NAME} needs links and joints, as from Robot.from_file; {name} has none"
        )
    given = _read(options)
    legs = Legs(robot, read_feet(robot, given["feet"]) if "feet" in given else ())
    x_ref, nq = _reference(legs, given), robot.nq
    goals = read_tasks(robot, given.get("tasks", {}))
    if len(goals) > MAX_TASKS:
        raise JaxilityError(f"there are {len(goals)} tasks, and the most is {MAX_TASKS}")

    parameters = _parameters(legs, goals, given)
    levels = Levels(legs, goals, parameters, x_ref[:nq], 2 * _frequency(robot, "other"))
    following, u_ref = _follow(legs, levels, goals, parameters, x_ref, given.get("u_ref"))
    x_min, x_max = _state_limits(robot, given)
    u_min, u_max = checks.box(
        "u", given.get("u_min", robot.u_min), given.get("u_max", robot.u_max), robot.nu
    )
    if len(legs.feet) > 2 or any(foot.reach for foot in legs.feet):  # or it balances by moving
        support(robot, legs.feet, x_ref[:nq], float(parameters["friction"]), (u_min, u_max))

    p, constraints = checks.flatten(parameters), _variables(legs, given)
    resting = np.concatenate([np.clip(0, c.lower, c.upper) for c in constraints.values()])

    def terms(x: Any, last_u: Any, u: Any, p: Any, x_ref: Any, u_ref: Any) -> Any:
        """For scoring a run, which knows no accelerations or wrenches."""
        tasks = levels.errors(x, x_ref, checks.unflatten(p, parameters))
        errors = state_error(x, x_ref, robot.quaternions, ()), u - u_ref, *tasks
        return jnp.concatenate(errors), jnp.asarray(resting)

    Q = np.diag(np.repeat([float(not goals), 0], [nq, robot.nv]))
    weights = {name: np.diag(parameters[f"{name}_weight"]) for name in goals}
    return Problem(
        name=robot.name,
        template=NAME,
        grid=Grid(robot.dt, (robot.dt,)),
        method=Method(
            1, False, None, step_budget=Options(**_only(given, "step_budget")).step_budget
        ),
        parameters=parameters,
        shared_parameters=(),
        dynamics=lower_residual(robot),
        integrator=None,
        stage_substeps=(1,),
        quaternions=robot.quaternions,
        signless=(),
        Q=Q,
        R=np.zeros((robot.nu, robot.nu)),
        Q_terminal=0 * Q,
        x_ref=x_ref,
        u_ref=u_ref,
        costs={
            n: CostTerm(W, 0 * W, False, priority=goals[n].priority) for n, W in weights.items()
        },
        plain_tracking=False,
        x_min=x_min,
        x_max=x_max,
        u_min=u_min,
        u_max=u_max,
        x_l1=np.full(robot.nx, np.inf),
        x_l2=np.zeros(robot.nx),
        constraints=constraints,
        terms=lower(terms, x_ref, u_ref[:0], u_ref, p, x_ref, u_ref, differentiate=0),
        following=following,
        stage_values={},
        by_stage=False,
        hierarchy=_hierarchy(legs, levels, parameters, x_ref, np.minimum(-u_min, u_max)),
    )


def _only(given: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {name: given[name] for name in names if name in given}


def _read(options: Mapping[str, Any]) -> dict[str, Any]:
    given = choose_keys("option", options, dict.fromkeys((*_OPTIONS, *Options.model_fields)))
    given = {name: value for name, value in given.items() if value is not None}
    for name in (name for name in given if name not in _OPTIONS):
        raise JaxilityError(
            f"{NAME} solves its tasks for one instant, so it has no {name}. Its options are "
            f"{', '.join(_OPTIONS)}."
        )
    for name in () if "feet" in given else _only(given, *_OF_FEET):
        raise JaxilityError(f"{name} is for feet, and none are given")
    return given


def _frequency(robot: ArticulatedRobot, kind: str) -> float:
    pendulums, samples = _FREQUENCIES[kind]
    return min(pendulums * float(np.sqrt(GRAVITY / size_of(robot))), samples / robot.dt)


def _reference(legs: Legs, given: Mapping[str, Any]) -> Array:
    robot = legs.robot
    if "x_ref" not in given:
        q = read_stance(robot, legs.feet, given.get("stance")) if legs.feet else robot.neutral
        return np.pad(q, (0, robot.nv))
    if "stance" in given:
        raise JaxilityError("stance is x_ref at rest; give one of them")
    x_ref = checks.vector("x_ref", given["x_ref"], robot.nx)
    checks.attitudes("x_ref", x_ref, robot.quaternions)
    return x_ref


def _state_limits(robot: ArticulatedRobot, given: Mapping[str, Any]) -> tuple[Array, Array]:
    box = checks.box(
        "x", given.get("x_min", robot.x_min), given.get("x_max", robot.x_max), robot.nx
    )
    base = [*range(7), *range(robot.nq, robot.nq + 6)] * robot._tree.floating
    for i in (i for i in base if np.isfinite(box[0][i]) or np.isfinite(box[1][i])):
        raise JaxilityError(f"{NAME} can limit only the joints, and not {robot.state_names[i]}")
    return box


def _parameters(
    legs: Legs, goals: Mapping[str, Goal], given: Mapping[str, Any]
) -> dict[str, Array]:
    """Those that follow `x_ref` are zero for now."""
    robot, count = legs.robot, len(legs.feet)

    def gains(name: str, kind: str, size: int, weight: Any, stiffness: Any, damping: Any) -> Any:
        spring = _unsigned(
            "stiffness", _frequency(robot, kind) ** 2 if stiffness is None else stiffness, 1
        )
        damper = _unsigned("damping", 2 * np.sqrt(spring) if damping is None else damping, 1)
        # Beyond these, a double integrator under a held input is unstable.
        if damper * robot.dt >= 2 or 0 < 2 * damper <= spring * robot.dt or damper == 0 < spring:
            raise JaxilityError(
                f"stiffness {spring[0]:g} and damping {damper[0]:g} are unstable at dt={robot.dt}: "
                f"the damping must lie between stiffness * dt / 2 and 2 / dt"
            )
        return {
            f"{name}_acceleration": np.zeros(size),
            f"{name}_weight": _unsigned("weight", 1 if weight is None else weight, size),
            f"{name}_stiffness": spring[0],
            f"{name}_damping": damper[0],
        }

    parameters: dict[str, Any] = {}
    if count:
        friction = checks.positive("friction", given.get("friction", 0.6))
        parameters = {
            "contact": np.ones(count),
            "friction": friction,
            "forces": np.zeros(3 * count),
        }
    weight = np.where(np.arange(robot.nv) < robot.nv - len(robot.joint_names), _BASE_WEIGHT, 1)
    parameters |= gains(REFERENCE, "other", robot.nv, weight, None, None)
    for name, goal in goals.items():
        task, size = goal.task, len(robot.joint_names) if goal.kind == "posture" else 3
        kind = "com" if goal.kind == "com" and count else "other"
        kind = kind if foot_of(legs, goal) is None else "foot"
        target = (
            np.zeros(size + (goal.kind == "orientation")) if goal.target is None else goal.target
        )
        with about_task(name):
            own = gains(name, kind, size, task.weight, task.stiffness, task.damping)
            own = {name: target, f"{name}_velocity": np.zeros(size), **own}
            parameters = joined("parameter", parameters, own)
    return checks.named_arrays(parameters)


def _unsigned(what: str, given: object, size: int) -> Array:
    values = checks.vector(what, checks.broadcast(what, given, size), size)
    if (values < 0).any():
        raise JaxilityError(f"{what} must not be negative; got {given!r}")
    return values


def _follow(
    legs: Legs,
    levels: Levels,
    goals: Mapping[str, Goal],
    parameters: dict[str, Array],
    x_ref: Array,
    u_ref: object,
) -> tuple[Following, Array]:
    """And the input reference. This fills in the parameters that follow."""
    nq = legs.robot.nq
    untargeted = {name: goal for name, goal in goals.items() if goal.target is None}

    def followers(x_ref: Any) -> dict[str, Any]:
        q, v = x_ref[:nq], x_ref[nq:]
        values = {f"{REFERENCE}_acceleration": 0 * v}
        for name, goal in untargeted.items():
            velocity = (levels.jacobian(goal, q) * v).sum(axis=1)
            values |= {name: goal.measure(q), f"{name}_velocity": velocity}
            values[f"{name}_acceleration"] = jnp.zeros_like(velocity)
        return values

    names = list[str]()

    def together(x_ref: Any) -> Any:
        values = followers(x_ref)
        names[:] = values
        holding = [legs.holding_input(x_ref[:nq])] * (u_ref is None)
        return jnp.concatenate([*holding, *values.values()])

    function = lower(together, x_ref, differentiate=0).function
    holding, rest = np.split(function(x_ref).full().ravel(), [legs.robot.nu * (u_ref is None)])
    parameters |= checks.named_arrays(checks.unflatten(rest, {n: parameters[n] for n in names}))
    following = Following(("u_ref",) * (u_ref is None), tuple(names), function)
    return following, checks.vector("u_ref", holding if u_ref is None else u_ref, legs.robot.nu)


def _variables(legs: Legs, given: Mapping[str, Any]) -> dict[str, ConstraintTerm]:
    """As constraints, so that a plan reports them and their limits can be set."""
    names = "force_min", "force_max"
    least, most = checks.box(names, given.get(names[0]), given.get(names[1]), len(legs.feet))
    if (most < 0).any():
        raise JaxilityError(f"force_max must not be negative; got {given['force_max']!r}")
    boxes = {"acceleration": np.outer([-np.inf, np.inf], np.ones(legs.robot.nv))}
    if legs.feet:
        boxes["wrenches"] = np.outer([-np.inf, np.inf], legs.units)
        boxes["wrenches"][:, np.searchsorted(legs.owners, range(len(least))) + 2] = least, most
    return {
        name: ConstraintTerm(
            low, high, np.full(len(low), np.inf), np.zeros(len(low)), False, (True,) * len(low)
        )
        for name, (low, high) in boxes.items()
    }


def _hierarchy(
    legs: Legs, levels: Levels, parameters: Mapping[str, Array], x_ref: Array, strength: Array
) -> Hierarchy:
    robot, joints = legs.robot, len(legs.robot.joint_names)
    names = [[f"{name}_acceleration" for name in level] for level in levels.names]
    rows = [[name for name in level for _ in parameters[name]] for level in names]
    rows += [[""] * len(legs.units)] * bool(legs.feet)
    braking = np.full(robot.nv, np.inf)
    braking[robot._driven] = _BRAKING * np.where(strength > 0, strength, np.inf)

    viscous = levels.drag / levels.inertias  # such a joint takes up a speed at once
    slowness = (1 - viscous) / _frequency(robot, "limit") + viscous * levels.lead * [[2], [1]]

    def next_state(x: Any, u: Any, p: Any) -> Any:
        params = checks.unflatten(p, parameters)
        return legs.next_state(x, u, on_ground(params)) if legs.feet else robot.step(x, u)

    return Hierarchy(
        model=lower(levels.rows, x_ref, x_ref, checks.flatten(parameters), differentiate=0),
        accelerations=robot.nv,
        cone_rows=sum(len(cone(foot, 1, np)) + 1 for foot in legs.feet),
        level_sizes=tuple(map(len, rows)),
        feed_forward=tuple(name for level in rows for name in level),
        variable_units=levels.units,
        effort_units=levels.force_units[robot._driven],
        least_damping=_LEAST_DAMPING,
        limit_rates=1 / slowness[:, -joints:],
        friction=Friction(
            levels.friction[robot._driven], robot._driven, levels.lead[robot._driven], robot._width
        ),
        braking=(braking / levels.inertias)[-joints:],
        next_state=next_state,
    )
