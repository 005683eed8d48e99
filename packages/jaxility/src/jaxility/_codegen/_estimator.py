"""What an estimator changes in the project around a solver."""

import numpy as np

from jaxility._codegen._text import initialiser, read_sources
from jaxility._problem import Problem


def estimator_sizes(problem: Problem) -> list[str]:
    """Macros for the header."""
    if (estimation := problem.estimation) is None:
        return []
    return [
        f"\n#define CTL_NY {len(estimation.noise)} /* entries of a measurement */",
        f"#define CTL_ESTIMATED {len(estimation.start) - problem.nx} /* parameters */",
        f"#define CTL_NE {len(estimation.coordinates)} /* rows of the estimate's covariance */",
        *["#define CTL_ESTIMATOR_ALONE 1 /* there is no controller */"] * estimation.alone,
    ]


def around_estimator(texts: dict[str, str], problem: Problem) -> dict[str, str]:
    """The project's own files, by their paths."""
    if (estimation := problem.estimation) is None:
        return texts
    own, header = read_sources("_codegen/c/estimator"), "include/controller.h"
    blank = "/* @declarations@ */\n\n"
    changed = {header: texts[header].replace(blank, f"{own['declarations.h']}\n{blank}")}

    machine = estimation.start.copy()
    plain = np.array(estimation.coordinates.axes) < 0
    entries = np.array(estimation.coordinates.values)[plain]
    moved = machine[entries] + 0.01 * (entries < problem.nx)
    machine[entries] = np.clip(moved, estimation.lower[plain], estimation.upper[plain])
    resting = initialiser(np.clip(problem.u_ref, problem.u_min, problem.u_max))
    for path in texts.keys() & {"example/main.c", "runner/hooks.c"}:
        text = own[path.partition("/")[2]].replace("/* @input@ */", resting)
        changed[path] = text.replace("/* @machine@ */", initialiser(machine))

    front = {path for path in texts if path.startswith("src/")} - {"src/about.c"}
    return {p: text for p, text in (texts | changed).items() if problem.controls or p not in front}
