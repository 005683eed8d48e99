"""The library that differentiates a problem's plans. It is compiled on demand, so that no build
pays for second derivatives that its own steps do not need."""

import re
from dataclasses import replace

import numpy as np

from jaxility._codegen import read_sources, write_project
from jaxility._problem import Following, Method, Problem, terms_in_jax
from jaxility.backends.native._generate import generate
from jaxility.backends.native._step_hessian import step_hessian_files
from jaxility.lowering import lower
from jaxility.targets import companion_library, find_target

# The methods that search for an optimum. Here it is given.
_UNUSED = re.compile(
    r"(qp_(barriers|dual|folds|interior_point|warm_start|working_set)|interface|about|results"
    r"|nlp_(convexity|gain|optimality|replan|sqp))\.c"
)
_ANY_SIZE = 2**40


def sensitivity_library(problem: Problem) -> bytes:
    """It exports the functions of `c/sensitivity/sensitivity.c`, and computes in float64."""
    host, exact = find_target("host"), _with_exact_hessian(problem)
    solver = generate(exact, "float64", host)
    own = {
        name: re.sub(r'"\.\./(.*)"', lambda path: f'"{path[1].replace("/", "_")}"', text)
        for name, text in read_sources("backends/native/c/sensitivity").items()
    }
    solver = replace(solver, files={**solver.files, **own, **step_hessian_files(exact)})
    files = write_project(exact, solver, _ANY_SIZE, "float64", host).files
    # With the controller's own interface hidden, the linker drops what is not called.
    return companion_library(
        {
            name: text.replace(b"visibility push(default)", b"visibility push(hidden)")
            for name, text in files.items()
            if not _UNUSED.fullmatch(name.removeprefix("src/"))
        }
    )


def _with_exact_hessian(problem: Problem) -> Problem:
    """It is told every setting, at every stage, and starts where the plan does."""
    nx, nu = problem.nx, problem.nu
    sizes = nx, 0, nu, sum(value.size for value in problem.parameters.values()), nx, nu
    follows = tuple(name for name in ("x_op", "u_op") if name in problem.following.settings)
    return replace(
        problem,
        name="companion",
        grid=replace(problem.grid, delay=0),
        method=Method(iterations=1, safeguarded=False, tolerance=None, hessian="exact"),
        terms=problem.terms or lower(terms_in_jax(problem), *map(np.zeros, sizes), differentiate=3),
        following=Following(follows, (), None),
        stage_values={},
        by_stage=True,
    )
