"""The check of an instantaneous build: its compiled rows against JAX, at sampled states."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxility._base import Array, JaxilityError, checks
from jaxility._pipeline._answers import answers_at
from jaxility._problem import Problem, Rows
from jaxility.lowering import scope
from jaxility.runtime import Controller

POINTS, _TOLERANCE = 48, 1e-9


class Expected(NamedTuple):
    points: Array
    """Each row holds a state, a state reference and the parameters."""
    answers: Array


def expect(problem: Problem, precision: str) -> Expected:
    assert problem.hierarchy is not None
    rng, rows = np.random.default_rng(0), problem.hierarchy.model.in_jax
    reach = np.resize([0.01, 0.1, 0.3, 1], POINTS)[:, None]
    states = np.tile(problem.x_ref, 2) + reach * rng.uniform(-1, 1, (POINTS, 2 * problem.nx))
    p = checks.flatten(problem.parameters)
    # Signs are kept, and some feet leave the ground.
    p = (
        p * (1 + reach * rng.uniform(-1, 1, (POINTS, len(p))))
        + reach * rng.random((POINTS, len(p))) / 10
    )
    points = np.hstack([states, p])
    with scope(True):
        return Expected(
            points, answers_at(lambda at: jnp.hstack(rows(*_split(problem, at))), points)
        )


def compare(problem: Problem, controller: Controller, expected: Expected) -> str:
    """Raises at the first difference, or else says what agreed."""
    assert problem.hierarchy is not None
    function = problem.hierarchy.model.function
    parts = np.repeat(Rows._fields, [function.numel_out(i) for i in range(function.n_out())])
    for point, answer in zip(*expected, strict=True):
        (x, x_ref, p), compiled = _split(problem, point), np.zeros_like(answer)
        controller.step(x, x_ref=x_ref, params=checks.unflatten(p, problem.parameters))
        controller._c.call("evaluate_hierarchy", x, compiled)
        for i in np.flatnonzero(~(np.abs(compiled - answer) <= _TOLERANCE * (1 + np.abs(answer)))):
            raise JaxilityError(
                f"the compiled model differs from JAX's: one of the rows' {parts[i]} is "
                f"{compiled[i]:.9g} in C and {answer[i]:.9g} in JAX, at x = {x.tolist()}"
            )
    return f"the compiled dynamics, contacts and tasks match JAX at {len(expected.points)} points"


def _split(problem: Problem, point: Any) -> tuple[Any, Any, Any]:
    return point[: problem.nx], point[problem.nx : 2 * problem.nx], point[2 * problem.nx :]
