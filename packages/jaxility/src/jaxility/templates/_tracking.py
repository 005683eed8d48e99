"""TrackingMPC, which every other template is built on, and LQR."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxility._base import Array, JaxilityError, checks, unknown, warn
from jaxility._problem import RATE_COST, CostTerm, Following, Grid, Method, Problem, is_finite_at
from jaxility.lowering import Lowered, lower
from jaxility.robot import (
    ArticulatedRobot,
    Region,
    Robot,
    default_parameters,
    discretise,
    rest_state,
)
from jaxility.templates._options import Options
from jaxility.templates._stages import StageValues
from jaxility.templates._terms import Objective, joined, make_terms, targets_of

SAFEGUARDED_ITERATIONS = 30
MAX_PARAMETERS = 300_000
LEAST_SHARED = 1024
"""Entries in all. Fewer cost little to keep for each stage, as a time-varying model's must be."""

type Follower = Callable[[Any], Any]
"""A setting as a JAX function of `x_ref`."""


class LqrOptions(Options, frozen=True):
    x_op: Any = None
    u_op: Any = None


def tracking_mpc(robot: Robot, /, **options: Any) -> Problem:
    """Follow references with the nonlinear dynamics."""
    return tracking(robot, "TrackingMPC", Options.read(robot, "TrackingMPC", options))


def lqr(robot: Robot, /, **options: Any) -> Problem:
    """Follow references with the dynamics linearised at `x_op` and `u_op`.

    The operating point and the references each default to the other.
    """
    given = LqrOptions.read(robot, "LQR", options)
    point = {
        name: checks.vector(f"{name}_op", value, size)
        for name, value, size in (("x", given.x_op, robot.nx), ("u", given.u_op, robot.nu))
        if value is not None
    }
    problem = tracking(robot, "LQR", given.over(**{f"{n}_ref": v for n, v in point.items()}))
    if "x" in point and "u_ref" in problem.following.settings:
        point["u"] = _holding_input(robot, point["x"])
    x_op, u_op = point.get("x", problem.x_ref), point.get("u", problem.u_ref)
    if not is_finite_at(problem, x_op, u_op, default_parameters(robot)):
        raise JaxilityError(
            f"the dynamics or their derivatives are not finite at the operating point "
            f"x = {x_op.tolist()}, u = {u_op.tolist()}. Choose another with x_op and u_op."
        )
    follows = (*problem.following.settings, *(f"{n}_op" for n in "xu" if n not in point))
    following = replace(problem.following, settings=follows)
    return replace(problem, operating_point=(x_op, u_op), following=following)


def tracking(
    robot: Robot,
    template: str,
    options: Options,
    feedforward: Callable[[Any, Any], Any] | None = None,
    targets: Mapping[str, Follower] | None = None,
) -> Problem:
    """`targets` are the parameters that follow `x_ref`."""
    nx, nu = robot.nx, robot.nu
    follows = ["Q_terminal"] * (options.Q_terminal is None)
    limits = {name: getattr(robot, name) for name in ("x_min", "x_max", "u_min", "u_max")}
    options = options.over(x_ref=rest_state(robot), **limits)
    options = options.model_copy(update={"costs": _reweighed(options)})

    grid = Grid(robot.dt, options.time_steps or (robot.dt,) * options.horizon, options.delay)
    if (ahead := sum(grid.time_steps)) < 0.999 * grid.dt:
        warn(f"time_steps look {ahead:g} s ahead, less than one sample of {grid.dt:g} s")
    economic = any(isinstance(cost, Objective) for cost in options.costs.values())
    method, stages = _method(options, economic), StageValues(grid.horizon)

    x_min, x_max = stages.bounds("x", options.x_min, options.x_max, nx)
    u_min, u_max = stages.bounds("u", options.u_min, options.u_max, nu)
    lowest = np.append(stages.widest("x_min", x_min), stages.widest("u_min", u_min))
    highest = np.append(stages.widest("x_max", x_max), stages.widest("u_max", u_max))
    if (lowest[nx:] < robot.u_min).any() or (highest[nx:] > robot.u_max).any():
        warn(f"the options let the input pass {robot.name}'s own limits")
    Q, R = (
        stages.weights("Q", options.Q, nx),
        stages.weights("R", options.R, nu, definite=not economic),
    )
    Q_terminal = checks.weight("Q_terminal", options.over(Q_terminal=Q[-1]).Q_terminal, nx)

    x_ref = checks.vector("x_ref", options.x_ref, nx)
    checks.attitudes("x_ref", x_ref, robot.quaternions)
    targets = {n: f for n, f in (targets or {}).items() if n not in options.param_values}
    followers = list(targets.values())
    if isinstance(robot, ArticulatedRobot) and not feedforward and options.u_ref is None:
        u_ref = _holding_input(robot, x_ref)
        follows.append("u_ref")
        followers.insert(0, lambda x: robot.holding_input(x[: robot.nq]))
    else:
        u_ref = checks.vector("u_ref", options.over(u_ref=np.zeros(nu)).u_ref, nu)

    parameters, rate = _parameters(robot, options), options.R_rate
    plain = not (options.costs or robot.quaternions or feedforward) and rate is None
    costs, constraints, terms, outputs = (
        ({}, {}, None, None)
        if plain and not options.constraints and method.hessian != "exact"
        else make_terms(
            robot, parameters, options.costs, options.constraints, rate, feedforward, stages
        )
    )
    l1, l2 = options.x_l1, options.x_l2
    if robot.soft_limits and l1 is None and l2 is None:
        l1 = l2 = 10 * _largest_weight(Q, Q_terminal, costs, stages)
        follows += ["x_l1", "x_l2"]
    x_l1, x_l2 = checks.penalties(("x_l1", "x_l2"), l1, l2, nx)

    region = Region(lowest, highest, np.append(x_ref, u_ref))
    dynamics, integrator, stage_substeps = discretise(robot, region, grid.time_steps)
    last_slope = max(dynamics.jacobian.sparsity_out(0).get_col(), default=0)
    if last_slope < dynamics.function.numel_in(0) and template != "Estimator":
        warn(f"{robot.name}: the dynamics have no slope in u, so the controller cannot steer")
    return Problem(
        name=robot.name,
        template=template,
        grid=grid,
        method=method,
        parameters=parameters,
        shared_parameters=_shared(options, parameters, targets, dynamics, terms),
        dynamics=dynamics,
        integrator=integrator,
        stage_substeps=stage_substeps,
        quaternions=robot.quaternions,
        signless=robot._signless,
        Q=Q[0],
        R=R[0],
        Q_terminal=Q_terminal,
        x_ref=x_ref,
        u_ref=u_ref,
        costs=costs,
        plain_tracking=plain,
        x_min=x_min,
        x_max=x_max,
        u_min=u_min,
        u_max=u_max,
        x_l1=x_l1,
        x_l2=x_l2,
        constraints=constraints,
        terms=terms,
        # Second derivatives need the terms whole.
        outputs=None if economic or method.hessian == "exact" else outputs,
        following=Following(tuple(follows), tuple(targets), *_as_one(followers, nx)),
        stage_values=stages.kept,
        by_stage=_by_stage(options.by_stage, bool(stages.kept) or not grid.uniform),
    )


