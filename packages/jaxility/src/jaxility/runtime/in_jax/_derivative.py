"""A step's derivative, by the implicit function theorem on the plan's active set.

JAX works out how a change of the settings moves the conditions of optimality. The C of
`sensitivity.c` turns that into a change of the plan, and is its own transpose.
"""

import ctypes
import functools
import hashlib
import weakref
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from jaxility._problem import Problem
from jaxility.backends import find_backend
from jaxility.runtime._library import SOLVED, open_library
from jaxility.runtime.in_jax._calls import STATUS, Results
from jaxility.runtime.in_jax._conditions import Point, conditions
from jaxility.runtime.in_jax._held import Held, followed
from jaxility.runtime.in_jax._primitive import run_linear
from jaxility.runtime.in_jax._script import ALIGNMENT, At, Call, Role, address_of, script
from jaxpr_core import vary_alike

_libraries = weakref.WeakKeyDictionary[Problem, tuple[ctypes.CDLL, str]]()


def plan_tangents(
    problem: Problem,
    layout: Results,
    results: tuple[jax.Array, jax.Array],
    arguments: tuple[jax.Array, Held],
    tangents: tuple[Any, Held],
) -> tuple[jax.Array, jax.Array]:
    """Of the planned states and inputs. `results` are the step's reals and counts, and `arguments`
    the state that it was given and the settings that it had."""
    leaves = jax.tree.leaves(arguments)
    structure: Any = jax.tree.structure(arguments)
    varied = {i: t for i, t in enumerate(structure.flatten_up_to(tangents)) if _moves(t)}
    moved = {key for key, tangent in tangents[1].rows.items() if _moves(tangent)}
    moved |= {("sent", 0)} if problem.memory and _moves(tangents[1].sent) else set()
    dtype = results[0].dtype
    leaves = vary_alike(results[0], *leaves)[1:]
    varied = dict(zip(varied, vary_alike(results[0], *varied.values())[1:], strict=True))

    # So that a reverse pass keeps only each step's plan, and not all that is worked out from it.
    @functools.partial(jax.checkpoint, prevent_cse=False)
    def respond(reals: Any, counts: Any, leaves: list[Any], varied: dict[int, Any]) -> Any:
        def whole(some: dict[int, Any]) -> tuple[Any, Held]:
            every = (some.get(i, leaf) for i, leaf in enumerate(leaves))
            x, held = structure.unflatten(
                [v if v.dtype == bool else v.astype(dtype) for v in every]
            )
            return x, followed(problem, held)

        # A failed step's NaN reaches its arguments only by `spare`, and so only if it is used.
        solved = counts[STATUS] < len(SOLVED)
        spare = sum(tangent.sum().astype(dtype) for tangent in varied.values())
        point = Point(*layout.read(reals, *Point._fields))
        change = jax.jvp(
            lambda some: conditions(problem, point, *whole(some), moved),
            [{i: leaves[i] for i in varied}],
            [{i: jnp.where(solved, tangent, 0) for i, tangent in varied.items()}],
        )[1]
        return _solve(problem, layout, reals, counts, whole({})[1], jnp.append(change, spare))

    response, N = respond(*results, leaves, varied), problem.grid.horizon
    end = (N + 1) * problem.nx
    return response[:end].reshape(N + 1, -1), response[end : end + N * problem.nu].reshape(N, -1)


def _moves(tangent: Any) -> bool:
    return (
        not isinstance(tangent, SymbolicZero) and tangent.dtype != jax.float0 and tangent.size > 0
    )


def _solve(problem: Problem, layout: Results, reals: Any, counts: Any, held: Held, rhs: Any) -> Any:
    (library, digest), operands, calls = _library(problem), [counts, reals], list[Call]()

    def place(array: Any) -> At:
        operands.append(array)
        return At.buffer(len(operands) - 1)

    def rows(*key: Any) -> tuple[At, int]:
        return place(held.rows[key]), len(held.rows[key])

    def call(name: str, *arguments: At | int, role: Role = Role.SETTER) -> None:
        calls.append(Call(role, name, address_of(getattr(library, name)), arguments))

    X, U, *multipliers = (At.buffer(1).after(8 * layout.starts[name]) for name in Point._fields)
    call("take_plan", At.buffer(0), X, U)
    call("take_multipliers", *multipliers)
    call("take_references", *rows("x_ref", 0), *rows("u_ref", 0))
    offset = 0
    for number, value in enumerate(problem.parameters.values()):
        if value.size:
            call("take_parameter", offset, *rows("parameter", number))
        offset += value.size
    for block in range(2 + len(problem.costs)):
        call("take_weights", block, *rows("weight", block), rows("terminal", block)[0])
    limits = place(held.lower), place(held.upper), len(held.lower)
    call("take_limits", *limits, place(held.l1), place(held.l2))
    call("respond", place(rhs), At.buffer(len(operands)), role=Role.GETTER)

    size = library.workspace_size()
    forward, transposed = (
        script(
            digest,
            calls,
            [(rhs.size, None)],
            precision="float64",
            workspace_size=size + -size % ALIGNMENT,
            start=address_of(library.start),
            keeps_zero=keeps_zero,
        )
        for keeps_zero in (False, True)
    )
    return run_linear(forward, transposed, operands)


def _library(problem: Problem) -> tuple[ctypes.CDLL, str]:
    if problem not in _libraries:
        with ThreadPoolExecutor(1) as pool:  # a thread of its own is outside the caller's trace
            binary = pool.submit(find_backend("native").sensitivity_library, problem).result()
        library = open_library(binary)
        library.workspace_size.restype = ctypes.c_size_t
        _libraries[problem] = library, hashlib.sha256(binary).hexdigest()
    return _libraries[problem]
