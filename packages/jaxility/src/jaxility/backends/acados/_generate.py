"""Run acados's generator, and put its C behind our interface."""

import contextlib
import os
import tempfile
from dataclasses import replace
from pathlib import Path

import casadi as ca
import numpy as np

from jaxility._base import JaxilityError, checks
from jaxility._codegen import Implementation, Work, braced, literal, read_sources
from jaxility._problem import Method, Problem
from jaxility.backends._settings import settings_files
from jaxility.backends.acados._dependency import TARGET_DIR, dependency
from jaxility.backends.acados._dynamics import grid_parameters
from jaxility.backends.acados._installation import Installation, check_renderer, find_acados
from jaxility.backends.acados._layers import by_layers, on_blasfeo, without_slopes_by_weights
from jaxility.backends.acados._ocp import NAME, QP_ITERATIONS, Formulation, far, formulate
from jaxility.robot import Collocation
from jaxility.targets import Target, find_target, why_not_here

_DECLARATIONS = """\
/* acados holds memory of its own: never copy a workspace, and destroy each one that you init.
 * This condenses its QP to `condensed` stages, and sets HPIPM's mode (0 SPEED_ABS, 1 SPEED,
 * 2 BALANCE, 3 ROBUST) and warm start (0 to 2). It starts with CTL_HORIZON, 2 and 0. */
int ctl_acados_tune(ctl_workspace *workspace, int condensed, int mode, int warm_start);
#define CTL_TUNE(workspace, n) ctl_acados_tune(workspace, (n) >> 8, (n) >> 4 & 15, (n) & 15)

"""


def generate(problem: Problem, target: Target) -> Implementation:
    acados = find_acados()
    check_renderer(acados)
    problem = without_slopes_by_weights(problem)
    model = problem.dynamics
    if not acados.legacy and not problem.implicit:  # the others go through `translate`
        model = by_layers(model, acados.root if why_not_here(target) is None else None)
    formulation = formulate(replace(problem, dynamics=model), acados)

    files = read_sources("backends/acados/c") | settings_files(problem, "float64")
    files |= {
        f"acados/{name}": on_blasfeo(text) for name, text in _render(formulation, acados).items()
    }
    if problem.following.function is not None:
        (x,) = problem.following.function.sx_in()
        files["acados/followers.c"] = _code("followers", [x], problem.following.function(x))
    files["config.h"] = _config(problem, formulation, acados)

    here = dependency(acados, acados.root, files, find_target("host"))
    if why_not_here(target) is None:
        there = here
    elif (root := os.environ.get(TARGET_DIR)) and target.system != "darwin":
        there = dependency(acados, Path(root).absolute(), files, target)
    else:
        there = dependency(acados, acados.root, files, None)

    workspace, definitions = ("adapter", "adapter.h"), ("#define CTL_ACADOS 1",)
    work = _most_work(problem.method)
    return Implementation(files, workspace, 8, work, definitions, _DECLARATIONS, there, here)


def _most_work(method: Method) -> Work:
    """With one restart. Each of HPIPM's iterations factors once, and so does its start."""
    sqp_budget, qp_budget = method.step_budget
    iterations = min(2 * method.iterations, sqp_budget or checks.UNLIMITED)
    each = min(QP_ITERATIONS, qp_budget or checks.UNLIMITED)
    return Work(iterations, iterations * each, iterations * (each + 1))


def _render(formulation: Formulation, acados: Installation) -> dict[str, str]:
    ocp = formulation.ocp
    with tempfile.TemporaryDirectory() as name, contextlib.chdir(name), acados.running():
        folder = Path(name, "code")
        try:
            if acados.legacy:
                ocp.code_export_directory = str(folder)
                acados.template.AcadosOcpSolver.generate(ocp, json_file=f"{name}/ocp.json")
            else:
                ocp.code_gen_options.code_export_directory = str(folder)
                acados.template.AcadosOcpSolver.generate(ocp, verbose=False)
        except Exception as error:
            if acados.legacy and "XFunction::jac" in str(error):
                raise JaxilityError(
                    "this problem needs acados 0.6: 0.2.2 takes second derivatives, and a function "
                    "with derivative rules of its own has only first ones"
                ) from error
            raise JaxilityError(f"acados cannot generate this problem: {error}") from error
        paths = [*folder.glob("acados_solver_*.[ch]"), *folder.glob("*/*.[ch]")]
        if ocp.solver_options.integrator_type == "IRK":
            paths += folder.glob("acados_sim_solver_*.[ch]")
        files = {path.relative_to(folder).as_posix(): path.read_text() for path in sorted(paths)}
    return files | {"stage.c": _stage_code(formulation)}


def _stage_code(formulation: Formulation) -> str:
    """The errors and constraints with their Jacobian, derived just as acados derives them."""
    symbols = state, u, _, _ = formulation.stage.sx_in()
    values = ca.vertcat(*formulation.stage(*symbols))
    rows = ca.horzcat(values, ca.jacobian(values, ca.vertcat(state, u)))
    return _code("stage", symbols, rows.T)


def _code(name: str, symbols: list[ca.SX], result: ca.SX) -> str:
    generator = ca.CodeGenerator(f"{NAME}_{name}", {"casadi_int": "int"})
    generator.add(ca.Function(f"{NAME}_{name}", symbols, [ca.densify(result)]))
    return str(generator.dump())


def _config(problem: Problem, formulation: Formulation, acados: Installation) -> str:
    method, steps = problem.integrator, grid_parameters(problem)
    guess = method.z_guess if isinstance(method, Collocation) else ()
    sizes = {
        "LEGACY_ACADOS": int(acados.legacy),
        "STATES": formulation.stage.numel_in(0),
        "ERRORS": formulation.stage.numel_out(0),
        "ITERATIONS": problem.method.iterations,
        "QP_ITERATIONS": QP_ITERATIONS,
        "PACKED_WEIGHTS": formulation.packed_weights,
        "LINEAR_COST": int(formulation.linear_cost),
        "FAR": literal(far(acados)),
        "IMPLICIT": int(problem.implicit),
        "SUBSTEPS": method.substeps if method else 1,
        "ALGEBRAIC": len(guess),
        "GRID_PARAMETERS": steps.shape[1],
    }
    reals = {"grid_parameters": steps, "z_guess": np.array(guess)}
    starts = {"x": 0, "u": problem.nx, "h": problem.nx + problem.nu, "h_e": problem.nx + problem.nu}
    bounded = np.zeros(starts["h"] + len(formulation.uses_input), int)
    for name, rows in formulation.rows.items():
        bounded[starts[name] + rows.indices] = 1
    tables = {"uses_input": formulation.uses_input, "bounded": bounded}
    for name, rows in formulation.rows.items():
        sizes[f"{name.upper()}_ROWS"] = rows.indices.size
        tables[f"{name}_rows"] = rows.indices
    lines = [f"#define {name} {value}" for name, value in sizes.items()]
    lines += [
        f"static const int {n}[] = {braced(np.append(t, 0).astype(int))};"
        for n, t in tables.items()
    ]
    lines += [
        f"static const double {n}[] = {braced([*map(literal, np.append(t, 0))])};"
        for n, t in reals.items()
    ]
    head = "/* Generated: the sizes of acados's problem, and which of our bounds it has. */\n"
    return head + "#ifndef CONFIG_H\n#define CONFIG_H\n\n" + "\n".join(lines) + "\n\n#endif\n"
