"""A stage's tracking errors, and their weight."""

from collections.abc import Iterable
from itertools import accumulate, pairwise
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxility._base import Array
from jaxility._problem._problem import Problem
from jaxility.robot import quaternions


def stage_weight(problem: Problem) -> Array:
    """On the squares of all the first stage's errors, in their order."""
    further = (cost.weight * (not cost.objective) for cost in problem.costs.values())
    blocks = problem.Q, problem.R, *further
    edges = [*accumulate(map(len, blocks), initial=0)]
    weight = np.zeros((edges[-1], edges[-1]))  # scipy.linalg takes long to import
    for block, (start, end) in zip(blocks, pairwise(edges), strict=True):
        weight[start:end, start:end] = block
    return weight


def stage_cost(problem: Problem, errors: Any, xp: Any = np) -> Any:
    """For each unit of time, under the first stage's weights. `errors` may have rows."""
    further = [np.diag(cost.weight) * cost.objective for cost in problem.costs.values()]
    prices = np.concatenate([np.zeros(problem.nx + problem.nu), *further])
    weight = stage_weight(problem)
    errors = xp.where(weight.any(axis=0) | (prices != 0), errors, 0)  # the others may be NaN
    return xp.sum((errors @ weight / 2 + prices) * errors, axis=-1)


def error_length(problem: Problem, errors: Any, xp: Any = np) -> Any:
    """Under the same weights, which leaves out any objective."""
    return xp.sqrt(xp.sum(errors @ stage_weight(problem) * errors, axis=-1))


def state_error(x: Any, x_ref: Any, attitudes: Iterable[int], signless: Iterable[int]) -> Any:
    error = x - x_ref
    for start in signless:
        q, reference = x[start : start + 4], x_ref[start : start + 4]
        error = error.at[start : start + 4].set(q - jnp.where(q @ reference < 0, -1, 1) * reference)
    for start in attitudes:
        turn = quaternions.difference(x[start : start + 4], x_ref[start : start + 4])
        error = error.at[start : start + 4].set(turn.at[0].add(-1))
    return error
