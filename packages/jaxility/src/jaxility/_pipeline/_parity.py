"""The check that every build makes: its compiled model against JAX, at sampled points."""

import functools
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxility._base import Array, JaxilityError, checks, warn
from jaxility._pipeline._answers import answers_at
from jaxility._problem import (
    Problem,
    jax_jacobian,
    next_state,
    prediction,
    stage_cost,
    state_error,
)
from jaxility.lowering import scope
from jaxility.runtime import Controller, linearisation

POINTS, _NUDGES, _MOST_LOST = 48, 2, 0.02


@dataclass(frozen=True)
class Expected:
    """JAX's answers. Each is a matrix with a row for each next state, the stage cost and each
    constraint: its value, then its derivatives. Each entry has an allowance."""

    points: Array
    """Each row holds a state, an input and the parameters."""
    answers: Array
    scales: Array
    allowances: Array


def expect(problem: Problem, precision: str) -> Expected:
    rng = np.random.default_rng(0)
    lowered = [problem.dynamics, *([problem.terms] if problem.terms else [])]
    epsilon = max(float(np.finfo(precision).eps), *(part.epsilon for part in lowered))
    points = _sample(problem, rng)
    references = np.append(_centre(problem), checks.flatten(problem.parameters))

    x64 = all(part.x64 for part in lowered)
    results = _answers(problem, np.vstack([points, references]), epsilon, x64)
    results, at_references = results[:, :-1], results[0, -1, :, 0]
    usable = (np.abs(results) < np.sqrt(np.finfo(precision).max)).all(axis=(0, 2, 3))
    if not usable.any():
        raise JaxilityError(
            f"the model or its derivatives are not finite at any of {POINTS} points around "
            f"x_ref and u_ref. {_advice(problem)}"
        )
    _warn_if_undefined(problem, at_references)
    points, answers = points[usable], results[0, usable]
    spread = np.abs(results[1:, usable] - answers).max(axis=0)
    scale = np.abs(answers)
    scale[:, :, 0] += np.einsum(
        "kij,kj->ki", scale[:, :, 1:], np.abs(points[:, : scale.shape[2] - 1])
    )
    scale[:, :, 1:] += 0.01 * scale[:, :, 1:].max(axis=2, keepdims=True)
    scale += 0.01 * np.median(scale, axis=0)
    return Expected(points, answers, scale, np.sqrt(epsilon) * scale + 4 * spread + epsilon**2)


def _warn_if_undefined(problem: Problem, at_references: Array) -> None:
    """Not an error, as they may move at run time. With Q = 0 nothing leads the state there."""
    rows = zip(_row_names(problem), at_references, strict=True)
    undefined = [name for name, value in list(rows)[problem.nx :] if not np.isfinite(value)]
    if undefined and (problem.Q.any() or _has_algebraic(problem)):
        warn(
            f"{undefined[0]} is not finite at x_ref and u_ref, so a step near them will fail. "
            + _advice(problem)
        )


def _has_algebraic(problem: Problem) -> bool:
    return bool(getattr(problem.integrator, "z_guess", ()))


def _advice(problem: Problem) -> str:
    advice = "Give references or bounds that lie where the model is defined."
    if _has_algebraic(problem):
        return (
            f"{advice} If it is defined there, Newton's method finds no root: give a z_guess "
            "nearer the solution, or give the robot an x_min and x_max around the references."
        )
    if problem.integrator and problem.integrator.implicit:
        return f"{advice} If it is defined there, Newton's method fails: give more substeps."
    return advice


def _answers(problem: Problem, points: Array, epsilon: float, x64: bool) -> Array:
    """At the points, and at copies nudged in their last digits: where the answer moves with those,
    rounding may move it as far."""

    def answer(point: Any) -> Any:
        x, u, p = _split(problem, point)
        functions = prediction(problem, next_state(problem)), functools.partial(_terms, problem)
        return jnp.block([[f(x, u, p)[:, None], jax_jacobian(f, x, u, p)] for f in functions])

    nudges = 1 + 32 * epsilon * np.random.default_rng(1).choice([-1, 1], (_NUDGES, *points.shape))
    batch = np.concatenate([points, *(points * nudges)])
    with scope(x64):
        results = answers_at(answer, batch)
    return results.reshape(_NUDGES + 1, len(points), *results.shape[1:])


