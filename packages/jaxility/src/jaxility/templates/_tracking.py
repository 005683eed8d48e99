"""TrackingMPC, which every other template is built on, and LQR."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from jaxility import _checks
from jaxility._checks import Array
from jaxility._errors import JaxilityError, ModelWarning
from jaxility._names import choose_keys
from jaxility.robot import ArticulatedRobot, CentroidalRobot, Robot
from jaxility.robot._robot import default_parameters
from jaxility.runtime._tuning import RATE_COST
from jaxility.templates._model import Model
from jaxility.templates._problem import Problem
from jaxility.templates._terms import Constraint, Cost, Terms, make_terms, named
from jaxility.zoo._preset import Preset

MAX_HORIZON, MAX_ITERATIONS = 2000, 10_000
OPTIONS = (
    *("Q", "R", "Q_terminal", "R_rate", "horizon", "iterations", "tolerance"),
    *("x_ref", "u_ref", "x_min", "x_max", "x_l1", "x_l2", "u_min", "u_max"),
    *("costs", "constraints", "params"),
)


def tracking_mpc(robot: Robot, /, **options: Any) -> Problem:
    """Follow references with the nonlinear dynamics."""
    options = resolve(robot, "TrackingMPC", options)
    options.setdefault("u_ref", _holding_input(robot, options.get("x_ref")))
    return tracking(robot, "TrackingMPC", options)


def lqr(robot: Robot, /, **options: Any) -> Problem:
    """Follow references with the dynamics linearised at `x_op` and `u_op`.

    The operating point and the references each default to the other.
    """
    options = resolve(robot, "LQR", options, "x_op", "u_op")

    def point(name: str, default: Array) -> Array:
        key = f"{name}_op" if f"{name}_op" in options else f"{name}_ref"
        chosen = _checks.vector(key, options.get(key, default), len(default))
        options.setdefault(f"{name}_ref", chosen)
        return chosen

    x_op = point("x", rest_state(robot))
    u_op = point("u", _holding_input(robot, x_op))
    problem = tracking(robot, "LQR", options)
    model = problem.model.linearised(x_op, u_op, default_parameters(robot))
    return replace(problem, model=model, operating_point=(x_op, u_op))


def resolve(robot: Robot, template: str, given: Mapping[str, Any], *more: str) -> dict[str, Any]:
    """The options under their proper names, over a zoo robot's own."""
    if not isinstance(robot, Robot):
        raise JaxilityError(f"a template takes a jaxility.Robot; got {robot!r}")
    preset = robot.options(template) if isinstance(robot, Preset) else {}
    chosen = choose_keys("option", given, (*OPTIONS, *more))
    return preset | {name: value for name, value in chosen.items() if value is not None}


def rest_state(robot: Robot) -> Array:
    state = np.zeros(robot.nx)
    state[list(robot.quaternions)] = 1
    if isinstance(robot, ArticulatedRobot | CentroidalRobot):
        state[: len(robot.neutral)] = robot.neutral
    return state


def _holding_input(robot: Robot, x: object) -> Array:
    if not isinstance(robot, ArticulatedRobot):
        return np.zeros(robot.nu)
    state = _checks.vector("x_ref", rest_state(robot) if x is None else x, robot.nx)
    return robot._exactly(robot.holding_input, state[: robot.nq])


def joined(kind: str, first: Mapping[str, Any], second: Mapping[str, Any]) -> dict[str, Any]:
    for name in first.keys() & second.keys():
        raise JaxilityError(f"two {kind}s are named {name!r}; rename yours")
    return {**first, **second}


def tracking(
    robot: Robot,
    template: str,
    options: Mapping[str, Any],
    feedforward: Callable[[Any, Any], Any] | None = None,
) -> Problem:
    nx, nu, get = robot.nx, robot.nu, options.get
    x_min, x_max = _checks.box("x", get("x_min", robot.x_min), get("x_max", robot.x_max), nx)
    u_min, u_max = _checks.box("u", get("u_min", robot.u_min), get("u_max", robot.u_max), nu)
    if (u_min < robot.u_min).any() or (u_max > robot.u_max).any():
        text = f"the options let the input pass {robot.name}'s own limits"
        warnings.warn(text, ModelWarning, stacklevel=5)
    Q, R = _checks.weight("Q", get("Q", 1), nx), _checks.weight("R", get("R", 1), nu, definite=True)
    Q_terminal = _checks.weight("Q_terminal", get("Q_terminal", Q), nx)
    x_ref = _checks.vector("x_ref", get("x_ref", rest_state(robot)), nx)
    u_ref = _checks.vector("u_ref", get("u_ref", np.zeros(nu)), nu)
    _checks.attitudes("x_ref", x_ref, robot.quaternions)
    horizon = _checks.integer("horizon", get("horizon", 20), 1, MAX_HORIZON)
    iterations = _checks.integer("iterations", get("iterations", 1), 1, MAX_ITERATIONS)
    tolerance = _checks.positive("tolerance", get("tolerance")) if "tolerance" in options else None
    if tolerance is not None and tolerance >= 1:
        raise JaxilityError(f"tolerance is relative, so it must be below 1; got {tolerance}")

    parameters, terms = _terms(robot, options, feedforward)
    l1, l2 = get("x_l1"), get("x_l2")
    if robot.soft_limits and l1 is None and l2 is None:
        costs = terms.costs.values() if terms else ()
        weights = [Q, Q_terminal, *(w for c in costs for w in (c.weight, c.terminal_weight))]
        l1 = l2 = 10 * max(1, *(weight.max() for weight in weights))
    x_l1, x_l2 = _checks.penalties(("x_l1", "x_l2"), l1, l2, nx)

    model = Model.of(robot)
    if needed := model.substeps_needed(x_ref, u_ref, default_parameters(robot)):
        warnings.warn(
            f"{robot.name} is too stiff for Runge-Kutta at dt={robot.dt}: at the references, the "
            f"model blows up where the robot settles. Give the Robot substeps={needed} or more.",
            ModelWarning,
            stacklevel=5,
        )
    return Problem(
        name=robot.name,
        template=template,
        model=model,
        parameters=parameters,
        horizon=horizon,
        iterations=iterations,
        tolerance=tolerance,
        Q=Q,
        R=R,
        Q_terminal=Q_terminal,
        x_ref=x_ref,
        u_ref=u_ref,
        x_min=x_min,
        x_max=x_max,
        u_min=u_min,
        u_max=u_max,
        x_l1=x_l1,
        x_l2=x_l2,
        terms=terms,
    )


def _terms(
    robot: Robot, options: Mapping[str, Any], feedforward: Callable[[Any, Any], Any] | None
) -> tuple[dict[str, Array], Terms | None]:
    costs = named(Cost, options.get("costs", {}))
    constraints, rate = named(Constraint, options.get("constraints", {})), options.get("R_rate")
    joined("cost", costs, {RATE_COST: None})
    targets = {name: cost.target for name, cost in costs.items() if cost.target is not None}
    parameters = dict(robot.params or {})
    for more in (options.get("params", {}), targets):
        parameters = joined("parameter", parameters, _checks.named_arrays(more))
    if not (costs or constraints or robot.quaternions or feedforward) and rate is None:
        return parameters, None
    return parameters, make_terms(robot, parameters, costs, constraints, rate, feedforward)
