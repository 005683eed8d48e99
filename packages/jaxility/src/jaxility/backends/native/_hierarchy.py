"""The files that specialise the hierarchical solver: sizes, sparsity and the model."""

from itertools import accumulate

import casadi as ca
import numpy as np

from jaxility._base import JaxilityError
from jaxility._codegen import Implementation, Work, braced, initialiser, literal, read_sources
from jaxility._problem import Problem, Rows
from jaxility.backends._settings import settings_files
from jaxility.backends.native._constants import Constants
from jaxility.backends.native._expressions import c_function
from jaxility.targets import Target

_KERNELS = "vector.h", "elementary.h", "products.h"
_HEAD = """\
/* Generated. The model is of one state, so its vectors have one lane. */
#define LANES 1
#include "elementary.h"
#include "products.h"

"""
_FOLLOWERS = """
void ctl_model_followers(const real *x_ref, real *followers) {{
    real scratch[{}];
    ctl_model_followers_with_scratch(x_ref, followers, scratch);
}}
"""
_DECLARATIONS = """\
/* The hierarchy -------------------------------------------------------------------------------- */

/* This build is instantaneous: its plan is one sample long, and only stage 0 of a setting counts.
 * It refuses weights, penalties, a guess, multipliers, a residual, a gain, ctl_predict and
 * ctl_evaluate. A task's weights and gains are parameters. */

/* The CTL_HIERARCHY_VALUES numbers that make the problem at this state, which each build checks
 * against JAX. */
int ctl_evaluate_hierarchy(ctl_workspace *workspace, const ctl_real *x, ctl_real *values);

"""


def generate_hierarchy(problem: Problem, precision: str, target: Target) -> Implementation:
    hierarchy = problem.hierarchy
    assert hierarchy is not None
    if precision != "float64":
        raise JaxilityError(
            f"{problem.template} needs float64, since float32 cannot tell a task that is in "
            "conflict from one that is not. Give precision='float64'."
        )
    arguments = hierarchy.model.function.sx_in()
    rows = Rows(*hierarchy.model.at(*arguments)[0])
    entries, variables = ca.sparsify(rows.entries), len(hierarchy.variable_units)
    row_of, column_of = np.divmod(entries.sparsity().row(), variables)
    outputs = [ca.vertcat(*entries.nonzeros()), *map(ca.densify, rows[1:])]
    function = ca.Function("rows", arguments, outputs, ["x", "x_ref", "p"], list(Rows._fields))

    constants, (x_ref,) = Constants(), problem.following.function.sx_in()
    followed = [ca.densify(problem.following.function(x_ref))]
    followers = ca.Function("followers", [x_ref], followed, ["x"], ["out"])
    model, scratch = c_function("ctl_model_rows", function, constants)
    following, stack = c_function("ctl_model_followers_with_scratch", followers, constants)
    generated = {"rows": model, "followers": following + _FOLLOWERS.format(stack + 1)}
    generated |= {"tables": tables} if (tables := constants.definitions()) else {}

    count, sizes, targets = rows.offsets.numel(), hierarchy.level_sizes, problem.following.targets
    limited, lanes = variables + problem.nu + hierarchy.cone_rows, max(target.vector_bytes // 8, 1)
    macros = {
        "SINGLE_PRECISION": 0,
        "SMALL_BLOCKS": 0,
        "VARIABLES": variables,
        "LEADING_VARIABLES": hierarchy.accelerations,
        "JOINTS": len(hierarchy.braking),
        "ROWS": count,
        "LIMITED_ROWS": limited,
        "ENTRIES": entries.nnz(),
        "LEVELS": len(sizes),
        "MOST_LEVEL_ROWS": max(sizes),
        "LEVEL_ITERATIONS": 4 * limited,
        "LEAST_DAMPING": literal(hierarchy.least_damping),
        "FRICTION_WIDTH": literal(hierarchy.friction.width),
        "SCRATCH": scratch,
    }
    integers = {
        "row_start": np.searchsorted(row_of, np.arange(count + 1)),
        "row_column": column_of,
        "level_start": list(accumulate(sizes, initial=count - sum(sizes))),
        "driven": hierarchy.friction.joints,
        "followed_by": [targets.index(n) if n in targets else -1 for n in hierarchy.feed_forward],
    }
    reals = {
        "variable_units": hierarchy.variable_units,
        "effort_units": hierarchy.effort_units,
        "friction_levels": hierarchy.friction.levels,
        "friction_leads": hierarchy.friction.leads,
        "position_rates": hierarchy.limit_rates[0],
        "speed_rates": hierarchy.limit_rates[1],
        "inverse_braking": 1 / hierarchy.braking,
    }
    config = [
        "/* Generated: what the solver is specialised to. */",
        "#ifndef CONFIG_H\n#define CONFIG_H\n",
        f"#ifndef LANES\n#define LANES {lanes}\n#endif",
        *(f"#define {name} {value}" for name, value in macros.items()),
        *(f"static const int {name}[] = {braced(table)};" for name, table in integers.items()),
        *(f"static const double {n}[] = {{{initialiser(t)}}};" for n, t in reals.items()),
        "\n#endif\n",
    ]

    kernels = read_sources("backends/native/c/kernels")
    files = read_sources("backends/native/c/hierarchy") | {name: kernels[name] for name in _KERNELS}
    files |= settings_files(problem, precision)
    files["config.h"] = "\n".join(config).replace("(ctl_real)", "")
    files |= {f"model_{n}.c": _HEAD + constants.declarations() + t for n, t in generated.items()}
    # The first level may find that the limits cannot be met, and two more then relax them.
    solves, budget = len(sizes) + 3, problem.method.step_budget[1]
    work = Work(1, min(solves * 4 * limited, budget or 2**31), solves + 2)
    definitions = (
        "\n#define CTL_INSTANTANEOUS 1",
        f"#define CTL_HIERARCHY_VALUES {hierarchy.model.function.numel_out()}",
    )
    return Implementation(
        files, ("solver", "solver.h"), lanes * 8, work, definitions, _DECLARATIONS
    )
