"""A problem's dynamics over one sample, with their derivatives [A B]."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import casadi as ca
import jax
import jax.numpy as jnp
import numpy as np

from jaxility._base import Array
from jaxility._problem._problem import Problem
from jaxility.robot import Collocation, Explicit, Residual, sample_map


def next_state(problem: Problem) -> Callable[[Any, Any, Any], Any]:
    """As JAX computes it: the plant, and what compiled code is checked against."""
    if problem.hierarchy:
        return problem.hierarchy.next_state
    return sample_map(problem.dynamics.in_jax, problem.grid.dt, problem.integrator)


def in_steps(problem: Problem) -> Callable[[Any, Any, Any], Any]:
    """Likewise, where the parameters end with the `steps` that `sample` takes."""
    f, count = problem.dynamics.in_jax, problem.dynamics.function.numel_in(2)
    once = problem.integrator and replace(problem.integrator, substeps=1)

    def following(x: Any, u: Any, p: Any) -> Any:
        def substep(x: Any, step: Any) -> tuple[Any, None]:
            moved = sample_map(f, step, once)(x, u, p[:count])
            return moved if once else x + step * (moved - x), None

        return jax.lax.scan(substep, x, p[count:])[0]

    return following


def prediction(
    problem: Problem, step: Callable[[Any, Any, Any], Any]
) -> Callable[[Any, Any, Any], Any]:
    """That step as the controller predicts it, under the settings it is built with."""
    point = problem.operating_point
    if point is None:
        return step

    def linear(x: Any, u: Any, p: Any) -> Any:
        at = jnp.asarray(point[0], x.dtype), jnp.asarray(point[1], x.dtype), p
        return step(*at) + jax_jacobian(step, *at) @ jnp.append(x - at[0], u - at[1])

    return linear


def is_finite_at(problem: Problem, x: Array, u: Array, p: Array) -> bool:
    """Whether the dynamics and their derivatives are."""
    model = problem.dynamics
    if not isinstance(problem.integrator, Collocation):
        return all(f(x, u, p).is_regular() for f in (model.function, model.jacobian))
    equations = Residual(model, problem.nx, p, problem.integrator.z_guess)
    following = equations.follow(np.append(x, u)[None], problem.integrator, problem.grid.dt)
    return bool(np.isfinite(following).all())


def chain(problem: Problem, jacobians: Sequence[ca.SX], duration: Any) -> ca.SX:
    """[A B] of one substep, from the Jacobian at each of its evaluations."""
    if problem.integrator is None:
        return jacobians[0]
    assert isinstance(problem.integrator, Explicit)
    (nx, nz), remaining = jacobians[0].shape, iter(jacobians)

    def slope(reach: float, before: ca.SX) -> ca.SX:
        jacobian = next(remaining)
        return jacobian + (reach * jacobian[:, :nx]) @ before if before is not None else jacobian

    return ca.SX.eye(nz)[:nx, :] + problem.integrator.increment(slope, duration)


def sample(
    problem: Problem, x: ca.SX, u: ca.SX, p: ca.SX, *, steps: Sequence[ca.SX] = ()
) -> tuple[ca.SX, ca.SX]:
    """The next state and [A B] of an explicit method, as expressions.

    `steps` are the substeps' own lengths, or for a discrete model one for each sample to take.
    """
    f, method = problem.dynamics, problem.integrator
    assert not isinstance(method, Collocation)
    if method is None and not steps:
        return f.at(x, u, p)
    whole, jacobians, count = (
        ca.SX.eye(problem.nx + problem.nu),
        [],
        method.substeps if method else 1,
    )

    def slope(reach: float, before: ca.SX) -> ca.SX:
        point = x if before is None else x + reach * before
        value, jacobian = f.at(point, u, p)
        jacobians.append(jacobian)
        return value

    for duration in [count * step for step in steps] or [problem.grid.dt] * count:
        x = x + method.increment(slope, duration) if method else x + duration * (slope(0, None) - x)
        slopes = chain(problem, jacobians, duration) @ whole
        if method is None:
            slopes = duration * slopes + (1 - duration) * whole[: problem.nx, :]
        whole = ca.vertcat(slopes, whole[problem.nx :, :])
        jacobians.clear()
    return x, whole[: problem.nx, :]


def jax_jacobian(step: Callable[[Any, Any, Any], Any], x: Any, u: Any, p: Any) -> Any:
    """[A B] as JAX computes it."""
    try:
        return jnp.hstack(jax.jacfwd(step, (0, 1))(x, u, p))
    except TypeError:  # a custom_vjp has no forward mode
        return jnp.hstack(jax.jacrev(step, (0, 1))(x, u, p))
