"""The estimator's C. It has a copy of the integrator, and for MHE of the QP, at its own sizes."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import accumulate
from typing import Any

import casadi as ca
import numpy as np

from jaxility._base import Array, JaxilityError, checks
from jaxility._codegen import Implementation, Work, braced, initialiser, literal, read_sources
from jaxility._problem import Estimation, Following, Grid, Method, Problem, stage_weight
from jaxility.backends.native._blocks import blocks, registers
from jaxility.backends.native._generate import config_header, generate, in_one_folder, padded_to
from jaxility.backends.native._specialisation import (
    in_slots,
    named_function,
    pattern_of,
    places_of,
    stacked,
)
from jaxility.backends.native._work import qp_limits
from jaxility.targets import Target

_OF_THE_INTEGRATOR = re.compile(r"nlp_(integrator|implicit|newton)\.c|model_.*")
_TYPES = {
    "CTL_FILTER_OFFSET": ("filter", "filter.h"),
    "CTL_MODEL_OFFSET": ("estimator_model", "estimator_model.h"),
}


def with_estimator(problem: Problem, precision: str, target: Target) -> Implementation:
    estimation, real = problem.estimation, np.dtype(precision).itemsize
    assert estimation is not None
    lanes, own = max(target.vector_bytes // real, 1), read_sources("backends/native/c/estimator")

    def starting(*prefixes: str) -> dict[str, str]:
        return {name: text for name, text in own.items() if name.startswith(prefixes)}

    if problem.controls:
        base, ties = generate(problem, precision, target), starting("estimator_coupling")
    else:
        first = "life", "estimator_alone.h"
        base = Implementation({}, first, max(lanes * real, 8), Work(0, 0, 0))
        ties = starting("estimator_alone")
    if _is_retargeted(problem, estimation):
        ties |= starting("estimator_target")
    if not estimation.fit.horizon:
        del own["filter_window.c"]
    files = {
        **base.files,
        **ties,
        **starting("estimator.h"),
        **_copy("motion", _model(problem, estimation, precision, target), starting("estimator_m")),
        **_copy("fit", _qp(problem, estimation, precision, target, lanes), starting("filter")),
        "estimator_config.h": _config(problem, estimation, lanes),
        "filter_defaults.c": _defaults(problem, estimation, precision),
    }
    return replace(base, files=files, further_types=_TYPES)


def _copy(prefix: str, floors: Mapping[str, str], users: Mapping[str, str]) -> dict[str, str]:
    """The floors' sources and the headers that are needed, under names that the controller's own
    lack, with the files that use them."""
    users = {n: re.sub(r'"\.\./(kernels|qp|nlp)/', r'"\1_', text) for n, text in users.items()}
    texts, kept = {**floors, **users}, [*users, *(name for name in floors if name.endswith(".c"))]
    for name in kept:
        included = re.findall(r'#include "(.*)"', texts[name])
        kept += [each for each in dict.fromkeys(included) if each in floors and each not in kept]
    words = {w for name in kept if name in floors for w in re.findall(r"\bctl_\w+", texts[name])}
    names = {word: f"ctl_{prefix}_{word[4:]}" for word in words}
    names |= {f'"{name}"': f'"{prefix}_{name}"' for name in floors}
    return {
        f"{prefix}_{name}" if name in floors else name: re.sub(
            r'\bctl_\w+|"\w+\.h"', lambda found: names.get(found[0], found[0]), texts[name]
        )
        for name in kept
    }


def _model(
    problem: Problem, estimation: Estimation, precision: str, target: Target
) -> dict[str, str]:
    """The integrator of a problem whose input is the estimated parameters."""
    x, theta, known = estimation.sensor.function.sx_in()
    y, slopes = estimation.sensor.at(x, theta, known)
    results = {"out": stacked([ca.densify(y), *ca.sparsify(slopes).nonzeros()])}
    sensor = named_function("sensor", {"x": x, "u": theta, "p": known}, results)

    count, dt = theta.numel(), problem.grid.dt
    kept = {f"parameter {name}": name for name in estimation.known}
    model = replace(
        problem,
        grid=Grid(dt, (dt,)),
        method=Method(iterations=1, safeguarded=False, tolerance=None),
        parameters={"u": problem.u_ref} | {key: problem.parameters[n] for key, n in kept.items()},
        shared_parameters=tuple(key for key, n in kept.items() if n in problem.shared_parameters),
        dynamics=estimation.motion,
        stage_substeps=(problem.integrator.substeps if problem.integrator else 1,),
        operating_point=None,
        R=np.eye(count),
        u_ref=np.append(estimation.start[problem.nx :], 0)[:count],
        u_min=np.full(count, -np.inf),
        u_max=np.full(count, np.inf),
        costs={},
        constraints={},
        terms=None,
        outputs=None,
        following=Following((), (), None),
        walk=None,
        stage_values={},
        by_stage=False,
    )
    files = generate(model, precision, target, sensor=sensor).files
    return {n: t for n, t in files.items() if n.endswith(".h") or _OF_THE_INTEGRATOR.fullmatch(n)}


def _qp(
    problem: Problem, estimation: Estimation, precision: str, target: Target, lanes: int
) -> dict[str, str]:
    """The kernels, and for MHE the QP whose inputs are the process noise."""
    n, stages = len(estimation.coordinates), estimation.fit.horizon + 1
    small = n <= 14 or (stages == 1 and n <= 16)
    single = int(precision == "float32")
    floors: dict[str, dict[str, Any]] = {
        "kernels": {"SINGLE_PRECISION": single, "LANES": lanes, "SMALL_BLOCKS": int(small)}
    }
    if stages > 1:
        bounded = np.isfinite(estimation.lower) | np.isfinite(estimation.upper)
        room = np.clip(bounded.sum() * stages, 8, 48 if lanes > 1 else 24)
        structure = np.hstack([_reach(problem, estimation), np.tri(n, dtype=bool)])
        unrolled, most_active = target.vector_bytes < 32, padded_to(int(room), lanes)
        floors["qp"] = {
            **blocks(
                structure, lanes, registers(target, precision), small=small, unrolled=unrolled
            ),
            "NX": n,
            "NU": n,
            "NBX": len(np.trim_zeros(bounded, "b")),
            "HORIZON": stages,
            "BY_STAGE": 1,
            "STAGE_HESSIANS": 1,
            "MAX_ACTIVE": most_active,
            "NH": 0,
            "ROW_ENTRIES": 0,
            "DENSE_ROWS": 0,
            "row_start": [0, 0],
            "row_slot": [],
            "row_stages": [],
            **qp_limits(most_active),
        }
    files: dict[str, str] = {}
    for floor, values in floors.items():
        sources = read_sources(f"backends/native/c/{floor}")
        sources["config.h"] = config_header(floor, values)
        files |= {f"{floor}/{name}": text for name, text in sources.items()}
    return in_one_folder(files)


def _reach(problem: Problem, estimation: Estimation) -> Array:
    """Which coordinates of the error can move which, within a sample."""
    nx, coordinates = problem.nx, estimation.coordinates
    reach = np.eye(len(estimation.start))
    reach[:nx] += 1 if problem.implicit else _pattern(estimation)[:, : len(reach)]
    for at in coordinates.attitudes:
        reach[at : at + 4, at : at + 4] = 1
    for _ in range(len(reach).bit_length() + 1):
        reach = np.sign(reach @ reach)
    return np.asarray(reach[np.ix_(coordinates.values, coordinates.values)] > 0)


def _pattern(estimation: Estimation) -> Array:
    return pattern_of(ca.SX(estimation.motion.jacobian.sparsity_out(0), 1))


def _is_retargeted(problem: Problem, estimation: Estimation) -> bool:
    """Whether the references need a target calculation. A disturbance is only subtracted, and
    a template's own feedforward may already follow the parameters."""
    count = len(estimation.start) - problem.nx - problem.nu * estimation.has_disturbance
    first = estimation.motion.function.numel_in(0)
    if not problem.controls or not _pattern(estimation)[:, first : first + count].any():
        return False
    if problem.terms is None:
        return True
    arguments = problem.terms.function.sx_in()
    errors = problem.terms.function(*arguments)[0]
    return not ca.depends_on(errors[problem.nx : problem.nx + problem.nu], arguments[3])


