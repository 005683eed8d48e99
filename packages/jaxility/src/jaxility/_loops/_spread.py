"""A campaign's scenarios without Python: one scenario, and how far the runs lie from it."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxility._base import Array, JaxilityError, checks, unknown
from jaxility._loops._simulate import schedule_for
from jaxility._pipeline import Artifact
from jaxility.robot import Scenario


def spread_about(
    artifact: Artifact, scenario: Scenario | None, *, x0: Any = None, plant: Any = None
) -> Callable[[jax.Array], Scenario]:
    """Uniformly, within `x0` of its start. `plant` says the same of the robot's parameters, which
    the controller is not told of."""
    robot, problem = artifact.robot, artifact._built.problem
    schedule = schedule_for(artifact, scenario)
    centre, nominal = schedule.scenario, {n: schedule.params[n] for n in robot.params or ()}
    if x0 is None and not plant and centre.noise is None and centre.process_noise is None:
        raise JaxilityError(
            "every run would be the same. Give --sample, or --options with x0 or plant under "
            "[campaign], or with noise under [scenario]."
        )
    reach = _half_widths("x0", 0 if x0 is None else x0, schedule.x0)
    reaches = checks.named_arrays({} if plant is None else plant)
    for name, value in reaches.items():
        if name not in nominal:
            raise unknown("parameter of the plant", name, nominal)
        reaches[name] = _half_widths(f"plant.{name}", value, nominal[name][0])
    changing = problem.walk or any((rows != rows[0]).any() for rows in nominal.values())
    if reaches and (centre.plant or changing):
        raise JaxilityError(
            "[campaign] can vary only the robot's own dynamics, with parameters that stay the same "
            "through a run. Give --sample for any other plant."
        )

    def sample(key: jax.Array) -> Scenario:
        first, *others = jax.random.split(key, 1 + len(reaches))
        start = _near(first, schedule.x0, reach)
        for q in (slice(at, at + 4) for at in (*problem.quaternions, *problem.signless)):
            start = start.at[q].divide(jnp.linalg.norm(start[q]))
        params = {name: rows[0] for name, rows in nominal.items()}
        params |= {n: _near(k, params[n], reaches[n]) for k, n in zip(others, reaches, strict=True)}
        own = (lambda x, u: step(x, u, params)) if reaches else centre.plant
        return dataclasses.replace(centre, x0=start, plant=own, seed=None)

    step = jax.jit(robot.step)
    return sample


def _half_widths(what: str, given: object, like: Array) -> Array:
    values = checks.array(f"[campaign] {what}", given)
    if values.shape not in ((), like.shape) or (values < 0).any():
        raise JaxilityError(
            f"[campaign] {what} is how far to go each way: one number, or shape {like.shape}, and "
            f"not negative. Got {values.tolist()}."
        )
    return np.broadcast_to(values, like.shape)


def _near(key: jax.Array, centre: Any, reach: Array) -> Any:
    return centre + reach * jax.random.uniform(key, reach.shape, minval=-1)
