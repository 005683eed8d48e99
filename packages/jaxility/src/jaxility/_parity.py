"""The check that every build makes: its compiled model against JAX, at sampled points."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxility import _checks
from jaxility._checks import Array
from jaxility._errors import JaxilityError
from jaxility.lowering._lower import scope
from jaxility.runtime._controller import Controller
from jaxility.templates._model import jax_jacobian
from jaxility.templates._problem import Problem

POINTS, _NUDGES = 48, 2


@dataclass(frozen=True)
class Expected:
    """JAX's answers. Each is a matrix [next state, A, B], with an allowance for each entry."""

    points: Array
    """Each row holds a state, an input and the parameters."""
    answers: Array
    allowances: Array


def expect(problem: Problem, precision: str) -> Expected:
    model, rng = problem.model, np.random.default_rng(0)
    epsilon = max(model.lowered.epsilon, float(np.finfo(precision).eps))
    points = _sample(problem, rng)

    def answer(point: Any) -> Any:
        x, u, p = _split(problem, point)
        return jax.numpy.column_stack([model.in_jax(x, u, p), jax_jacobian(model.in_jax, x, u, p)])

    # Where the answer moves with the last digits of its point, rounding may move it as far.
    nudges = 1 + 32 * epsilon * rng.choice([-1, 1], (_NUDGES, *points.shape))
    batch = np.concatenate([points, *(points * nudges)])
    with scope(model.lowered.x64):
        results = np.asarray(jax.jit(lambda b: jax.lax.map(answer, b))(batch), np.float64)
    results = results.reshape(_NUDGES + 1, len(points), *results.shape[1:])

    usable = (np.abs(results) < np.sqrt(np.finfo(precision).max)).all(axis=(0, 2, 3))
    if not usable.any():
        raise JaxilityError(
            f"the dynamics or their derivatives are not finite at any of {POINTS} points around "
            "x_ref and u_ref. Give references or bounds that lie where the model is defined."
        )
    points, answers = points[usable], results[0, usable]
    spread = np.abs(results[1:, usable] - answers).max(axis=0)
    scale = np.abs(answers)
    scale[:, :, 0] += np.einsum(
        "kij,kj->ki", scale[:, :, 1:], np.abs(points[:, : scale.shape[2] - 1])
    )
    scale[:, :, 1:] += 0.01 * scale[:, :, 1:].max(axis=2, keepdims=True)
    scale += 0.01 * np.median(scale, axis=0)
    return Expected(points, answers, np.sqrt(epsilon) * scale + 4 * spread + epsilon**2)


def compare(problem: Problem, controller: Controller, expected: Expected) -> str:
    """Raises at the first difference, or else says what agreed."""
    for point, answer, allowance in zip(*vars(expected).values(), strict=True):
        x, u, p = _split(problem, point)
        if p.size:
            # Parameters are set through a step; one from an invalid state does nothing else.
            controller.step(
                np.full(problem.nx, np.nan), params=_checks.unflatten(p, problem.parameters)
            )
        compiled = np.column_stack(controller.predict(x, u))
        wrong = ~(np.abs(compiled - answer) <= allowance)
        if wrong.any():
            row, column = np.argwhere(wrong)[np.argmin(np.argwhere(wrong)[:, 1])]
            by = [None, *(f"x[{j}]" for j in range(len(x))), *(f"u[{j}]" for j in range(len(u)))]
            what = f"the derivative by {by[column]} of " * bool(column) + f"the next x[{row}]"
            raise JaxilityError(
                f"the compiled dynamics differ from JAX's: {what} is "
                f"{compiled[row, column]:.9g} in C and {answer[row, column]:.9g} in JAX, at "
                f"x = {x.tolist()}, u = {u.tolist()}. Dynamics that change from call to call do "
                "this, and so can ones that are ill-conditioned in the controller's precision."
            )
    return f"the compiled dynamics and Jacobian match JAX at {len(expected.points)} points"


def _split(problem: Problem, point: Any) -> tuple[Any, Any, Any]:
    nx, nz = problem.nx, problem.nx + problem.nu
    return point[:nx], point[nx:nz], point[nz:]


def _sample(problem: Problem, rng: np.random.Generator) -> Array:
    """Near the references and far from them, inside the bounds, and exact in float32."""
    low, high = np.append(problem.x_min, problem.u_min), np.append(problem.x_max, problem.u_max)
    centre = np.clip(np.append(problem.x_ref, problem.u_ref), low, high)
    reach = np.resize([0.01, 0.1, 0.3, 1], POINTS)[:, None] * (1 + np.abs(centre))
    z = rng.uniform(np.maximum(centre - reach, low), np.minimum(centre + reach, high))
    p = _checks.flatten(problem.parameters)
    # Every other point keeps the parameters as they are, in case they are whole numbers or flags.
    change = np.resize([0, 0, 0, 0, 1, 1, 1, 1], POINTS)[:, None] * np.where(p == 0, 0.01, 0.1 * p)
    points = np.hstack([z, p + change * rng.uniform(-1, 1, change.shape)])
    with np.errstate(over="ignore"):
        rounded = points.astype(np.float32)
    return np.where(np.isfinite(rounded), rounded, points)
