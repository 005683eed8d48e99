"""The parts of a problem that only differentiating it, or running it inside JAX, needs there."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp

from jaxility._problem._costs import state_error
from jaxility._problem._problem import Problem
from jaxility.robot import sample_map


def terms_in_jax(problem: Problem) -> Callable[..., tuple[Any, Any]]:
    """`Problem.terms`, even for plain tracking."""

    def plain(x: Any, last_u: Any, u: Any, p: Any, x_ref: Any, u_ref: Any) -> tuple[Any, Any]:
        return jnp.append(state_error(x, x_ref, (), problem.signless), u - u_ref), x[:0]

    return problem.terms.in_jax if problem.terms else plain


def over_stage(problem: Problem, substeps: int, duration: Any) -> Callable[[Any, Any, Any], Any]:
    """The next state, as `next_state` gives it, after a stage of this length."""
    f, method = problem.dynamics.in_jax, problem.integrator
    if method:
        return sample_map(f, duration, replace(method, substeps=substeps))
    return lambda x, u, p: jax.lax.fori_loop(0, substeps, lambda _, x: f(x, u, p), x)


def followers_of(problem: Problem, x_ref: Any) -> tuple[Any, dict[str, Any]]:
    """The `u_ref` that follows this reference, if one does, and each target that does."""
    following, u_ref, targets = problem.following, None, {}
    if following.in_jax is not None:
        rest = following.in_jax(x_ref).astype(x_ref.dtype)
        if "u_ref" in following.settings:
            u_ref, rest = jnp.split(rest, [problem.nu])
        for name in following.targets:
            targets[name], rest = jnp.split(rest, [problem.parameters[name].size])
    return u_ref, targets
