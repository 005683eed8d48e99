from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from jaxility import _checks
from jaxility._errors import JaxilityError
from jaxility._names import choose, choose_keys
from jaxility.robot._robot import Robot, default_parameters
from jaxility.templates._model import Model
from jaxility.templates._problem import Problem
from jaxility.zoo._preset import PresetRobot

MAX_HORIZON, MAX_ITERATIONS = 2000, 10_000
_OPTIONS = (
    *("Q", "R", "Q_terminal", "horizon", "iterations", "tolerance"),
    *("x_ref", "u_ref", "x_min", "x_max", "u_min", "u_max"),
)


def tracking_mpc(robot: Robot, /, **options: Any) -> Problem:
    """Follow references with the nonlinear dynamics."""
    return _tracking(robot, "TrackingMPC", _resolve(robot, options, _OPTIONS))


def lqr(robot: Robot, /, **options: Any) -> Problem:
    """Follow references with the dynamics linearised at `x_op` and `u_op`.

    The operating point and the references each default to the other.
    """
    options = _resolve(robot, options, (*_OPTIONS, "x_op", "u_op"))
    point = []
    for name, size in (("x", robot.nx), ("u", robot.nu)):
        key = f"{name}_op" if f"{name}_op" in options else f"{name}_ref"
        point.append(_checks.vector(key, options.get(key, np.zeros(size)), size))
        options.setdefault(f"{name}_ref", point[-1])
    x_op, u_op = point
    problem = _tracking(robot, "LQR", options)
    model = problem.model.linearised(x_op, u_op, default_parameters(robot))
    return replace(problem, model=model, operating_point=(x_op, u_op))


TEMPLATES: dict[str, Callable[..., Problem]] = {"LQR": lqr, "TrackingMPC": tracking_mpc}


def make_problem(robot: Robot, template: object, options: object) -> Problem:
    make = TEMPLATES[choose("template", template, TEMPLATES)]
    if not isinstance(options, Mapping) or not all(isinstance(name, str) for name in options):
        raise JaxilityError(f"template_options must map names to values; got {options!r}")
    return make(robot, **options)


def _resolve(robot: Robot, given: Mapping[str, Any], known: tuple[str, ...]) -> dict[str, Any]:
    preset = robot.options() if isinstance(robot, PresetRobot) else {}
    chosen = choose_keys("option", given, known)
    return preset | {name: value for name, value in chosen.items() if value is not None}


def _tracking(robot: Robot, template: str, options: Mapping[str, Any]) -> Problem:
    nx, nu, get = robot.nx, robot.nu, options.get
    x_min, x_max = _checks.box("x", get("x_min", robot.x_min), get("x_max", robot.x_max), nx)
    u_min, u_max = _checks.box("u", get("u_min", robot.u_min), get("u_max", robot.u_max), nu)
    Q = _checks.weight("Q", get("Q", 1), nx)
    tolerance = _checks.positive("tolerance", get("tolerance")) if "tolerance" in options else None
    if tolerance is not None and tolerance >= 1:
        raise JaxilityError(f"tolerance is relative, so it must be below 1; got {tolerance}")
    return Problem(
        name=robot.name,
        template=template,
        parameters=robot.params or {},
        horizon=_checks.integer("horizon", get("horizon", 20), 1, MAX_HORIZON),
        iterations=_checks.integer("iterations", get("iterations", 1), 1, MAX_ITERATIONS),
        tolerance=tolerance,
        Q=Q,
        R=_checks.weight("R", get("R", 1), nu, definite=True),
        Q_terminal=_checks.weight("Q_terminal", get("Q_terminal", Q), nx),
        x_ref=_checks.vector("x_ref", get("x_ref", np.zeros(nx)), nx),
        u_ref=_checks.vector("u_ref", get("u_ref", np.zeros(nu)), nu),
        x_min=x_min,
        x_max=x_max,
        u_min=u_min,
        u_max=u_max,
        model=Model.of(robot),
    )
