"""The settings that a workspace holds, as arrays.

C never reads these. They are what a derivative flows back through, when a setting was given at an
earlier step, and what it is taken at.
"""

from itertools import accumulate
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxility._base import Array
from jaxility._problem import Problem, followers_of
from jaxility.manifest import ProblemRecord
from jaxility.runtime._settings import Settings
from jaxility.runtime._tuning import Tuning
from jaxility.runtime.in_jax._given import Given, Key


class Held(NamedTuple):
    """Each setting has one row, or one for each stage."""

    rows: dict[Key, Any]
    """The references, the parameters and the weights."""
    lower: Any
    """Of the states, the inputs and the constraints, side by side."""
    upper: Any
    l1: Any
    l2: Any
    follows: dict[Key, Any]
    """For each setting that was built to follow another, whether it still does."""
    sent: Any
    """The last inputs, the oldest first: those still to act, or the one that a rate counts from."""
    has_sent: Any


def held_by(problem: ProblemRecord, settings: Settings, tuning: Tuning) -> Held:
    """Those of a `Controller`."""
    N, told = problem.horizon, settings.references
    rows: dict[Key, Array] = {
        ("x_ref", 0): np.broadcast_to(told.get("state", problem.x_ref), (N + 1, problem.nx)),
        ("u_ref", 0): np.broadcast_to(told.get("input", problem.u_ref), (N, problem.nu)),
    }
    follows = {("u_ref", 0): "input" not in told} if "u_ref" in problem.following else {}
    for number, (name, values) in enumerate(settings.parameters.items()):
        stages = 1 if name in problem.shared_parameters else N + 1
        rows["parameter", number] = np.broadcast_to(values, (stages, values.shape[1]))
        if name in problem.following_targets:
            follows["parameter", number] = name not in settings.given_parameters
    for block, (running, terminal, following) in enumerate(tuning.present_weights()):
        rows["weight", block], rows["terminal", block] = running, terminal[None]
        follows |= {("terminal", block): True} if following else {}
    follows |= {(name, 0): True for name in tuning.following_penalties}
    sent = np.zeros((max(problem.delay, int(tuning.has_rate)), problem.nu))
    return Held(rows, *tuning.present_limits(), follows, sent, False)


def updated(held: Held, given: Given) -> Held:
    """What is given keeps its own number of rows."""
    rows, follows = dict(held.rows), dict(held.follows)
    limits = {"lower": held.lower, "upper": held.upper}
    for key, value in given.items():
        (kind, number), value = key, value.astype(held.lower.dtype)
        if kind in limits:
            stages = slice(len(value) if len(value) > 1 else None)
            limits[kind] = limits[kind].at[stages, number : number + value.shape[1]].set(value)
            continue
        rows[key], last = value, ("terminal", number)
        if key in follows:
            follows[key] = jnp.zeros_like(follows[key])
        if kind == "weight" and last in follows and last not in given:
            rows[last] = jnp.where(follows[last], value[-1:], rows[last])
    return held._replace(rows=rows, follows=follows, **limits)


def shaped_like(held: Held, other: Held) -> Held:
    rows = {key: jnp.broadcast_to(value, other.rows[key].shape) for key, value in held.rows.items()}
    return held._replace(rows=rows)


def before_step(problem: Problem, held: Held) -> Held:
    """Until the first, the machine is taken to have had the input's reference."""
    if not len(held.sent):
        return held
    u_ref, inputs = held.rows["u_ref", 0][0], slice(problem.nx, problem.nx + problem.nu)
    if ("u_ref", 0) in held.follows:
        holding = followers_of(problem, held.rows["x_ref", 0][0])[0]
        u_ref = jnp.where(held.follows["u_ref", 0], holding, u_ref)
    resting = jnp.clip(u_ref, held.lower[0, inputs], held.upper[0, inputs])
    return held._replace(sent=jnp.where(held.has_sent, held.sent, resting))


def after_step(held: Held, u: jax.Array, taken: jax.Array) -> Held:
    if not len(held.sent):
        return held
    sent = jnp.vstack([held.sent[1:], u.astype(held.sent.dtype)])
    return held._replace(sent=jnp.where(taken, sent, held.sent), has_sent=held.has_sent | taken)


def followed(problem: Problem, held: Held) -> Held:
    """With each setting that still follows another at the value that C has given it."""
    rows, follows, penalties = dict(held.rows), held.follows, {"l1": held.l1, "l2": held.l2}
    if any(kind in ("u_ref", "parameter") for kind, _ in follows):
        u_ref, targets = jax.vmap(lambda x: followers_of(problem, x))(rows["x_ref", 0])
        values = {("parameter", [*problem.parameters].index(n)): v for n, v in targets.items()}
        values |= {} if u_ref is None else {("u_ref", 0): u_ref[: problem.grid.horizon]}
        rows |= {key: jnp.where(follows[key], value, rows[key]) for key, value in values.items()}
    for name in penalties:
        if (f"x_{name}", 0) in follows:
            own = jnp.arange(len(held.l1)) < problem.nx
            stiffness = 10 * _largest_weight(rows)
            penalties[name] = jnp.where(own & follows[f"x_{name}", 0], stiffness, penalties[name])
    return held._replace(rows=rows, **penalties)


def _largest_weight(rows: dict[Key, Any]) -> jax.Array:
    weights = (
        W for (kind, block), W in rows.items() if kind in ("weight", "terminal") if block != 1
    )
    peaks = [jnp.abs(jnp.diagonal(W, axis1=1, axis2=2)).max() for W in weights]
    return jnp.maximum(jnp.stack(peaks).max(), 1)


def parameter_offsets(problem: ProblemRecord) -> list[int]:
    return [*accumulate((len(each.value) for each in problem.parameters), initial=0)]
