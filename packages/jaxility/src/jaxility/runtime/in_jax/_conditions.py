"""A plan's conditions of optimality, as a JAX function of the settings.

Only their derivatives by the settings are wanted, so a term that no setting moves is left out.
"""

from collections.abc import Callable, Collection
from itertools import accumulate
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxility._problem import RATE_COST, Problem, next_state, over_stage, terms_in_jax
from jaxility.runtime.in_jax._given import Key
from jaxility.runtime.in_jax._held import Held


class Point(NamedTuple):
    """A plan, and the multipliers of its bounds, its constraints and its dynamics."""

    x: Any
    u: Any
    of_x: Any
    of_u: Any
    of_rows: Any
    of_dynamics: Any


def conditions(problem: Problem, at: Point, x: Any, held: Held, moved: Collection[Key]) -> Any:
    """As the struct of that name in `sensitivity.c`, but for its last entry. `moved` has the keys
    of the rows that are differentiated by, and ("sent", 0) if that is."""
    by_x, by_u, h = jnp.zeros_like(at.x), jnp.zeros_like(at.u), jnp.zeros_like(at.of_rows)
    following = jnp.zeros_like(at.of_dynamics)
    if moved:
        (_, h), pull = jax.vjp(lambda X, U: _terms(problem, held, X, U), at.x, at.u)
        errors = _terms(problem, held, at.x, at.u)[0]
        by_x, by_u = pull((_weighted(problem, held, errors), at.of_rows))
    if _moves_model(problem, moved):
        following, pull = jax.vjp(lambda X, U: _stages(problem, held, X, U), at.x, at.u)
        more_x, more_u = pull(at.of_dynamics)
        by_x, by_u = by_x + more_x, by_u + more_u

    y = jnp.hstack([at.of_x, jnp.pad(at.of_u, ((0, 1), (0, 0))), at.of_rows])
    values = jnp.hstack([at.x, jnp.pad(at.u, ((0, 1), (0, 0))), h])
    beyond = values - jnp.where(y < 0, held.lower, held.upper)
    passed = jax.lax.stop_gradient(jnp.where((y != 0) & jnp.isfinite(beyond), beyond, 0))
    slopes = jnp.sign(y) * held.l1 + passed * held.l2
    parts = by_x, by_u, _start(problem, held, x, at.x[0]), following, beyond, slopes
    return jnp.concatenate([part.ravel() for part in parts])


def _moves_model(problem: Problem, moved: Collection[Key]) -> bool:
    starts = [*accumulate((value.size for value in problem.parameters.values()), initial=0)]
    own = problem.dynamics.function.numel_in(2)
    references = ("x_ref", "u_ref") if problem.operating_point else ()
    return any(kind in references or (kind == "parameter" and starts[n] < own) for kind, n in moved)


def _at_each_stage(f: Callable[..., Any], held: Held, stages: Any, *arrays: Any) -> Any:
    """f(*rows, p, x_ref, u_ref). A setting with one row is not copied for each stage."""
    keys = sorted(key for key in held.rows if key[0] == "parameter")
    settings = [held.rows[key] for key in (("x_ref", 0), ("u_ref", 0), *keys)]
    axes = [None if len(rows) == 1 else 0 for rows in settings]
    chosen = [rows[0] if len(rows) == 1 else _take(rows, stages) for rows in settings]

    def stage(rows: Any, own: list[Any]) -> Any:
        x_ref, u_ref, *parameters = own
        return f(*rows, jnp.concatenate([x_ref[:0], *parameters]), x_ref, u_ref)

    return jax.vmap(stage, (0, axes))(arrays, chosen)


def _take(rows: Any, stages: Any) -> Any:
    """The last stage borrows the input before it. Slices are quicker than a gather."""
    rows = jnp.vstack([rows, rows[-1:]]) if stages[-1] == len(rows) else rows
    whole = stages[-1] - stages[0] == len(stages) - 1
    return rows[stages[0] : stages[-1] + 1] if whole else rows[stages]


def _terms(problem: Problem, held: Held, X: Any, U: Any) -> tuple[Any, Any]:
    last = jnp.vstack([held.sent[-1:], U]) if problem.memory else X[:, :0]
    stages = np.arange(len(X))
    errors, rows = _at_each_stage(terms_in_jax(problem), held, stages, X, last, _take(U, stages))
    return errors.astype(X.dtype), rows.astype(X.dtype)


def _weighted(problem: Problem, held: Held, errors: Any) -> Any:
    """The cost's slope by each error."""
    steps, parts, start = np.array(problem.grid.time_steps), [], 0
    for block, (name, cost) in enumerate([("", None), ("", None), *problem.costs.items()]):
        running, last = held.rows["weight", block], held.rows["terminal", block]
        own, start = errors[:, None, start : start + last.shape[1]], start + last.shape[1]
        own = jnp.ones_like(own) if cost and cost.objective else own
        samples = np.append(1, steps[:-1] / problem.grid.dt) if name == RATE_COST else 1
        scale = jnp.asarray(steps / samples**2, errors.dtype)[:, None]
        parts.append(jnp.vstack([scale * (running * own[:-1]).sum(2), (last * own[-1:]).sum(2)]))
    return jnp.hstack(parts)


def _predicted(problem: Problem, step: Callable[..., Any], x: Any, u: Any, *settings: Any) -> Any:
    """With the linearisation, if that is what the controller predicts with."""
    (p, x_ref, u_ref), point = settings, problem.operating_point
    p = p[: problem.dynamics.function.numel_in(2)]
    if point is None:
        return step(x, u, p).astype(x.dtype)
    x_op = x_ref if "x_op" in problem.following.settings else jnp.asarray(point[0], x.dtype)
    u_op = u_ref if "u_op" in problem.following.settings else jnp.asarray(point[1], x.dtype)
    there, change = jax.jvp(lambda x, u: step(x, u, p), (x_op, u_op), (x - x_op, u - u_op))
    return (there + change).astype(x.dtype)


def _stages(problem: Problem, held: Held, X: Any, U: Any) -> Any:
    """Those that take as many substeps are integrated together."""
    counts, steps = np.array(problem.stage_substeps), jnp.array(problem.grid.time_steps, X.dtype)
    groups, parts = [np.flatnonzero(counts == count) for count in np.unique(counts)], []
    for stages in groups:

        def across(x: Any, u: Any, h: Any, *rest: Any, count: int = int(counts[stages[0]])) -> Any:
            return _predicted(problem, over_stage(problem, count, h), x, u, *rest)

        parts.append(
            _at_each_stage(across, held, stages, *(_take(v, stages) for v in (X, U, steps)))
        )
    return parts[0] if len(parts) == 1 else jnp.vstack(parts)[np.argsort(np.concatenate(groups))]


def _start(problem: Problem, held: Held, x: Any, planned: Any) -> Any:
    """Where the inputs on their way lead, with each quaternion's sign as the plan has it."""

    def across_delay(x: Any, *settings: Any) -> Any:
        def sample(x: Any, u: Any) -> tuple[Any, None]:
            return _predicted(problem, next_state(problem), x, u, *settings), None

        return jax.lax.scan(sample, x, held.sent)[0]

    if problem.grid.delay:
        x = _at_each_stage(across_delay, held, [0], x[None])[0]
    signs = jnp.ones_like(x)
    for q in (slice(start, start + 4) for start in (*problem.quaternions, *problem.signless)):
        signs = signs.at[q].set(jnp.where((x[q] * planned[q]).sum() < 0, -1, 1))
    return signs * x
