"""A scenario's noise. Each step's is a function of the seed alone, in Python as inside JAX."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxility._base import Array, checks
from jaxility.lowering import scope
from jaxility.manifest import ProblemRecord
from jaxility.robot import Scenario


def noise_at(scenario: Scenario, step: Any, problem: ProblemRecord) -> list[Any]:
    """On what is measured, and on the next state. `None` where there is none."""
    seed = jnp.asarray(0 if scenario.seed is None else scenario.seed, jnp.uint32)
    key = jax.random.fold_in(jax.random.key(seed, impl="threefry2x32"), step)
    ny, nx = _sizes(problem)
    first, second = jax.random.normal(key, (2, max(ny, nx)), jnp.float32)
    pairs = (scenario.noise, first[:ny]), (scenario.process_noise, second[:nx])
    return [None if given is None else _coloured(jnp.asarray(given), draw) for given, draw in pairs]


def all_noise(scenario: Scenario, problem: ProblemRecord) -> list[Array | None]:
    """The same with a row for each step."""
    given = {"noise": scenario.noise, "process_noise": scenario.process_noise}
    each = zip(given, given.values(), _sizes(problem), strict=True)
    if not [checks.weight(name, value, size) for name, value, size in each if value is not None]:
        return [None, None]
    with scope(True):
        rows = jax.vmap(lambda step: noise_at(scenario, step, problem))(np.arange(scenario.steps))
        return [None if each is None else np.asarray(each) for each in rows]


def _sizes(problem: ProblemRecord) -> tuple[int, int]:
    return len(problem.estimator.noise) if problem.estimator else problem.nx, problem.nx


def _coloured(covariance: Any, draw: Any) -> Any:
    if covariance.ndim < 2:
        return jnp.sqrt(covariance) * draw
    variances, axes = jnp.linalg.eigh(covariance)
    return axes @ (jnp.sqrt(jnp.maximum(variances, 0)) * (draw @ axes))
