"""The generated half of `_codegen/c/src/settings.h`, which every back end shares."""

from collections.abc import Iterable, Mapping
from itertools import accumulate

import numpy as np

from jaxility._base import Array, JaxilityError, checks
from jaxility._codegen import braced, initialiser
from jaxility._problem import RATE_COST, CostTerm, Problem
from jaxility.backends._rounding import state_summands, summands

_SETTINGS = ("x_min", "x_max", "x_l1", "x_l2", "u_min", "u_max", "x_ref", "u_ref")


def settings_files(problem: Problem, precision: str) -> dict[str, str]:
    return {"layout.h": _layout(problem), "defaults.c": _defaults(problem, precision)}


def _kind(name: str, cost: CostTerm) -> str:
    if cost.objective:
        return "FINAL_OBJECTIVE" if cost.terminal else "OBJECTIVE"
    return "OF_RATE" if name == RATE_COST else "OF_INPUT" if cost.uses_input else "OF_STATE"


def _layout(problem: Problem) -> str:
    costs, grid = problem.costs.values(), problem.grid
    kinds = ["OF_STATE", "OF_INPUT", *(_kind(*item) for item in problem.costs.items())]
    errors = [problem.nx, problem.nu, *(len(cost.weight) for cost in costs)]
    starts = list(accumulate((size**2 for size in errors), initial=0))
    blocks = list(zip(starts, errors, kinds, strict=False))
    steps = [grid.dt] if grid.uniform else grid.time_steps

    sizes = {name: value.size for name, value in problem.parameters.items()}
    offsets = dict(zip(sizes, accumulate(sizes.values(), initial=0), strict=False))
    targets, followers = [], problem.nu * ("u_ref" in problem.following.settings)
    for name in problem.following.targets:
        targets.append((offsets[name], sizes[name], followers))
        followers += sizes[name]
    runs = [(offsets[n], sizes[n], int(n in problem.shared_parameters)) for n in sizes]
    quaternions = [*problem.quaternions, *problem.signless]
    return f"""/* Generated: where things lie among the settings. */
#define WEIGHT_ENTRIES {starts[-1]}
#define COST_ERRORS {sum(len(cost.weight) for cost in costs)}
#define FOLLOWERS {followers}
#define TARGETS {len(targets)}
#define PARAMETER_ARRAYS {len(runs)}
#define ANY_SHARED {int(problem.shared_entries.any())}
#define QUATERNIONS {len(quaternions)}
#define SIGNLESS {len(problem.signless)}
#define IMPLICIT_MODEL {int(problem.implicit)}
#define INSTANTANEOUS {int(problem.hierarchy is not None)}
#define EVEN_GRID {int(grid.uniform)}
#define STAGE_VALUES {int(bool(problem.stage_values))}

static const struct {{
    int offset, size, kind;
}} blocks[] = {braced(blocks)};

static const ctl_real time_steps[] = {{{initialiser(steps)}}};

/* A shared one has one value for all stages. */
static const struct {{
    int offset, size, shared;
}} parameter_arrays[] = {braced(runs or [(0, 0, 0)])};

/* The parameters that follow the state reference. */
static const struct {{
    int offset, size, follower;
}} targets[] = {braced(targets or [(0, 0, 0)])};

/* In the state: all, and those tracked entry by entry with the nearer sign. */
static const int quaternions[] = {braced([*quaternions, 0])};
static const int signless[] = {braced([*problem.signless, 0])};
{_gait_layout(problem, offsets)}"""


def _gait_layout(problem: Problem, offsets: Mapping[str, int]) -> str:
    if problem.walk is None:
        return ""
    samples = np.floor(problem.grid.times / problem.grid.dt + 1e-6).astype(int) - problem.grid.delay
    return f"""
/* The gait's memory, its parameters, and the samples until each stage. */
#define GAIT_MEMORY {problem.walk.settle.numel_out(0)}
#define GAIT_CONTACT {offsets["contact"]}
#define GAIT_FEET {offsets["feet"]}
#define GAIT_VELOCITY {offsets["velocity"]}
#define GAIT_CHOICE {offsets["gait"]}
#define GAIT_FRICTION {offsets["friction"]}
#define GAITS {len(problem.walk.gaits)}
static const int stage_samples[] = {braced(samples)};
"""


def _summands(problem: Problem) -> dict[str, Array]:
    terms, p = problem.terms, checks.flatten(problem.parameters)
    x, u = problem.x_ref, problem.u_ref
    errors = np.zeros(problem.nx + problem.nu)
    if terms:
        errors = summands(terms.function, x, u[: problem.memory], u, p, x, u)[0]
    return {
        "x_summands": state_summands(problem),
        "error_summands": errors,
    }


