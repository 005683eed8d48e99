"""The files that specialise the solver: sizes, sparsity, the model and the default settings."""

import casadi as ca
import numpy as np

from jaxility import _checks
from jaxility._errors import JaxilityError
from jaxility.backends.native._expressions import c_function
from jaxility.runtime._project import Solver
from jaxility.runtime._text import initialiser, literal, read_sources
from jaxility.templates._model import Model
from jaxility.templates._problem import Problem

MAX_CHAIN_PRODUCTS = 1_000_000
_SETTINGS = ("Q", "R", "Q_terminal", "x_min", "x_max", "u_min", "u_max", "x_ref", "u_ref")


def generate(problem: Problem, precision: str, vector_bytes: int) -> Solver:
    real = np.dtype(precision).itemsize
    lanes = max(vector_bytes // real, 1)
    functions, structure = _model_functions(problem.model)
    compiled = {name: c_function(f"ctl_model_{name}", f) for name, f in functions.items()}
    sizes = {
        "NX": problem.nx,
        "NU": problem.nu,
        "NP": _checks.flatten(problem.parameters).size,
        "HORIZON": problem.horizon,
        "ITERATIONS": problem.iterations,
        "DISCRETE": int(problem.model.discrete),
        "SINGLE_PRECISION": int(precision == "float32"),
        "LANES": lanes,
        "JACOBIAN_ENTRIES": functions["jacobian"].nnz_out(1),
        "AB_ENTRIES": int(structure.sum()),
        "SCRATCH": max(scratch for _, scratch in compiled.values()),
    }
    tolerance = problem.tolerance or (1e-3 if precision == "float32" else 1e-6)
    files = read_sources("backends/native/c")
    files["config.h"] = _config(sizes, tolerance, structure)
    files["defaults.c"] = _defaults(problem, precision)
    for name, (text, _) in compiled.items():
        files[f"model_{name}.c"] = (
            f'/* Generated. */\n#include "elementary.h"\n#include "model.h"\n\n{text}'
        )
    alignment = max(lanes * real, 8)
    return Solver(files, -(-_workspace_size(sizes, real) // alignment) * alignment, alignment)


def _model_functions(model: Model) -> tuple[dict[str, ca.Function], np.ndarray]:
    """The three functions of model.h, and which entries of [A B] can be other than zero."""
    x, u, p = model.value.sx_in()
    f, jacobian = ca.densify(model.value(x, u, p)), ca.sparsify(model.jacobian(x, u, p))
    if not model.discrete and 3 * jacobian.nnz() * jacobian.size2() > MAX_CHAIN_PRODUCTS:
        raise JaxilityError(
            f"the model's Jacobian has {jacobian.nnz()} entries, too many to carry through a "
            "Runge-Kutta step. Reduce the state, or integrate it yourself with discrete=True."
        )
    entries = jacobian.nonzeros()
    varying = [i for i, entry in enumerate(entries) if not entry.is_constant()]

    # Constant entries go straight into the chain rule, where zeros and ones cost nothing.
    stored = ca.SX.sym("jacobians", len(varying), 1 if model.discrete else 4)
    copies = [ca.SX(jacobian) for _ in range(stored.size2())]
    for column, copy in enumerate(copies):
        if varying:
            copy.nz[varying] = stored[:, column]
    AB = ca.sparsify(model.chain(copies))

    def column_of(values: list[ca.SX]) -> ca.SX:
        return ca.vertcat(ca.SX(0, 1), *values)

    names = ["x", "u", "p"]
    outputs = [f, column_of([entries[i] for i in varying])]
    functions = {
        "value": ca.Function("value", [x, u, p], [f], names, ["f"]),
        "jacobian": ca.Function("jacobian", [x, u, p], outputs, names, ["f", "jacobian"]),
        "chain": ca.Function("chain", [stored], [AB.T], ["jacobians"], ["entries"]),
    }
    return functions, ca.DM(AB.sparsity(), 1).full().astype(int)


def _config(sizes: dict[str, int], tolerance: float, structure: np.ndarray) -> str:
    defines = "".join(f"#define {name} {value}\n" for name, value in sizes.items())
    rows = "".join(f"    {{{', '.join(map(str, row))}}},\n" for row in structure)
    return (
        "/* Generated: the sizes and the sparsity that the solver is specialised to. */\n"
        '#ifndef CONFIG_H\n#define CONFIG_H\n\n#include "../include/controller.h"\n\n'
        f"{defines}#define SQP_TOLERANCE ((ctl_real){literal(tolerance)})\n\n"
        "/* Where [A B] can be other than zero. */\n"
        f"static const unsigned char structure[NX][NX + NU] = {{\n{rows}}};\n\n#endif\n"
    )


def _defaults(problem: Problem, precision: str) -> str:
    values = {name: getattr(problem, name) for name in _SETTINGS}
    values["parameters"] = np.append(_checks.flatten(problem.parameters), 0)
    values["u_min"], values["u_max"] = _checks.inward(problem.u_min, problem.u_max, precision)
    for name, value in values.items():
        if (np.abs(value[np.isfinite(value)]) > np.finfo(precision).max).any():
            raise JaxilityError(f"{name} holds a number too large for {precision}")
    fields = "".join(f"    .{name} = {{{initialiser(v)}}},\n" for name, v in values.items())
    head = '/* Generated. */\n#include "model.h"\n\n'
    return f"{head}const settings ctl_default_settings = {{\n{fields}}};\n"


def _workspace_size(sizes: dict[str, int], real: int) -> int:
    """An upper bound on `sizeof(solver)`, which controller.c checks as it compiles."""
    nx, nu, lanes, horizon = (sizes[name] for name in ("NX", "NU", "LANES", "HORIZON"))
    xp, up = (-(-n // lanes) * lanes for n in (nx, nu))
    nz, bounds = xp + up, 2 * (nx + nu)
    slopes = 1 if sizes["DISCRETE"] else 4
    vectors = 4 + slopes * sizes["JACOBIAN_ENTRIES"] + sizes["AB_ENTRIES"] + sizes["SCRATCH"]
    stage = (4 + nx + nu) * nz + nx * xp + up
    terms = 2 * nz + xp
    reals = (horizon + 1) * (stage + 2 * terms + 4 * bounds) + (2 * nx + nu + 2) * nz + 3 * bounds
    return real * (lanes * (vectors + sizes["NP"]) + reals) + horizon * nu + 64