def compare(problem: Problem, controller: Controller, expected: Expected) -> str:
    """Raises at the first difference, or else says what agreed."""
    points = (_split(problem, point) for point in expected.points)
    compiled = np.array(
        [
            linearisation(controller, x, u, checks.unflatten(p, problem.parameters))
            for x, u, p in points
        ]
    )
    errors, allowances = np.abs(compiled - expected.answers), expected.allowances
    agreement = f"the compiled model and its Jacobian match JAX at {len(compiled)} points"
    narrow = controller.manifest.problem.precision == "float32"
    if narrow and not (errors <= allowances).all():
        # Terms that cancel lose more than a nudge shows. JAX in float32 shows how much.
        rounded = _answers(problem, expected.points, float(np.finfo(np.float32).eps), x64=False)
        lost = np.nan_to_num(np.abs(rounded - expected.answers)).max(axis=(0, 1))
        allowances = allowances + np.minimum(4 * lost, _MOST_LOST * expected.scales.max(axis=0))
        agreement += f", though terms cancel and float32 loses up to {errors.max():.1g}"

    if (wrong := np.argwhere(~(errors <= allowances))).size:
        k, row, column = wrong[np.argmin(wrong[:, 2])]
        x, u, _ = _split(problem, expected.points[k])
        by = [None, *(f"x[{j}]" for j in range(len(x))), *(f"u[{j}]" for j in range(len(u)))]
        what = f"the derivative by {by[column]} of " * bool(column) + _row_names(problem)[row]
        raise JaxilityError(
            f"the compiled model differs from JAX's: {what} is {compiled[k, row, column]:.9g} in C "
            f"and {expected.answers[k, row, column]:.9g} in JAX, at x = {x.tolist()}, "
            f"u = {u.tolist()}. A model that changes from call to call does this, and so can one "
            "that subtracts nearly equal terms" + ", for which try float64." * narrow
        )
    return agreement


def _terms(problem: Problem, x: Any, u: Any, p: Any) -> Any:
    """The first stage's cost and constraints, under the build's own settings."""
    x_ref, u_ref = jnp.asarray(problem.x_ref, x.dtype), jnp.asarray(problem.u_ref, x.dtype)
    errors, values = jnp.append(state_error(x, x_ref, (), problem.signless), u - u_ref), x[:0]
    if terms := problem.terms:
        last_u = jnp.clip(u_ref, problem.u_min, problem.u_max)[: problem.memory]
        errors, values = terms.in_jax(x, last_u, u, p, x_ref, u_ref)
    return jnp.append(problem.grid.time_steps[0] * stage_cost(problem, errors, jnp), values)


def _row_names(problem: Problem) -> list[str]:
    constraints = problem.constraints.items()
    rows = (f"constraint {name!r}[{i}]" for name, c in constraints for i in range(len(c.lower)))
    return [*(f"the next x[{i}]" for i in range(problem.nx)), "the stage cost", *rows]


def _split(problem: Problem, point: Any) -> tuple[Any, Any, Any]:
    nx, nz = problem.nx, problem.nx + problem.nu
    return point[:nx], point[nx:nz], point[nz:]


def _bounds(problem: Problem) -> tuple[Array, Array]:
    return np.append(problem.x_min, problem.u_min), np.append(problem.x_max, problem.u_max)


def _centre(problem: Problem) -> Array:
    return np.asarray(np.clip(np.append(problem.x_ref, problem.u_ref), *_bounds(problem)))


def _sample(problem: Problem, rng: np.random.Generator) -> Array:
    """Near the references and far from them, inside the bounds, and exact in float32."""
    (low, high), centre = _bounds(problem), _centre(problem)
    reach = np.resize([0.01, 0.1, 0.3, 1], POINTS)[:, None] * (1 + np.abs(centre))
    z = rng.uniform(np.maximum(centre - reach, low), np.minimum(centre + reach, high))
    p = checks.flatten(problem.parameters)
    # Every other point keeps the parameters as they are, in case they are whole numbers or flags.
    change = np.resize([0, 0, 0, 0, 1, 1, 1, 1], POINTS)[:, None] * np.where(p == 0, 0.01, 0.1 * p)
    if problem.walk:  # a controller refuses a gait that is not in its list
        change[:, checks.unflatten(np.arange(len(p)), problem.parameters)["gait"]] = 0
    points = np.hstack([z, p + change * rng.uniform(-1, 1, change.shape)])
    with np.errstate(over="ignore"):
        rounded = points.astype(np.float32)
    return np.where(np.isfinite(rounded), rounded, points)
