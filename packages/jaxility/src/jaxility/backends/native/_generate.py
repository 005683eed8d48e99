"""The files that specialise the solver: sizes, sparsity, the model and the default settings."""

import re
from collections.abc import Mapping
from posixpath import normpath
from typing import Any

import casadi as ca
import numpy as np

from jaxility._codegen import Implementation, braced, literal, read_sources
from jaxility._problem import Problem
from jaxility.backends._settings import settings_files
from jaxility.backends.native._blocks import blocks, registers
from jaxility.backends.native._constants import Constants
from jaxility.backends.native._dynamics import add_dynamics
from jaxility.backends.native._expressions import c_function
from jaxility.backends.native._functions import add_terms
from jaxility.backends.native._specialisation import ALWAYS_ONE, ALWAYS_ZERO, Reals, Specialisation
from jaxility.backends.native._work import TOP_RUNG, most_work, qp_limits
from jaxility.targets import Target

_INCLUDES = "kernels/elementary.h", "kernels/products.h", "nlp/model.h"
_HEAD = "/* Generated. */\n" + "".join(f'#include "{name}"\n' for name in _INCLUDES) + "\n"


def generate(
    problem: Problem, precision: str, target: Target, **functions: ca.Function
) -> Implementation:
    """`functions` are further ones of the model, which may read its parameters."""
    real = np.dtype(precision).itemsize
    lanes, memory = max(target.vector_bytes // real, 1), problem.memory
    nx, nu = problem.nx + memory, problem.nu

    special = Specialisation(functions)
    slots = np.append(np.arange(nx), padded_to(nx, lanes) + np.arange(nu))
    padded = padded_to(nx, lanes) + padded_to(nu, lanes)
    own = np.delete(slots, np.s_[problem.nx : nx])
    places = np.full((nx, padded), ALWAYS_ZERO)
    places[: problem.nx, own] = add_dynamics(special, problem, own, padded)
    places[range(problem.nx, nx), slots[nx : nx + memory]] = ALWAYS_ONE
    special.nlp["slope_places"], structure = places, places[:, slots] != ALWAYS_ZERO
    # An x86 decodes long straight-line code more slowly than it computes, so there tiles are loops.
    small, unrolled = nx + nu <= 28, target.vector_bytes < 32
    special.qp |= blocks(
        structure, lanes, registers(target, precision), small=small, unrolled=unrolled
    )
    add_terms(special, problem, slots, padded, small=small)

    constants, shared = Constants(), problem.shared_entries
    compiled = {
        name: c_function(f"ctl_model_{name}", function, constants, shared)
        for name, function in special.functions.items()
    }
    in_dynamics = shared[: problem.dynamics.function.numel_in(2)]
    tolerance = problem.method.tolerance or (1e-3 if precision == "float32" else 1e-6)
    # Capped, so that the dual method's time and memory stay linear in the horizon.
    room = (4 + nu) * (8 if lanes > 1 else 6)  # a microcontroller's RAM is dearer
    most_active = padded_to(min(2 * problem.grid.horizon * nu, room), lanes)
    special.kernels |= {
        "SINGLE_PRECISION": int(precision == "float32"),
        "LANES": lanes,
        "SMALL_BLOCKS": int(small),
    }
    special.qp |= {
        "NX": nx,
        "NU": nu,
        "NBX": problem.nx,
        "HORIZON": problem.grid.horizon,
        "BY_STAGE": int(bool(problem.by_stage)),
        "MAX_ACTIVE": most_active,
        **qp_limits(most_active),
    }
    special.nlp |= {
        "MODEL_STATES": problem.nx,
        "NP": (~shared).sum(),
        "MODEL_PARAMETERS": (~in_dynamics).sum(),
        "SHARED_PARAMETERS": shared.sum(),
        "SHARED_MODEL_PARAMETERS": in_dynamics.sum(),
        "SAMPLE_TIME": literal(problem.grid.dt),
        "ITERATIONS": problem.method.iterations,
        "SQP_TOLERANCE": f"((real){literal(tolerance)})",
        "TOP_RUNG": TOP_RUNG,
        "SAFEGUARDED": int(problem.method.safeguarded),
        "LINEARISED": int(problem.operating_point is not None),
        "SCRATCH": max(scratch for _, scratch in compiled.values()),
        "SHIFTED": int(problem.method.shifts),
        "ATTITUDE": problem.quaternions[0] if problem.method.shifts else 0,
        "TRACKED_QUATERNIONS": len(problem.signless),
        "tracked_quaternions": problem.signless,
    }
    files = read_sources("backends/native/c")
    for floor in ("kernels", "qp", "nlp"):
        sources = read_sources(f"backends/native/c/{floor}")
        sources["config.h"] = config_header(floor, getattr(special, floor))
        files |= {
            f"{floor}/{name}": text for name, text in sources.items() if _is_used(name, special)
        }
    files |= settings_files(problem, precision)
    model = {name: text for name, (text, _) in compiled.items()}
    if problem.following.function is not None:
        model["followers"] = _on_reals("followers", problem.following.function, constants)
    if walk := problem.walk:
        files |= read_sources("_codegen/c/gait")
        for name in ("settle", "stage", "advance"):
            model[f"gait_{name}"] = _on_reals(f"gait_{name}", getattr(walk, name), constants)
    declarations, tables = constants.declarations(), constants.definitions()
    model |= {"tables": tables} if tables else {}
    files |= {f"model_{name}.c": _HEAD + declarations + text for name, text in model.items()}
    alignment, work = max(lanes * real, 8), most_work(problem, most_active)
    return Implementation(in_one_folder(files), ("solver", "solver.h"), alignment, work)


def _is_used(file: str, special: Specialisation) -> bool:
    """Leave out a file that would compile to nothing."""
    iterates, implicit = special.nlp["ITERATIONS"] > 1, special.nlp["IMPLICIT"]
    conditions = {
        "chain.c": special.nlp["LOOPED_CHAIN"],
        "convexity.c": special.nlp["INDEFINITE"],
        "curvature.c": iterates,
        "line_search.c": iterates,
        "hessian.c": special.nlp["EXACT_HESSIAN"],
        "implicit.c": implicit,
        "outputs.c": special.nlp["OUTPUTS"],
        "shift.c": special.nlp["SHIFTED"],
        "newton.c": implicit,
    }
    return bool(conditions.get(file, True))


def in_one_folder(files: Mapping[str, str]) -> dict[str, str]:
    """qp/dual.c becomes qp_dual.c, so that a user's own build can take `src/*.c`."""
    flat = {name: name.replace("/", "_") for name in files}

    def moved(name: str) -> str:
        def include(match: re.Match[str]) -> str:
            return f'#include "{flat.get(normpath(f"{name}/../{match[1]}"), match[1])}"'

        return re.sub(r'#include "(.*)"', include, files[name])

    return {flat[name]: moved(name) for name in files}


def _on_reals(name: str, function: ca.Function, constants: Constants) -> str:
    """For the front, which calls it for one stage, so every lane computes the same."""
    given, count = function.sx_in(), function.numel_out(0)
    result, x = ca.densify(function(*given)), ca.vertcat(*given)
    named = ca.Function(name, [x], [result], ["x"], ["out"])
    text, scratch = c_function(f"ctl_model_{name}_in_lanes", named, constants)
    return f"""{text}
void ctl_model_{name}(const real *arguments, real *results) {{
    vec x[{x.numel()}], out[{count}], scratch[{scratch + 1}];
    for (int i = 0; i < {x.numel()}; ++i) {{
        x[i] = splat(arguments[i]);
    }}
    ctl_model_{name}_in_lanes(x, out, scratch);
    for (int i = 0; i < {count}; ++i) {{
        results[i] = LANE(out[i], 0);
    }}
}}
"""


def padded_to(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def config_header(floor: str, values: Mapping[str, Any]) -> str:
    """A floor's config.h: a macro for each name in capitals, and a table for each other."""
    lines = [f"#define {name} {value}" for name, value in values.items() if name[0].isupper()]
    for name, table in values.items():
        if isinstance(table, Reals):
            reals = np.vectorize(lambda value: f"(real){literal(value)}")(table.values)
            shape = "".join(f"[{n}]" for n in reals.shape)
            lines.append(f"static const real {name}{shape} = {braced(reals)};")
        elif not name[0].isupper():
            entries = np.array(table if len(table) else [0], int)  # C has no empty arrays
            kind = "unsigned char" if "structure" in name or "bends" in name else "int"
            shape = "".join(f"[{n}]" for n in entries.shape)
            lines.append(f"static const {kind} {name}{shape} = {braced(entries)};")
    guard = f"{floor.upper()}_CONFIG_H"
    head = f"/* Generated: what {floor}/ is specialised to. */\n#ifndef {guard}\n#define {guard}\n"
    return "\n".join([head, *lines, "\n#endif\n"])
