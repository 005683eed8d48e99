"""A scenario's noise. Each step's is a function of the seed alone, in Python as inside JAX."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxility._base import Array, checks
from jaxility.lowering import scope
from jaxility.robot import Scenario


def noise_at(scenario: Scenario, step: Any, nx: int) -> list[Any]:
    """On the measured state, and on the next state. `None` where there is none."""
    seed = jnp.asarray(0 if scenario.seed is None else scenario.seed, jnp.uint32)
    key = jax.random.fold_in(jax.random.key(seed, impl="threefry2x32"), step)
    draws = jax.random.normal(key, (2, nx), jnp.float32)
    pairs = zip((scenario.noise, scenario.process_noise), draws, strict=True)
    return [None if given is None else _coloured(jnp.asarray(given), draw) for given, draw in pairs]


def all_noise(scenario: Scenario, nx: int) -> list[Array | None]:
    """The same with a row for each step."""
    given = {"noise": scenario.noise, "process_noise": scenario.process_noise}
    if not [checks.weight(name, value, nx) for name, value in given.items() if value is not None]:
        return [None, None]
    with scope(True):
        rows = jax.vmap(lambda step: noise_at(scenario, step, nx))(np.arange(scenario.steps))
        return [None if each is None else np.asarray(each) for each in rows]


def _coloured(covariance: Any, draw: Any) -> Any:
    if covariance.ndim < 2:
        return jnp.sqrt(covariance) * draw
    variances, axes = jnp.linalg.eigh(covariance)
    return axes @ (jnp.sqrt(jnp.maximum(variances, 0)) * (draw @ axes))