def _is_input_affine(problem: Problem) -> bool:
    x, u, p = problem.dynamics.function.sx_in()
    return not ca.depends_on(problem.dynamics.jacobian(x, u, p)[:, x.numel() :], u)


def _cheapest_first(problem: Problem, estimation: Estimation) -> list[int]:
    """The state's coordinates, by the cost's curvature at the references."""
    curvature, x, u = np.diag(problem.Q), problem.x_ref, problem.u_ref
    if problem.terms:
        weight, p = stage_weight(problem), checks.flatten(problem.parameters)
        slopes = problem.terms.jacobian(x, u[: problem.memory], u, p, x, u).full()
        slopes = np.nan_to_num(slopes[: len(weight), : problem.nx], posinf=0, neginf=0)
        curvature = np.diag(slopes.T @ weight @ slopes)
    values, axes = np.array([estimation.coordinates.values, estimation.coordinates.axes])
    own = curvature[(values + axes + 1)[values < problem.nx]]
    return sorted(range(len(own)), key=own.__getitem__)


def _real(value: float) -> str:
    return f"((ctl_real){literal(value)})"


def _config(problem: Problem, estimation: Estimation, lanes: int) -> str:
    fit, gate, coordinates = estimation.fit, estimation.gate, estimation.coordinates
    sizes = {name: value.size for name, value in problem.parameters.items()}
    starts = [*accumulate(sizes.values(), initial=0)]
    offsets, places, kept = dict(zip(sizes, starts, strict=False)), [problem.nu, 0], []
    for name in estimation.known:
        shared = int(name in problem.shared_parameters)
        kept.append((offsets[name], sizes[name], places[shared], shared))
        places[shared] += sizes[name]

    slopes = ca.sparsify(estimation.sensor.at(*estimation.sensor.function.sx_in())[1])
    inputs = padded_to(problem.nx, lanes) + np.arange(slopes.size2() - problem.nx)
    slots = np.append(np.arange(problem.nx), inputs)
    macros = {
        "VECTOR_LENGTH": lanes,
        "BATCH_OF_POINTS": lanes if fit.horizon else 1,
        "KNOWN": places[0],
        "KEPT_PARAMETERS": len(kept),
        "KEPT_ENTRIES": sum(places) - problem.nu,
        "ESTIMATED_PARAMETERS": len(estimation.estimated),
        "DISTURBED": int(estimation.has_disturbance),
        "RETARGETED": int(_is_retargeted(problem, estimation)),
        "INPUT_AFFINE": int(_is_input_affine(problem)),
        "ATTITUDES": len(coordinates.attitudes),
        "SENSOR_ENTRIES": slopes.nnz(),
        "BOUNDED": int(np.isfinite(np.append(estimation.lower, estimation.upper)).any()),
        "GATE": _real(gate.gate or np.inf),
        "PATIENCE": gate.patience,
        "TIMEOUT": gate.timeout or 0,
        "HUBER_LOSS": int(fit.loss == "huber"),
        "CAUCHY_LOSS": int(fit.loss == "cauchy"),
        "LOSS_SCALE": _real(fit.loss_scale),
        "WINDOW": fit.horizon,
        "FIT_ITERATIONS": fit.iterations,
        "FIT_TOLERANCE": _real(fit.tolerance),
    }
    defined = "".join(f"#define {name} {value}\n" for name, value in macros.items())
    estimated = [(offsets[name], sizes[name]) for name in estimation.estimated]
    sensor_places = in_slots(places_of(slopes), slots, slots[-1] + 1)
    return f"""/* Generated: what the estimator is specialised to. */
{defined}
/* Where each coordinate's value or quaternion starts, and its axis or -1. */
static const struct {{
    int value, axis;
}} coordinates[] = {braced([*zip(coordinates.values, coordinates.axes, strict=True)])};

/* Among all the parameters, and for the known ones also among those of their kind. */
static const struct {{
    int offset, size, place, shared;
}} kept[] = {braced(kept or [(0, 0, 0, 0)])};
static const struct {{
    int offset, size;
}} estimated[] = {braced(estimated or [(0, 0)])};
static const int parameter_starts[] = {braced(starts)};

static const int cheapest_first[] = {braced(_cheapest_first(problem, estimation))};
static const int measured_quaternions[] = {braced([*estimation.measured_quaternions, -1])};
static const int sensor_places[][{slots[-1] + 1}] = {braced(sensor_places)};
"""


