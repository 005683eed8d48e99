"""The settings that a call is given, each as an array with one row or a row for each stage.

What is known as it is traced gets a `Controller`'s checks. The rest is left to the C, which refuses
it with a status.
"""

from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxility._base import Array, JaxilityError, checks, unknown
from jaxility._problem import RATE_COST
from jaxility.manifest import Manifest, ProblemRecord
from jaxility.runtime._settings import refuse_the_estimators_own, refuse_the_gaits_own

type Key = tuple[str, int]
"""A kind of setting, and which one: a parameter or a weight by its number, with Q and R first, or
the limits by where they start among those of the states, the inputs and the constraints."""
type Given = dict[Key, jax.Array]

_PLAIN = "x_ref", "u_ref", "Q", "R", "Q_terminal", "R_rate", "x_min", "x_max", "u_min", "u_max"
_BY_NAME = "params", "weights", "terminal_weights", "lower", "upper"


def is_traced(value: object) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))


def reals(what: str, value: object, *, finite: bool = True) -> jax.Array:
    """In float32 or float64."""
    if not is_traced(value):
        known = checks.array(what, value, finite=finite)
        value = value if isinstance(value, jax.Array) else known
    array = jnp.asarray(value)
    if jnp.iscomplexobj(array):
        raise JaxilityError(f"{what} must be real numbers; got {array.dtype}")
    return array.astype(array.dtype if array.dtype in ("float32", "float64") else float)


def vector(what: str, value: object, size: int) -> jax.Array:
    array = reals(what, value, finite=False)
    if array.shape != (size,) and (size != 1 or array.ndim):
        raise JaxilityError(f"{what} must have shape ({size},); got shape {array.shape}")
    return array.reshape(size)


def read_settings(
    manifest: Manifest, settings: Mapping[str, Any], limits: tuple[Array, Array] | None = None
) -> Given:
    """`limits` are the present ones, where they are known."""
    for name in settings.keys() - {*_PLAIN, *_BY_NAME}:
        raise unknown("setting", name, (*_PLAIN, *_BY_NAME))
    given: dict[str, Any] = dict.fromkeys(_PLAIN) | {name: {} for name in _BY_NAME}
    given |= {name: value for name, value in settings.items() if value is not None}
    for name in _BY_NAME:
        if not isinstance(given[name], Mapping):
            raise JaxilityError(f"{name} must map names to values; got {given[name]!r}")
    problem = manifest.problem
    weights = dict(_weights(problem, given))
    if weights and problem.instantaneous:
        raise JaxilityError(f"{problem.template}'s weights are parameters, as reference_weight is")
    return {
        **weights,
        **dict(_limits(problem, given, limits)),
        **dict(_references(manifest, given)),
        **dict(_parameters(problem, given["params"])),
    }


def _number(kind: str, name: str, among: Any) -> int:
    if name not in (names := [each.name for each in among]):
        raise unknown(kind, name, names)
    return names.index(name)


