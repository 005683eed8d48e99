"""What went into a build and what came out, as the records that its manifest keeps."""

from collections.abc import Mapping
from importlib.metadata import version
from typing import Any, NamedTuple

import blake3
import casadi as ca
import jax

from jaxility._base import Array
from jaxility._codegen import Project
from jaxility._pipeline._compile import Binaries
from jaxility._pipeline._setup import Setup
from jaxility._problem import Estimation, Problem
from jaxility.backends import Feature
from jaxility.compose import Composed
from jaxility.lowering import Lowered, calls
from jaxility.manifest import (
    BinariesRecord,
    File,
    Manifest,
    ProblemRecord,
    RobotRecord,
    SourcesRecord,
    TargetRecord,
    chain_of,
)
from jaxility.robot import Collocation, Integrator, Robot, lower_residual

ON_CONTACTS = "WholeBodyMPC"
"""Its dynamics are not the robot's alone, so the robot's residual identifies that."""

# By name, since CasADi renumbers its operations from one release to another.
_OPERATIONS = {getattr(ca, name): name for name in sorted(dir(ca)) if name.startswith("OP_")}
_SYSTEM = ("nx", "nu", "x_min", "x_max", "u_min", "u_max")
_ROBOT = (
    *_SYSTEM,
    "name",
    "dt",
    "discrete",
    "soft_limits",
    "quaternions",
    "state_names",
    "input_names",
)
_PROBLEM = (*_SYSTEM, "template", "Q", "R", "Q_terminal", "x_ref", "u_ref", "x_l1", "x_l2")
_ESTIMATOR = (
    *("alone", "estimated", "measured_quaternions", "start", "lower", "upper", "unseen"),
    *("covariance", "noise", "process_noise"),
)


class Inputs(NamedTuple):
    """The links of the chain that are known before compiling."""

    robot: RobotRecord
    problem: ProblemRecord
    sources: SourcesRecord

    def digest(self) -> str:
        return chain_of(*self)["sources"]


def describe_inputs(
    robot: Robot, problem: Problem, composed: Composed | None, setup: Setup, project: Project
) -> Inputs:
    terms = problem.hierarchy.model if problem.hierarchy else problem.terms
    ring = project.implementation.ring
    fields = {
        **{name: getattr(problem, name) for name in _PROBLEM},
        **vars(problem.grid),
        "horizon": problem.grid.horizon,
        "stage_substeps": () if problem.grid.uniform else problem.stage_substeps,
        **vars(problem.method),
        "most_work": vars(project.implementation.most_work),
        "instantaneous": problem.hierarchy is not None,
        "by_stage": problem.by_stage,
        "stage_values": [
            {"setting": setting, "name": name, "values": rows.ravel()}
            for (setting, name), rows in problem.stage_values.items()
        ],
        "backend": setup.backend.name,
        "lacks": [feature for feature in Feature if feature not in setup.backend.features],
        "precision": setup.precision,
        "parameters": _parameters(problem.parameters),
        "shared_parameters": problem.shared_parameters,
        "gaits": _parameters(problem.walk.gaits if problem.walk else {}),
        "operating_point": problem.operating_point,
        "following": problem.following.settings,
        "following_targets": problem.following.targets,
        "costs": [{"name": name, **vars(term)} for name, term in problem.costs.items()],
        "constraints": [{"name": name, **vars(term)} for name, term in problem.constraints.items()],
        "terms": terms and _digest(terms),
        "composition": composed and _composition(composed),
        "estimator": problem.estimation and _estimator(problem.estimation),
        "recorder": ring and {"steps": ring.steps, "offset": ring.offset},
    }
    size, files = project.workspace_size, File.each_of(project.files)
    own = problem.estimation.undisturbed if problem.estimation else problem.dynamics
    own = lower_residual(robot) if problem.template == ON_CONTACTS else own
    return Inputs(
        describe_robot(robot, own, problem.integrator),
        ProblemRecord.model_validate(fields),
        SourcesRecord(prefix=project.prefix, workspace_size=size, files=files),
    )


def describe_build(inputs: Inputs, setup: Setup, project: Project, binaries: Binaries) -> Manifest:
    recipe, linked = binaries.recipe, project.implementation.dependency
    libraries = [File.of(*file) for file in linked.libraries.items()] if linked else []
    target = TargetRecord.model_validate(
        {
            "profile": setup.target,
            "toolchain": {n: getattr(setup.toolchain, n) for n in ("name", "version", "identity")},
            "commands": recipe.commands,
            "dependency": linked and {"version": linked.version, "libraries": libraries},
        }
    )
    hil, files = recipe.programs.get("hil"), File.each_of(binaries.files)
    made = BinariesRecord(
        library=recipe.library, hil=hil, footprint=binaries.footprint, files=files
    )
    versions = {"jaxility": version("jaxility"), "jax": jax.__version__, "casadi": ca.__version__}
    links = inputs._asdict() | {"target": target, "binaries": made}
    return Manifest.model_validate(
        {"schema_version": 1, "versions": versions, **links, "chain": chain_of(*links.values())}
    )


def describe_robot(robot: Robot, dynamics: Lowered, method: Integrator | None) -> RobotRecord:
    fields = {name: getattr(robot, name) for name in _ROBOT} | {"substeps": 1}
    if method:
        fields |= {"integrator": method.name, "substeps": method.substeps}
    fields["z_guess"] = method.z_guess if isinstance(method, Collocation) else ()
    fields |= {"origin": robot._origin and vars(robot._origin)}
    fields |= {"parameters": _parameters(robot.params or {}), "dynamics": _digest(dynamics)}
    return RobotRecord.model_validate(fields)


def _composition(composed: Composed) -> dict[str, Any]:
    program = composed.program
    policy = program and {"digest": program.digest(), "weights": program.weights}
    return {**vars(composed.guard), "policy": policy, "files": File.each_of(composed.exports)}


def _estimator(estimation: Estimation) -> dict[str, Any]:
    return {
        **{name: getattr(estimation, name) for name in _ESTIMATOR},
        **vars(estimation.gate),
        **vars(estimation.fit),
        "method": "MHE" if estimation.fit.horizon else "EKF",
        "coordinates": estimation.coordinates.names,
        "attitudes": estimation.coordinates.attitudes,
        "motion": _digest(estimation.motion),
        "sensor": _digest(estimation.sensor),
    }


def _parameters(values: Mapping[str, Array]) -> list[dict[str, Any]]:
    return [{"name": name, "shape": v.shape, "value": v.ravel()} for name, v in values.items()]


def _digest(lowered: Lowered) -> str:
    digest = blake3.blake3()
    for f in (lowered.function, lowered.jacobian):
        digest.update(f"{f.sparsity_out(0).get_triplet()}\n".encode())
        for k in range(f.n_instructions()):
            operation = f.instruction_id(k)
            constant = operation == ca.OP_CONST
            reads = f.instruction_constant(k).hex() if constant else f.instruction_input(k)
            digest.update(f"{_OPERATIONS[operation]} {reads} {f.instruction_output(k)}\n".encode())
        digest.update("".join(callee.name for callee in calls(f).values()).encode())
    return digest.hexdigest()
