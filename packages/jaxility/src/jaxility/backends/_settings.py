"""The generated half of `runtime/c/src/settings.h`, which every back end shares."""

from collections.abc import Iterable

import numpy as np

from jaxility import _checks
from jaxility._checks import Array
from jaxility._errors import JaxilityError
from jaxility.runtime._text import braced, initialiser
from jaxility.templates._problem import Problem

_SETTINGS = ("Q", "R", "Q_terminal", "x_min", "x_max", "x_l1", "x_l2", "x_ref", "u_ref")


def settings_files(problem: Problem, precision: str) -> dict[str, str]:
    return {"costs.h": _costs(problem), "defaults.c": _defaults(problem, precision)}


def cost_weights(problem: Problem) -> int:
    return sum(cost.weight.size for cost in problem.terms.costs.values()) if problem.terms else 0


def _costs(problem: Problem) -> str:
    rows, offset = [], 0
    for cost in problem.terms.costs.values() if problem.terms else ():
        rows.append((offset, len(cost.weight), int(cost.uses_input)))
        offset += cost.weight.size
    return (
        "/* Generated: where each cost's weights lie among all of them. */\n"
        f"#define COST_WEIGHTS {offset}\n\n"
        "static const struct {\n    int offset, size, uses_input;\n"
        f"}} costs[] = {braced(rows or [(0, 0, 0)])};\n"
    )


def _defaults(problem: Problem, precision: str) -> str:
    def spare(parts: Iterable[Array]) -> Array:
        return np.concatenate([*(part.ravel() for part in parts), [0]])

    costs = problem.terms.costs.values() if problem.terms else ()
    constraints = problem.terms.constraints.values() if problem.terms else ()
    values = {name: getattr(problem, name) for name in _SETTINGS}
    values |= {
        "u_min": problem.u_min,
        "u_max": problem.u_max,
        "parameters": spare(problem.parameters.values()),
        "weights": spare(cost.weight for cost in costs),
        "terminal_weights": spare(cost.terminal_weight for cost in costs),
    }
    for name, field in (("h_min", "lower"), ("h_max", "upper"), ("h_l1", "l1"), ("h_l2", "l2")):
        values[name] = spare(getattr(constraint, field) for constraint in constraints)
    for name, value in values.items():
        if (np.abs(value[np.isfinite(value)]) > np.finfo(precision).max).any():
            raise JaxilityError(f"{name} holds a number too large for {precision}")
    values["u_min"], values["u_max"] = _checks.inward(problem.u_min, problem.u_max, precision)
    fields = "".join(f"    .{name} = {{{initialiser(v)}}},\n" for name, v in values.items())
    head = '/* Generated. */\n#include "settings.h"\n\n'
    return f"{head}const settings ctl_default_settings = {{\n{fields}}};\n"
