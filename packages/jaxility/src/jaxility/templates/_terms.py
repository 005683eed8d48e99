"""Costs and constraints written in JAX."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import casadi as ca
import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxility._base import Array, JaxilityError, checks
from jaxility._problem import RATE_COST, ConstraintTerm, CostTerm, Outputs, state_error
from jaxility.lowering import Lowered, LoweringError, lower, shape_of
from jaxility.robot import Robot
from jaxility.templates._stages import StageValues
from jaxpr_core import Source

MAX_ROWS = 500


@dataclass(frozen=True, eq=False)
class Cost:
    """h/2 |residual|²_weight at a stage that lasts h, and 1/2 |residual|²_terminal_weight at last.

    `residual(x, u)` or `residual(x, u, params)` returns an array. One that depends on `u` can have
    no terminal weight. A `target` is subtracted from it, and becomes a parameter with the cost's
    name, to be changed at run time.
    """

    residual: Callable[..., ArrayLike]
    weight: ArrayLike = 1
    _: KW_ONLY
    terminal_weight: ArrayLike = 0
    target: ArrayLike | None = None


class ThroughoutCost(Cost):
    """One whose weight is also its terminal weight, until that is given a value of its own."""


@dataclass(frozen=True, eq=False)
class Objective:
    """h * weight * function at each stage that lasts h or, if `terminal`, weight * function at the
    last alone.

    `function(x, u)` or `function(x, u, params)` returns one number, and is any smooth function. It
    is minimised, so a profit takes a minus sign or a negative weight.
    """

    function: Callable[..., ArrayLike]
    weight: ArrayLike = 1
    terminal: bool = False


@dataclass(frozen=True, eq=False)
class Constraint:
    """lower <= function <= upper, at each stage or, if `terminal`, at the last alone.

    `function(x, u)` or `function(x, u, params)` returns an array. With `l1` or `l2` the constraint
    is soft: passing it by v costs l1 v + l2 v² / 2 at each stage.
    """

    function: Callable[..., ArrayLike]
    _: KW_ONLY
    lower: ArrayLike | None = None
    upper: ArrayLike | None = None
    terminal: bool = False
    l1: ArrayLike | None = None
    l2: ArrayLike | None = None


def named(kinds: tuple[type, ...], given: object) -> dict[str, Any]:
    if isinstance(given, Mapping) and all(
        isinstance(name, str) and isinstance(term, kinds) for name, term in given.items()
    ):
        return dict(given)
    wanted = " or ".join(f"jaxility.{kind.__name__}" for kind in kinds)
    raise JaxilityError(
        f"{kinds[0].__name__.lower()}s must map each name to a {wanted}; got {given!r}"
    )


def joined(kind: str, first: Mapping[str, Any], second: Mapping[str, Any]) -> dict[str, Any]:
    for name in first.keys() & second.keys():
        raise JaxilityError(f"two {kind}s are named {name!r}; rename yours")
    return {**first, **second}


def targets_of(costs: Mapping[str, Cost | Objective]) -> dict[str, Any]:
    return {n: c.target for n, c in costs.items() if isinstance(c, Cost) and c.target is not None}


def make_terms(
    robot: Robot,
    parameters: Mapping[str, Array],
    costs: Mapping[str, Cost | Objective],
    constraints: Mapping[str, Constraint],
    rate_weight: object,
    feedforward: Callable[[Any, Any], Any] | None,
    stages: StageValues,
) -> tuple[dict[str, CostTerm], dict[str, ConstraintTerm], Lowered, Outputs | None]:
    """`feedforward(x, params)` is the input that is to cost nothing, beside `u_ref`."""
    nx, nu, memory = robot.nx, robot.nu, 0 if rate_weight is None else robot.nu
    model = robot._with_outputs
    extra = {robot._outputs: np.zeros(model.function.numel_out(0) - nx)} if model else {}
    seen = joined("parameter", extra, parameters)
    residuals = [
        _Function(f"cost {n!r}", c.residual if isinstance(c, Cost) else c.function, robot, seen)
        for n, c in costs.items()
    ]
    targeted = targets_of(costs)
    rows = [_Function(f"constraint {n!r}", c.function, robot, seen) for n, c in constraints.items()]
    for (name, cost), residual in zip(costs.items(), residuals, strict=True):
        if isinstance(cost, Objective) and residual.size != 1:
            raise JaxilityError(
                f"objective {name!r} must return one number; got {residual.size}. Sum them, or use "
                "a jaxility.Cost to weigh their squares."
            )
        if name in targeted and parameters[name].size not in (1, residual.size):
            raise JaxilityError(
                f"cost {name!r} has {residual.size} entries, and its target {parameters[name].size}"
            )
    if sum(function.size for function in residuals + rows) > MAX_ROWS:
        raise JaxilityError(f"the costs and constraints have more than {MAX_ROWS} entries in all")

    def in_jax(
        x: Any, last_u: Any, u: Any, p: Any, x_ref: Any, u_ref: Any, outputs: Any = None
    ) -> tuple[Any, Any]:
        params = checks.unflatten(p, parameters) | dict.fromkeys(extra, outputs)
        errors = [
            state_error(x, x_ref, robot.quaternions, robot._signless),
            u - u_ref - (feedforward(x, params) if feedforward else 0),
        ]
        for name, residual in zip(costs, residuals, strict=True):
            errors.append(
                residual(x, u, params) - (params[name].ravel() if name in targeted else 0)
            )
        errors += [(u - last_u) / robot.dt] if memory else []
        return jnp.concatenate(errors), jnp.concatenate([x[:0], *(h(x, u, params) for h in rows)])

    sizes = nx, memory, nu, checks.flatten(parameters).size, nx, nu
    examples = [np.zeros(size) for size in sizes]
    shared = Outputs.of(model, in_jax, examples) if model else None
    lowered = shared.whole_terms() if shared else lower(in_jax, *examples, differentiate=3)
    symbols = lowered.function.sx_in()
    outputs = ca.vertcat(*lowered.function(*symbols))[nx + nu :]
    uses_input = iter(ca.which_depends(outputs, symbols[2], 1, True) if outputs.numel() else [])

    def take(count: int) -> tuple[bool, ...]:
        return tuple(next(uses_input) for _ in range(count))

    cost_terms = {
        name: _cost_term(name, cost, take(residual.size), stages)
        for (name, cost), residual in zip(costs.items(), residuals, strict=True)
    }
    if memory:
        checks.weights("R_rate", rate_weight, nu, stages.horizon)  # for an error by that name
        first = stages.cost_weights(RATE_COST, rate_weight, nu)[0]
        cost_terms[RATE_COST] = CostTerm(first, np.zeros((nu, nu)), any(take(nu)))
    constraint_terms = {
        name: _constraint_term(name, constraint, take(function.size), stages)
        for (name, constraint), function in zip(constraints.items(), rows, strict=True)
    }
    return cost_terms, constraint_terms, lowered, shared


class _Function:
    """A user's function as f(x, u, params) with a flat result, whichever form it has."""

    def __init__(
        self, what: str, function: Any, robot: Robot, parameters: Mapping[str, Array]
    ) -> None:
        self._function = function
        self._count = argument_count(function, 2)
        if not self._count:
            raise JaxilityError(
                f"{what} needs a function f(x, u) or f(x, u, params); got {function!r}"
            )
        try:
            self.size = int(
                np.prod(shape_of(self, np.zeros(robot.nx), np.zeros(robot.nu), dict(parameters)))
            )
        except JaxilityError as error:
            raise JaxilityError(f"{what}: {error}") from error
        if not self.size:
            raise JaxilityError(f"{what} returns an empty array")

    def __call__(self, x: Any, u: Any, params: Any) -> jax.Array:
        result = self._function(*(x, u, params)[: self._count])
        try:
            return jnp.asarray(result).astype(x.dtype).ravel()
        except (TypeError, ValueError):
            code = getattr(self._function, "__code__", None)
            raise LoweringError(
                f"the function must return one array; got a {type(result).__name__}. Join several "
                "with `jnp.hstack`.",
                code and Source(code.co_filename, code.co_firstlineno, code.co_name),
            ) from None