def _method(options: Options, economic: bool) -> Method:
    automatic = "exact" if economic else "gauss-newton"
    return Method(
        iterations=options.iterations or SAFEGUARDED_ITERATIONS,
        safeguarded=options.iterations is None,
        tolerance=options.tolerance,
        hessian=automatic if options.hessian == "auto" else options.hessian,
        step_budget=options.step_budget,
    )


def _by_stage(given: bool | None, needed: bool) -> bool | None:
    if needed and given is False:
        raise JaxilityError(
            "by_stage cannot be false: these stages differ in their steps, weights or limits"
        )
    return needed or given


def _largest_weight(
    Q: Array, Q_terminal: Array, costs: Mapping[str, CostTerm], stages: StageValues
) -> float:
    running = (stages.kept.get(("weight", name), cost.weight) for name, cost in costs.items())
    weights = Q, Q_terminal, *running, *(cost.terminal_weight for cost in costs.values())
    return float(max(1, *(np.abs(weight).max() for weight in weights)))


def _reweighed(options: Options) -> dict[str, Any]:
    costs = dict(options.costs)
    for name, weight in options.cost_weights.items():
        if name not in costs:
            raise unknown("cost", name, costs)
        costs[name] = replace(costs[name], weight=weight)
    return costs


def _parameters(robot: Robot, options: Options) -> dict[str, Array]:
    """The robot's, the options', and then the costs' targets."""
    joined("cost", options.costs, {RATE_COST: None})
    parameters = joined("parameter", robot.params or {}, options.params)
    parameters = joined("parameter", parameters, checks.named_arrays(targets_of(options.costs)))
    for name, value in options.param_values.items():
        if name not in parameters:
            raise unknown("parameter", name, parameters)
        if value.shape != parameters[name].shape:
            raise JaxilityError(
                f"parameter {name!r} must have shape {parameters[name].shape}; got {value.shape}"
            )
        parameters[name] = value
    if (count := checks.flatten(parameters).size) > MAX_PARAMETERS:
        raise JaxilityError(
            f"the parameters have {count:,} entries in all, past the limit of {MAX_PARAMETERS:,}. "
            "Close over those that need not change at run time."
        )
    return parameters


def _shared(
    options: Options,
    parameters: Mapping[str, Array],
    targets: Collection[str],
    dynamics: Lowered,
    terms: Lowered | None,
) -> tuple[str, ...]:
    """Those named, or else those that hold a network's matrices or a long table."""
    if (named := options.shared_params) is not None:
        for name in named:
            if name not in parameters:
                raise unknown("parameter", name, parameters)
            if name in targets:
                raise JaxilityError(
                    f"{name!r} follows x_ref stage by stage, so it cannot be shared"
                )
        return tuple(name for name in parameters if name in named)
    marks = np.zeros(checks.flatten(parameters).size, bool)
    for own in (dynamics.held_whole[2], *(terms.held_whole[3:4] if terms else ())):
        marks[: len(own)] |= own
    found = [n for n, own in checks.unflatten(marks, parameters).items() if own.any()]
    found = [name for name in found if name not in targets]
    return tuple(found) if sum(parameters[name].size for name in found) >= LEAST_SHARED else ()


def _holding_input(robot: Robot, x: Array) -> Array:
    assert isinstance(robot, ArticulatedRobot)
    return robot._exactly(robot.holding_input, x[: robot.nq])


def _as_one(followers: list[Follower], nx: int) -> tuple[Any, Follower | None]:
    """In CasADi, and in JAX."""

    def together(x_ref: Any) -> Any:
        return jnp.concatenate([jnp.ravel(follower(x_ref)) for follower in followers])

    if not followers:
        return None, None
    return lower(together, np.zeros(nx), differentiate=0).function, together