def _flags(problem: Problem) -> str:
    follows, costs = problem.following.settings, problem.costs
    flags = {f"following.{name}": int(name in follows) for name in ("u_ref", "x_l1", "x_l2")}
    flags |= {f"{name}_follows": int(name in follows) for name in ("x_op", "u_op")}
    terminal = [int("Q_terminal" in follows), 0, *(int(c.terminal_follows) for c in costs.values())]
    budget = [limit or checks.UNLIMITED for limit in problem.method.step_budget]
    flags |= dict(zip(("iterations", "qp_iterations"), budget, strict=True))
    lists = {"terminal_weights": terminal, "targets": [*[1] * len(problem.following.targets), 0]}
    values = flags | {f"following.{name}": braced(v) for name, v in lists.items()}
    return "".join(f"    .{name} = {value},\n" for name, value in values.items())


def _defaults(problem: Problem, precision: str) -> str:
    def spare(parts: Iterable[Array]) -> Array:
        return np.concatenate([*(part.ravel() for part in parts), [0]])

    costs = problem.costs.values()
    constraints = problem.constraints.values()
    values = {name: getattr(problem, name) for name in _SETTINGS}
    values |= {
        "parameters": spare(problem.parameters.values()),
        "weights": spare([problem.Q, problem.R, *(cost.weight for cost in costs)])[:-1],
        "terminal_weights": spare(
            [problem.Q_terminal, 0 * problem.R, *(c.terminal_weight for c in costs)]
        )[:-1],
    }
    for name, field in (("h_min", "lower"), ("h_max", "upper"), ("h_l1", "l1"), ("h_l2", "l2")):
        values[name] = spare(getattr(constraint, field) for constraint in constraints)
    if problem.operating_point:
        values["x_op"], values["u_op"] = problem.operating_point
    values |= {} if problem.hierarchy else _summands(problem)
    named = {name: getattr(problem, name) for name in ("Q", "R", "Q_terminal")}
    named |= {" of ".join(filter(None, key)): rows for key, rows in problem.stage_values.items()}
    for name, value in (named | values).items():
        if (np.abs(value[np.isfinite(value)]) > np.finfo(precision).max).any():
            raise JaxilityError(f"{name} holds a number too large for {precision}")
    values["u_min"], values["u_max"] = checks.inward(problem.u_min, problem.u_max, precision)
    fields = "".join(f"    .{name} = {{{initialiser(v)}}},\n" for name, v in values.items())
    head = '/* Generated. */\n#include "settings.h"\n\n'
    defaults = f"const settings ctl_default_settings = {{\n{fields}{_flags(problem)}}};\n"
    return head + defaults + (_stage_values(problem, precision) if problem.stage_values else "")


def _stage_values(problem: Problem, precision: str) -> str:
    """A table for each, and the call of a setter that takes one of its rows."""
    kept, calls = problem.stage_values, dict[str, list[Array]]()
    for setter, sides in (("state", ("x_min", "x_max")), ("input", ("u_min", "u_max"))):
        if any((side, "") in kept for side in sides):
            lower, upper = map(problem.at_each_stage, sides)
            box = checks.inward(lower, upper, precision) if setter == "input" else (lower, upper)
            calls[f"{setter}_bounds_at(w, k, {{0}}, {{1}})"] = list(box)
    if any(setting in ("lower", "upper") for setting, _ in kept):
        calls["constraint_bounds_at(w, k, {0}, {1})"] = [
            np.hstack([problem.at_each_stage(side, name) for name in problem.constraints])
            for side in ("lower", "upper")
        ]
    setters = {("Q", ""): "weights_at(w, k, {0}, NULL)", ("R", ""): "weights_at(w, k, NULL, {0})"}
    for number, name in enumerate(problem.costs):
        setters["weight", name] = f"cost_weights_at(w, k, {number}, {{0}})"
    calls |= {call: [kept[key]] for key, call in setters.items() if key in kept}

    blocks = []
    for call, tables in calls.items():
        lines = [
            f"static const ctl_real table{i}[] = {{{initialiser(table)}}};"
            for i, table in enumerate(tables)
        ]
        rows = (f"&table{i}[k * {table[0].size}]" for i, table in enumerate(tables))
        lines.append(f"refused |= ctl_set_{call.format(*rows)};")
        body = "".join(f"        {line}\n" for line in lines)
        blocks.append(f"    for (int k = 0; k < {len(tables[0])}; ++k) {{\n{body}    }}\n")
    head = "\nint ctl_apply_stage_values(ctl_workspace *w) {\n    int refused = 0;\n"
    return f"{head}{''.join(blocks)}    return refused;\n}}\n"
