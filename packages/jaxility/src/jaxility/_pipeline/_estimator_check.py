"""The estimator's model along a few motions, as JAX has it: what the sensors can see there, and
whether the compiled one agrees."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxility._base import Array, JaxilityError, checks, warn
from jaxility._pipeline._answers import answers_at
from jaxility._pipeline._log import Log
from jaxility._pipeline._observability import Blind, blind_spots
from jaxility._problem import Estimation, Problem
from jaxility.lowering import scope
from jaxility.robot import sample_map
from jaxility.runtime import Controller, estimator_model

_REACHES = np.tile([0.01, 0.03, 0.1, 0.3], 2)


class Survey(NamedTuple):
    """Where each motion starts, and what JAX says there."""

    z: Array
    u: Array
    answers: list[Array]
    """The next values, their slopes, the measurement, and its slopes."""


def survey(problem: Problem, log: Log) -> Survey:
    """Raises if the sensors leave something unseen."""
    estimation = problem.estimation
    assert estimation is not None
    z, u = _starts(problem, estimation)
    answers = _follow(problem, estimation, z, u)
    finite = np.all([np.isfinite(a).reshape(*u.shape[:2], -1).all(axis=2) for a in answers], axis=0)
    lengths, (_, A, _, H) = np.cumprod(finite, axis=1).sum(axis=1), answers
    if not lengths.any():
        raise JaxilityError(
            "the dynamics, the measurement or their derivatives are not finite at any of "
            f"{len(z)} points around the estimator's x0. Give an x0 where they are defined."
        )
    motions = [(A[i, :length], H[i, :length]) for i, length in enumerate(lengths) if length]
    deviations = np.sqrt(np.diag(estimation.covariance))
    _judge(estimation, blind_spots(motions, deviations, _epsilon(estimation)))

    fit, ny = estimation.fit, len(estimation.noise)
    method = f"MHE, horizon {fit.horizon}" if fit.horizon else "EKF"
    log("estimate", f"{method}: {len(deviations)} coordinates from {ny} measured")
    return Survey(z[lengths > 0], u[lengths > 0, 0], [a[lengths > 0, 0] for a in answers])


def _judge(estimation: Estimation, blind: list[Blind]) -> None:
    names, unseen = estimation.coordinates.names, set(estimation.unseen)
    found = [([names[c] for c in spot.coordinates], spot.fades) for spot in blind]
    found = [(spot, fades) for spot, fades in found if not unseen.issuperset(spot)]
    if not found:
        return
    parts = (spot[0] if len(spot) == 1 else f"a combination of {_and(spot)}" for spot, _ in found)
    listed = [*dict.fromkeys(name for spot, _ in found for name in spot if name not in unseen)]
    text = f"the estimator cannot observe {'; '.join(dict.fromkeys(parts))}."
    if all(fades for _, fades in found):
        warn(f"{text} An error there dies away by itself. Give unseen={listed} to accept that.")
        return
    raise JaxilityError(
        f"{text} No measurement would correct an error there. Measure more, estimate less, or "
        f"give unseen={listed} to let it drift."
    )


def _and(names: list[str]) -> str:
    return f"{', '.join(names[:-1])} and {names[-1]}"


def _epsilon(estimation: Estimation) -> float:
    return max(estimation.motion.epsilon, estimation.sensor.epsilon)


def _starts(problem: Problem, estimation: Estimation) -> tuple[Array, Array]:
    """Around x0 and within the limits, with inputs for long enough, and exact in float32. A
    parameter may show only while the robot moves, and is not known to be its built value."""
    rng, nx, steps = np.random.default_rng(0), problem.nx, 40 + 3 * len(estimation.coordinates)

    def near(centre: Array, sizes: Array, box: tuple[Array, Array], *rows: int) -> Array:
        centre, reach = np.clip(centre, *box), np.multiply.outer(_REACHES, sizes)
        low, high = np.maximum(centre - reach, box[0]), np.minimum(centre + reach, box[1])
        return np.moveaxis(rng.uniform(low, high, (*rows, *low.shape)), -2, 0)

    z, centre = estimation.start, np.abs(estimation.start)
    lower, upper = np.full((2, len(z)), [[-np.inf], [np.inf]])
    lower[:nx], upper[:nx] = problem.x_min, problem.x_max
    sizes = np.append(1 + centre[:nx], np.where(centre[nx:] > 0, centre[nx:], 0.01))
    z = near(z, sizes, (lower, upper))
    for at in estimation.coordinates.attitudes:
        z[:, at : at + 4] /= np.linalg.norm(z[:, at : at + 4], axis=1, keepdims=True)
    sizes = np.minimum(1 + np.abs(problem.u_ref), problem.u_max - problem.u_min)
    u = near(problem.u_ref, sizes, (problem.u_min, problem.u_max), steps)
    return z.astype("float32").astype(float), u.astype("float32").astype(float)


def _follow(problem: Problem, estimation: Estimation, z: Array, u: Array) -> list[Array]:
    """What `Survey.answers` has, at each step of each motion."""
    nx, coordinates, (count, steps, _) = problem.nx, estimation.coordinates, u.shape
    n, ny, size = len(coordinates), len(estimation.noise), z.shape[1]
    known = checks.flatten({name: problem.parameters[name] for name in estimation.known})
    step = sample_map(estimation.motion.in_jax, problem.grid.dt, problem.integrator)

    def advance(z: Any, u: Any) -> tuple[Any, Any]:
        def model(error: Any) -> tuple[Any, Any]:
            moved, rest = coordinates.moved(z, error), jnp.append(u, known.astype(z.dtype))
            arguments = moved[:nx], moved[nx:] if size > nx else z[:1], rest
            following = jnp.append(step(*arguments), moved[nx:])
            fixed, y = jax.lax.stop_gradient(following), estimation.sensor.in_jax(*arguments)
            return (coordinates.error(following, fixed), y), (fixed, y)

        none = jnp.zeros(n, z.dtype)
        try:
            (A, H), (following, y) = jax.jacfwd(model, has_aux=True)(none)
        except TypeError:  # a custom_vjp has no forward mode
            (A, H), (following, y) = jax.jacrev(model, has_aux=True)(none)
        following = coordinates.moved(following, none)
        return following, jnp.concatenate([following, A.ravel(), y, H.ravel()])

    def motion(row: Any) -> Any:
        return jax.lax.scan(advance, row[:size], row[size:].reshape(steps, -1))[1]

    with scope(estimation.motion.x64 and estimation.sensor.x64):
        rows = answers_at(motion, np.hstack([z, u.reshape(count, -1)]))
    parts = np.split(rows, np.cumsum([size, n * n, ny]), axis=2)
    shapes = (size,), (n, n), (ny,), (ny, n)
    return [part.reshape(count, steps, *shape) for part, shape in zip(parts, shapes, strict=True)]


def compare(problem: Problem, controller: Controller, expected: Survey) -> str:
    """Raises at the first difference, or else says what agreed."""
    assert problem.estimation is not None
    precision = controller.manifest.problem.precision
    epsilon = max(float(np.finfo(precision).eps), _epsilon(problem.estimation))
    names = "next state", "slopes of the next state", "measurement", "slopes of the measurement"
    for z, u, *answers in zip(expected.z, expected.u, *expected.answers, strict=True):
        following, A, y, H = answers
        # Rounding goes with the terms that add up to a value.
        sizes = np.abs(z[list(problem.estimation.coordinates.values)])
        of_state, of_y = (
            np.abs(following) + (np.abs(A) @ sizes).max(),
            np.abs(y) + np.abs(H) @ sizes,
        )
        scales = of_state, _by_row(A), of_y, _by_row(H)
        compiled = estimator_model(controller, z, u)
        for name, ours, theirs, scale in zip(names, compiled, answers, scales, strict=True):
            for at in np.argwhere(~(np.abs(ours - theirs) <= 10 * np.sqrt(epsilon) * scale)):
                raise JaxilityError(
                    f"the estimator's compiled model differs from JAX's: entry {at.tolist()} of "
                    f"the {name} is {ours[*at]:.9g} in C and {theirs[*at]:.9g} in JAX, at "
                    f"{z.tolist()}. A model that changes from call to call does this, and so can "
                    "one that subtracts nearly equal terms."
                )
    return f"the estimator's model and its Jacobians match JAX at {len(expected.z)} points"


def _by_row(slopes: Array) -> Array:
    return np.asarray(np.abs(slopes).max(axis=1, keepdims=True) + 1e-3 * np.abs(slopes).max())