def _rows(what: str, array: jax.Array, shape: tuple[int, ...], stages: int) -> jax.Array:
    """With a leading axis, of one or of `stages`."""
    lone = np.prod(shape) == 1 and array.shape in ((), (1,), (stages,))
    if array.shape not in (shape, (stages, *shape)) and not lone:
        by_stage = f", or {(stages, *shape)} for one at each stage" * (stages > 1)
        raise JaxilityError(f"{what} must have shape {shape}{by_stage}; got shape {array.shape}")
    return array.reshape(array.size // max(int(np.prod(shape)), 1), *shape)


def _by_stage(problem: ProblemRecord, what: str, rows: jax.Array) -> jax.Array:
    if len(rows) > 1 and not problem.by_stage:
        raise JaxilityError(
            f"this build keeps one {what} for all its stages; build it with the option by_stage"
        )
    return rows


def _references(manifest: Manifest, given: dict[str, Any]) -> Iterator[tuple[Key, jax.Array]]:
    problem, x_ref, u_ref = manifest.problem, given["x_ref"], given["u_ref"]
    if x_ref is not None:
        rows = _rows("x_ref", reals("x_ref", x_ref), (problem.nx,), problem.horizon + 1)
        if not is_traced(x_ref):
            checks.attitudes("x_ref", np.asarray(x_ref), manifest.robot.quaternions)
        yield ("x_ref", 0), rows
    if u_ref is not None:
        yield ("u_ref", 0), _rows("u_ref", reals("u_ref", u_ref), (problem.nu,), problem.horizon)


def _parameters(problem: ProblemRecord, params: Any) -> Iterator[tuple[Key, jax.Array]]:
    for name, value in params.items():
        number, what = _number("parameter", name, problem.parameters), f"parameter {name!r}"
        if problem.gaits:
            refuse_the_gaits_own(name)
        refuse_the_estimators_own(problem, name)
        once = name in problem.shared_parameters or not problem.controls
        stages = 1 if once else problem.horizon + 1
        rows = _rows(what, reals(what, value), problem.parameters[number].shape, stages)
        if rows.size:
            yield ("parameter", number), rows.reshape(len(rows), -1)


def _weights(problem: ProblemRecord, given: dict[str, Any]) -> Iterator[tuple[Key, jax.Array]]:
    def matrices(what: str, value: Any, size: int, stages: int, definite: bool = False) -> Any:
        W = reals(what, value)
        if not is_traced(value):
            checks.weights(what, value, size, stages, definite=definite)
        diagonal = W.shape in ((), (size,))
        W = W * jnp.eye(size, dtype=W.dtype) if diagonal else W
        rows = _by_stage(problem, what, _rows(what, W, (size, size), stages))
        rows = (rows + rows.mT) / 2
        return rows if diagonal or not is_traced(value) else rows + _nan_unless(rows, definite)

    N, running = problem.horizon, dict(given["weights"])
    if given["Q"] is not None:
        yield ("weight", 0), matrices("Q", given["Q"], problem.nx, N)
    if given["R"] is not None:
        definite = not any(cost.objective for cost in problem.costs)
        yield ("weight", 1), matrices("R", given["R"], problem.nu, N, definite)
    if given["Q_terminal"] is not None:
        yield ("terminal", 0), matrices("Q_terminal", given["Q_terminal"], problem.nx, 1)
    if given["R_rate"] is not None:
        if RATE_COST not in (cost.name for cost in problem.costs):
            raise JaxilityError("R_rate can change only in a controller that was built with one")
        running[RATE_COST] = given["R_rate"]
    for name, value in running.items():
        number, what = _number("cost", name, problem.costs), f"the weight of {name!r}"
        if (cost := problem.costs[number]).objective:
            prices = _rows(what, reals(what, value), (1, 1), 1 if cost.terminal else N)
            kind = "terminal" if cost.terminal else "weight"
            yield (kind, 2 + number), _by_stage(problem, what, prices)
        else:
            yield ("weight", 2 + number), matrices(what, value, len(cost.weight), N)
    for name, value in given["terminal_weights"].items():
        number, what = _number("cost", name, problem.costs), f"the terminal weight of {name!r}"
        if (cost := problem.costs[number]).objective:
            raise JaxilityError(f"{name!r} is an objective, which has only a weight")
        if cost.uses_input:
            raise JaxilityError(f"cost {name!r} depends on u, so it can have no terminal weight")
        yield ("terminal", 2 + number), matrices(what, value, len(cost.weight), 1)


def _nan_unless(rows: jax.Array, definite: bool) -> jax.Array:
    """Zero, if they are definite or semidefinite. C checks only pairs, but refuses a NaN."""
    rows = jax.lax.stop_gradient(rows)
    roots = jnp.sqrt(jnp.diagonal(rows, axis1=1, axis2=2))
    roots = jnp.where(roots == 0, 1, roots)
    slack = 0 if definite else 1e-6 + len(roots[0]) * float(np.finfo(rows.dtype).eps)
    scaled = rows / roots[:, None] / roots[..., None]
    factor = jnp.linalg.cholesky(scaled + slack * jnp.eye(len(roots[0]), dtype=rows.dtype))
    return jnp.where(jnp.isfinite(factor).all(), 0, jnp.nan).astype(rows.dtype)


def _limits(
    problem: ProblemRecord, given: dict[str, Any], present: tuple[Array, Array] | None
) -> Iterator[tuple[Key, jax.Array]]:
    for name in (*given["lower"], *given["upper"]):
        _number("constraint", name, problem.constraints)
    pairs = [((f"{z}_min", f"{z}_max"), (given[f"{z}_min"], given[f"{z}_max"])) for z in "xu"]
    for name in (constraint.name for constraint in problem.constraints):
        sides = given["lower"].get(name), given["upper"].get(name)
        pairs.append(((f"lower of {name!r}", f"upper of {name!r}"), sides))
    sizes = [problem.nx, problem.nu, *(len(each.lower) for each in problem.constraints)]
    for (names, sides), size, start in zip(pairs, sizes, accumulate([0, *sizes]), strict=False):
        stages = problem.horizon + (start != problem.nx)
        lower, upper = (None if is_traced(side) else side for side in sides)
        if lower is not None or upper is not None:
            if present:
                kept = (table[:stages, start : start + size] for table in present)
                lower, upper = (
                    own if side is not None else rows if len(rows) == stages else rows[0]
                    for side, own, rows in zip(sides, (lower, upper), kept, strict=True)
                )
            checks.boxes(names, lower, upper, size, stages)
        for kind, what, side in zip(("lower", "upper"), names, sides, strict=True):
            if side is not None:
                array = reals(what, side, finite=False)
                array = array if array.ndim else jnp.full(size, array)
                yield (
                    (kind, start),
                    _by_stage(problem, "limit", _rows(what, array, (size,), stages)),
                )
