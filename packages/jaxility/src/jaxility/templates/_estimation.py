"""An `Estimator` checked against a robot and its problem, and the template with no controller."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import casadi as ca
import jax.numpy as jnp
import numpy as np

from jaxility._base import Array, JaxilityError, checks, choose_keys, defined_in, unknown
from jaxility._problem import DISTURBANCE, Coordinates, Estimation, Fit, Gate, Problem, disturbed
from jaxility.lowering import Lowered, lower
from jaxility.robot import Preset, Robot
from jaxility.templates._estimator import LOSS_SCALES, Estimator, is_infinite
from jaxility.templates._options import Options
from jaxility.templates._terms import argument_count
from jaxility.templates._tracking import tracking

ALONE = "Estimator"
MAX_MEASURED = MAX_ESTIMATED = 200
_WINDOW, _ITERATIONS, _TOLERANCE, _SHORTEST_TIMEOUT = 10, 20, 0.01, 100
_DOUBT, _LEAST_SHARE = 0.3, 0.05


def without_controller(robot: Robot, /, **options: Any) -> Problem:
    """Only the model, for an estimator that is built alone."""
    preset = robot.options("TrackingMPC") if isinstance(robot, Preset) else {}
    names = "x_ref", "u_ref", "params", "param_values", "shared_params"
    given = {name: preset[name] for name in names if name in preset}
    given |= {n: v for n, v in choose_keys("option", options, names).items() if v is not None}
    given = {"u_ref": np.zeros(robot.nu)} | given
    return tracking(robot, ALONE, Options(Q=0, horizon=1, iterations=1, by_stage=False, **given))


def with_estimation(robot: Robot, problem: Problem, estimator: object) -> Problem:
    if estimator is None:
        if problem.template == ALONE:
            raise JaxilityError(f"the template {ALONE} needs an estimator, a jaxility.Estimator")
        return problem
    if problem.hierarchy:
        raise JaxilityError(
            f"{problem.template} predicts nothing, so it has no model for an estimator. Build one "
            f"alone, with template={ALONE!r}, and give the controller its estimate."
        )
    given, undisturbed = _find(estimator), problem.dynamics
    estimated = _estimated(problem, given)
    problem = disturbed(problem) if given.disturbance else problem
    values = {name: problem.parameters[name] for name in estimated}
    coordinates = _coordinates(robot, (*problem.quaternions, *problem.signless), values)
    sizes = {"x": len(coordinates) - checks.flatten(values).size}
    sizes |= {name: value.size for name, value in values.items()}

    measure = _measure(robot, problem, given)
    whole = lower(measure, problem.x_ref, checks.flatten(problem.parameters), differentiate=0)
    if not 1 <= (ny := whole.function.numel_out(0)) <= MAX_MEASURED:
        raise JaxilityError(f"measure must return 1 to {MAX_MEASURED} numbers; got {ny}")
    known = tuple(name for name in _read(problem, whole) if name not in estimated)
    motion, sensor = _lower(problem, measure, estimated, known)

    start = np.append(_first_state(problem, given, coordinates), checks.flatten(values))
    signs = _keeping_signs(problem, whole, values, start[: problem.nx])
    lower_bounds, upper_bounds = _bounds(robot, given, signs, values, coordinates)
    covariance = (
        _first_doubt(problem, given, values) if given.covariance is None else given.covariance
    )
    for name in set(given.unseen) - set(coordinates.names):
        raise unknown("state in unseen", name, coordinates.names)
    timeout = given.timeout or max(_SHORTEST_TIMEOUT, math.ceil(1 / problem.grid.dt))
    estimation = Estimation(
        alone=problem.template == ALONE,
        estimated=estimated,
        known=known,
        coordinates=coordinates,
        motion=motion,
        sensor=sensor,
        measure=measure,
        measured_quaternions=_measured_quaternions(given, whole, problem, coordinates),
        undisturbed=undisturbed,
        has_disturbance=given.disturbance is not None,
        start=start,
        covariance=checks.covariance("covariance", covariance, sizes, definite=True),
        noise=checks.weight("noise", given.noise, ny, definite=True),
        process_noise=checks.covariance("process_noise", given.process_noise, sizes),
        lower=lower_bounds,
        upper=upper_bounds,
        unseen=tuple(given.unseen),
        gate=Gate(
            None if is_infinite(given.gate) else given.gate,
            given.patience,
            None if is_infinite(timeout) else int(min(timeout, checks.UNLIMITED)),
        ),
        fit=Fit(
            given.loss,
            given.loss_scale or LOSS_SCALES[given.loss],
            (given.horizon or _WINDOW) * (given.method == "MHE"),
            given.iterations or _ITERATIONS,
            given.tolerance or _TOLERANCE,
        ),
    )
    return replace(problem, estimation=estimation)


def _find(given: object) -> Estimator:
    if isinstance(given, str | os.PathLike):
        file, _, name = os.fspath(given).rpartition(":")
        if file.lower().endswith(".py"):
            is_one = lambda value: isinstance(value, Estimator)
            given = defined_in(Path(file).expanduser(), name, "estimator", is_one)
    if not isinstance(given, Estimator):
        raise JaxilityError(
            f"estimator must be a jaxility.Estimator, or 'file.py:name' of one; got {given!r}"
        )
    return given


def _estimated(problem: Problem, given: Estimator) -> tuple[str, ...]:
    made = {*problem.following.targets, *(("contact", "feet") if problem.walk else ())}
    for name in given.params:
        if name not in problem.parameters:
            raise unknown("parameter to estimate", name, problem.parameters)
        if name in made:
            raise JaxilityError(f"the controller makes {name!r} itself, so it cannot be estimated")
        if name == "x" or not problem.parameters[name].size:
            raise JaxilityError(f"{name!r} cannot be estimated: it is empty, or the state's name")
    if given.disturbance and DISTURBANCE in problem.parameters:
        raise JaxilityError(
            f"there is already a parameter named {DISTURBANCE!r}. Estimate that one by naming it "
            "in params, or rename it."
        )
    if (count := sum(problem.parameters[name].size for name in given.params)) > MAX_ESTIMATED:
        raise JaxilityError(f"at most {MAX_ESTIMATED} numbers can be estimated; got {count:,}")
    return (*given.params, *[DISTURBANCE] * bool(given.disturbance))


def _coordinates(
    robot: Robot, attitudes: Sequence[int], values: Mapping[str, Array]
) -> Coordinates:
    names = [*robot.state_names]
    for name, value in values.items():
        names += [f"{name}[{i}]" for i in range(value.size)] if value.ndim else [name]
    rows: list[tuple[str, int, int]] = []
    for j, name in enumerate(names):
        if j in attitudes:
            which = f" of {name}" * (len(attitudes) > 1)
            rows += [(f"turn{which} about {axis}", j, i) for i, axis in enumerate("xyz")]
        elif not any(at < j < at + 4 for at in attitudes):
            rows.append((name, j, -1))
    return Coordinates(*map(tuple, zip(*rows, strict=True)))


def _measure(robot: Robot, problem: Problem, given: Estimator) -> Callable[[Any, Any], Any]:
    function, parameters = given.measure, problem.parameters
    if not callable(function):
        for name in set(function) - set(robot.state_names):
            raise unknown("state to measure", name, robot.state_names)
        entries = np.array([robot.state_names.index(name) for name in function], int)
        return lambda x, p: x[entries]
    count = argument_count(function, 1)

    def measure(x: Any, p: Any) -> Any:
        result = function(*(x, checks.unflatten(p, parameters))[:count])
        try:
            return jnp.asarray(result).astype(x.dtype).ravel()
        except (TypeError, ValueError):
            raise JaxilityError(
                f"measure must return one array; got a {type(result).__name__}. Join several with "
                "`jnp.hstack`."
            ) from None

    return measure


def _read(problem: Problem, measure: Lowered) -> list[str]:
    """The parameters that the dynamics take, and any others that the sensors depend on."""
    x, p = measure.function.sx_in()
    marks = np.array(ca.which_depends(measure.function(x, p), p, 1) if p.numel() else [], bool)
    marks[: problem.dynamics.function.numel_in(2)] = True
    return [name for name, own in checks.unflatten(marks, problem.parameters).items() if own.any()]


def _lower(
    problem: Problem, measure: Any, estimated: Sequence[str], known: Sequence[str]
) -> tuple[Lowered, Lowered]:
    nu, built, dynamics = problem.nu, problem.parameters, problem.dynamics
    unknowns, others = ({name: built[name] for name in names} for names in (estimated, known))

    def parameters(theta: Any, rest: Any) -> Any:
        values = {
            **built,
            **checks.unflatten(theta, unknowns),
            **checks.unflatten(rest[nu:], others),
        }
        return jnp.concatenate([rest[:0], *(jnp.ravel(values[n]) for n in built)], dtype=rest.dtype)

    def motion(first: Any, theta: Any, rest: Any) -> Any:
        p = parameters(theta, rest)[: dynamics.function.numel_in(2)]
        return dynamics.in_jax(first, rest[:nu], p)

    def sensor(x: Any, theta: Any, rest: Any) -> Any:
        return measure(x, parameters(theta, rest))

    tail = np.zeros(checks.flatten(unknowns).size or 1), np.zeros(nu + checks.flatten(others).size)
    return (
        lower(motion, np.zeros(dynamics.function.numel_in(0)), *tail, differentiate=2),
        lower(sensor, np.zeros(problem.nx), *tail, differentiate=2),
    )


def _first_state(problem: Problem, given: Estimator, coordinates: Coordinates) -> Array:
    x0 = checks.vector("x0", problem.x_ref if given.x0 is None else given.x0, problem.nx)
    checks.attitudes("x0", x0, coordinates.attitudes)
    return _with_unit_attitudes(x0, coordinates)


def _with_unit_attitudes(x: Array, coordinates: Coordinates) -> Array:
    x = x.copy()
    for at in coordinates.attitudes:
        x[at : at + 4] /= np.linalg.norm(x[at : at + 4])
    return x


def _first_doubt(problem: Problem, given: Estimator, values: Mapping[str, Array]) -> dict[str, Any]:
    """A parameter may be in any unit, and its process noise is too small to make up for a guess."""
    deviations = {n: np.where(v == 0, 1, _DOUBT * np.abs(v)).ravel() for n, v in values.items()}
    if given.disturbance:
        quarter = (problem.u_max - problem.u_min) / 4
        deviations[DISTURBANCE] = np.where(np.isfinite(quarter) & (quarter > 0), quarter, 1)
    return {"x": 1} | {name: deviation**2 for name, deviation in deviations.items()}


def _keeping_signs(
    problem: Problem, measure: Lowered, values: Mapping[str, Array], x: Array
) -> dict[str, tuple[Array, Array]]:
    """Bounds for each entry at whose zero the model is singular, as it is at a mass of zero. An
    estimate that jumped across would never find its way back, and would reverse the input."""
    built, dynamics, rng = (
        checks.flatten(problem.parameters),
        problem.dynamics,
        np.random.default_rng(0),
    )
    places = checks.unflatten(np.arange(len(built)), problem.parameters)
    first = np.resize(x, dynamics.function.numel_in(0)) + 0.01 * rng.uniform(
        size=dynamics.function.numel_in(0)
    )
    u = problem.u_ref + 0.01 * rng.uniform(size=problem.nu)

    def is_regular(p: Array) -> bool:
        moves = dynamics.function(first, u, p[: dynamics.function.numel_in(2)])
        return bool(moves.is_regular() and measure.function(first[: len(x)], p).is_regular())

    bounds, usable = {}, is_regular(built)
    for name, value in values.items():
        zeroed = (np.where(np.arange(len(built)) == at, 0, built) for at in places[name].flat)
        singular = np.array([usable and not is_regular(p) for p in zeroed])
        least = _LEAST_SHARE * value.ravel()
        bounds[name] = (
            np.where(singular & (least > 0), least, -np.inf),
            np.where(singular & (least < 0), least, np.inf),
        )
    return bounds


def _bounds(
    robot: Robot,
    given: Estimator,
    signs: Mapping[str, tuple[Array, Array]],
    values: Mapping[str, Array],
    coordinates: Coordinates,
) -> tuple[Array, Array]:
    """A soft limit, like a controller's bound, is a wish: the machine may well be beyond it."""
    firm = given.method == "MHE" and not robot.soft_limits
    pairs: dict[str, Any] = {"x": (robot.x_min, robot.x_max) if firm else (None, None)}
    pairs |= signs
    for name, pair in (given.bounds or {}).items():
        if name not in pairs:
            raise unknown("name in bounds", name, pairs)
        if not isinstance(pair, Sequence) or len(pair) != 2:
            raise JaxilityError(f"the bounds of {name!r} must be (lower, upper); got {pair!r}")
        pairs[name] = pair
    sizes = [robot.nx, *(value.size for value in values.values())]
    boxes = (
        checks.box((f"the lower bound of {name}", f"the upper bound of {name}"), low, high, size)
        for (name, (low, high)), size in zip(pairs.items(), sizes, strict=True)
    )
    sides = np.hstack([*boxes])[:, coordinates.values]
    lowest, highest = np.where(np.array(coordinates.axes) < 0, sides, [[-np.inf], [np.inf]])
    return lowest, highest


def _measured_quaternions(
    given: Estimator, measure: Lowered, problem: Problem, coordinates: Coordinates
) -> tuple[int, ...]:
    """Unless they are given: any four entries that all vary, and have unit length everywhere."""
    ny = measure.function.numel_out(0)
    if given.quaternions is not None:
        starts = (checks.integer("a quaternion's start", at, 0, ny - 4) for at in given.quaternions)
        return tuple(sorted(set(starts)))
    states = problem.x_ref + np.random.default_rng(0).normal(size=(8, problem.nx))
    p, found = checks.flatten(problem.parameters), list[int]()
    y = np.hstack(
        [measure.function(_with_unit_attitudes(x, coordinates), p).full() for x in states]
    )
    for at in range(ny - 3):
        with np.errstate(all="ignore"):
            unit = (np.abs(np.linalg.norm(y[at : at + 4], axis=0) - 1) < 1e-5).all()
        if unit and np.ptp(y[at : at + 4], axis=1).all() and not (found and at < found[-1] + 4):
            found.append(at)
    return tuple(found)