def _takes(function: Any, count: int) -> bool:
    try:
        inspect.signature(function).bind(*range(count))
    except (TypeError, ValueError):
        return False
    return True


def argument_count(function: Any, least: int) -> int:
    """`least`, or one more if it takes the parameters too, or zero if it takes neither. Any other
    argument with a default is the function's own business."""
    if _takes(function, least):
        following = list(inspect.signature(function).parameters)[least : least + 1]
        if following not in (["p"], ["params"]):
            return least
    return least + 1 if _takes(function, least + 1) else 0


def _objective_term(name: str, given: Objective, uses_input: bool, stages: StageValues) -> CostTerm:
    if not checks.flag("terminal", given.terminal):
        weight = stages.cost_weights(name, given.weight, None)[0]
        return CostTerm(weight, np.zeros((1, 1)), uses_input, objective=True)
    if uses_input:
        raise JaxilityError(f"terminal objective {name!r} depends on u, which the last stage lacks")
    weight = checks.prices(f"the weight of {name!r}", given.weight, 1)[0]
    return CostTerm(np.zeros((1, 1)), weight, uses_input, objective=True, terminal=True)


def _cost_term(
    name: str, cost: Cost | Objective, uses_input: tuple[bool, ...], stages: StageValues
) -> CostTerm:
    if isinstance(cost, Objective):
        return _objective_term(name, cost, any(uses_input), stages)
    weights = stages.cost_weights(name, cost.weight, len(uses_input))
    follows = isinstance(cost, ThroughoutCost)
    given = weights[-1] if follows else cost.terminal_weight
    terminal = checks.weight(f"the terminal weight of {name!r}", given, len(uses_input))
    if terminal.any() and any(uses_input):
        raise JaxilityError(f"cost {name!r} depends on u, so it can have no terminal weight")
    return CostTerm(weights[0], terminal, any(uses_input), follows)


def _constraint_term(
    name: str, given: Constraint, uses_input: tuple[bool, ...], stages: StageValues
) -> ConstraintTerm:
    size, terminal = len(uses_input), checks.flag("terminal", given.terminal)
    if given.lower is None and given.upper is None:
        raise JaxilityError(f"constraint {name!r} needs a lower or an upper bound")
    if terminal and any(uses_input):
        raise JaxilityError(
            f"terminal constraint {name!r} depends on u, which the last stage lacks"
        )
    first = np.where(terminal, -1, np.logical_not(uses_input))
    lower, upper = stages.limits(name, given.lower, given.upper, first)
    l1, l2 = checks.penalties((f"l1 of {name!r}", f"l2 of {name!r}"), given.l1, given.l2, size)
    return ConstraintTerm(lower, upper, l1, l2, terminal, uses_input)