def _root(covariance: Array) -> Array:
    """Triangular with no negative diagonal, even of a singular one."""
    scale = np.sqrt(np.abs(np.diag(covariance)))
    safe = np.where(scale > 0, scale, 1)
    variances, axes = np.linalg.eigh(covariance / np.outer(safe, safe))
    root = np.linalg.qr((axes * np.sqrt(variances.clip(0))).T, mode="r") * scale
    return np.asarray(root * np.where(np.diag(root) < 0, -1, 1)[:, None])


def _refuse_beyond(precision: str, estimation: Estimation) -> None:
    limits = np.finfo(precision)
    for name in ("start", "covariance", "noise", "process_noise"):
        if np.abs(getattr(estimation, name)).max() > np.sqrt(limits.max):
            raise JaxilityError(f"the estimator's {name} holds a number too large for {precision}")
    noise, scale = estimation.noise, np.sqrt(np.diag(estimation.noise))
    least = np.linalg.eigvalsh(noise / np.outer(scale, scale))[0]
    if least < 64 * limits.eps or np.diag(noise).min() < np.sqrt(limits.tiny):
        raise JaxilityError(f"noise must be positive definite, but in {precision} it is singular")


def _defaults(problem: Problem, estimation: Estimation, precision: str) -> str:
    _refuse_beyond(precision, estimation)

    def rows(matrix: Iterable[Array]) -> str:
        return "{\n" + "".join(f"        {{{initialiser(row)}}},\n" for row in matrix) + "    }"

    known = checks.flatten({name: problem.parameters[name] for name in estimation.known})
    lower, upper = checks.inward(estimation.lower, estimation.upper, precision)
    vectors = {
        "start.z": estimation.start,
        "lower": lower,
        "upper": upper,
        "u": np.clip(problem.u_ref, problem.u_min, problem.u_max),
        "parameters": np.append(known, 0),
    }
    fields = {
        "start.U": rows(_root(estimation.covariance)),
        "process": rows(_root(estimation.process_noise)),
        "noise": rows(estimation.noise),
        **{name: f"{{{initialiser(values)}}}" for name, values in vectors.items()},
    }
    body = "".join(f"    .{name} = {text},\n" for name, text in fields.items())
    head = '/* Generated. */\n#include "filter.h"\n\n'
    return f"{head}const filter_settings ctl_filter_defaults = {{\n{body}}};\n"
