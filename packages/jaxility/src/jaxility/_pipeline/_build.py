"""From a robot to a signed folder, in steps that each take only what earlier ones made."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from jaxility._base import JaxilityError, PathLike, as_path
from jaxility._codegen import Project, identifier, write_project
from jaxility._pipeline import _estimator_check, _hierarchy_parity, _parity
from jaxility._pipeline._artifact import Artifact, Built
from jaxility._pipeline._compile import compile_for_host, compile_project
from jaxility._pipeline._describe import describe_build, describe_inputs
from jaxility._pipeline._find_robot import find_robot
from jaxility._pipeline._log import Log
from jaxility._pipeline._setup import Setup, choose_setup
from jaxility._pipeline._sizes import lay_out_workspace
from jaxility._problem import Problem
from jaxility.backends import Backend
from jaxility.compose import Composed, Composition, compose_with, guarded
from jaxility.manifest import (
    MANIFEST_FILE,
    check_replaceable,
    find_signing_key,
    key_id,
    publish,
    sign,
)
from jaxility.policy import compare_actions
from jaxility.robot import Robot
from jaxility.targets import (
    Target,
    check_budget,
    find_target,
    find_toolchain,
    prepare_to_link,
    why_not_here,
)
from jaxility.templates import Estimator, make_problem, with_estimation


def build(
    robot: Robot | PathLike | Any,
    *,
    target: Target | str = "host",
    template: str | None = None,
    template_options: Mapping[str, Any] | None = None,
    estimator: Estimator | PathLike | None = None,
    policy: Callable[..., Any] | PathLike | None = None,
    composition: Composition | None = None,
    recorder: int | None = None,
    out: PathLike | None = None,
    backend: str = "native",
    precision: str | None = None,
    toolchain: str | None = None,
    budget: Mapping[str, int | str | None] | None = None,
    signing_key: PathLike | None = None,
    progress: Callable[[str], None] | None = None,
) -> Artifact:
    """Compile a controller for `robot` into the folder `out`, check it against JAX and sign it.

    Args:
        robot: A `Robot`, a zoo name, a URDF or MJCF file, a Jaxterity robot, or "file.py:name".
            That name is a robot, or a function of no arguments that returns one.
        target: A profile, by name or from `jaxility.targets`.
        template: By default "TrackingMPC", or "CentroidalMPC" for a `CentroidalRobot`. The others
            are "LQR", "WBC", "HierarchicalWBC", "WholeBodyMPC" and "Estimator".
        template_options: Its weights, horizon, references and so on.
        estimator: An `Estimator`, or "file.py:name". Under the template "Estimator" it is built
            alone.
        policy: A learned policy to run beside the controller. A JAX function or "file.py:name" is
            compiled in. For an exported file, you pass its actions to each step.
        composition: How that policy runs, and where it may act.
        recorder: How many of the last steps a flight recorder keeps, for `replay`. By default there
            is none.
        out: A new or empty folder, or an untouched earlier build. By default it is build/NAME, or
            build/NAME-TARGET for a target other than "host".
        backend: "native", or the name of another solver's back end.
        precision: "float64" or "float32". By default it is the target's.
        toolchain: "zig" or "gcc", perhaps pinned as in "gcc==12.2". By default it is the target's.
        budget: Your part's memory in place of the target's, such as `{"flash": "512K", "ram":
            65536}`.
        signing_key: The path of a private key. By default it is your personal one.
        progress: Is given each line of the log as it is written.
    """
    log = Log(progress)
    setup = choose_setup(target, budget, backend, precision, toolchain, recorder)
    robot = find_robot(robot)
    folder = _default_folder(robot, setup.target) if out is None else as_path("out", out)
    check_replaceable(folder)

    options = {} if template_options is None else template_options
    with ThreadPoolExecutor() as pool:  # whatever fails there, the real link will report
        pool.submit(prepare_to_link, setup.target, setup.toolchain)
        problem = make_problem(robot, template, options)
        problem = with_estimation(robot, problem, estimator)
    problem = _fit(problem, setup)
    key = find_signing_key(signing_key, log.announce_key)
    log.problem(problem, setup.precision)
    if problem.hierarchy and (policy is not None or composition is not None):
        raise JaxilityError(
            f"a policy's guard needs a controller that predicts, and {problem.template} does not. "
            "Give the policy's action to it as x_ref or u_ref, and it keeps that within the limits."
        )
    if not problem.controls and (policy is not None or composition is not None):
        raise JaxilityError("a policy's guard needs a controller, and this is an estimator alone")
    composed = compose_with(problem, policy, composition)
    built = _make(robot, problem, composed, setup, log)

    files = {**built.project.files, **built.binaries, MANIFEST_FILE: sign(built.manifest, key)}
    publish(folder, files)
    log("sign", f"with key {key_id(key.public_key())[:16]}")
    return Artifact(folder.absolute(), log.text(), robot, built, files, dict(options))


def as_real_time_iteration(artifact: Artifact, backend: Backend) -> Artifact:
    """The same problem with one unchecked iteration a step, built in memory alone. It is for a
    race, which is void unless the QPs are convex, so a peer need not make them so."""
    problem, recorded = artifact._built.problem, artifact.manifest.target
    method = replace(problem.method, iterations=1, safeguarded=False, convexified=False)
    problem = replace(problem, method=method)
    toolchain = find_toolchain(recorded.profile, recorded.toolchain.name)
    setup = Setup(backend, artifact.manifest.problem.precision, recorded.profile, toolchain)
    return replace(artifact, _built=_make(artifact.robot, problem, None, setup, Log(None)))


def _fit(problem: Problem, setup: Setup) -> Problem:
    """Firmware has no RAM to spare for what it was not asked for, and anything else does."""
    if problem.hierarchy and setup.backend.name != "native":
        raise JaxilityError(f"only the native back end has {problem.template}")
    spacious = setup.target.board is None
    return replace(problem, by_stage=spacious) if problem.by_stage is None else problem


def _make(
    robot: Robot, problem: Problem, composed: Composed | None, setup: Setup, log: Log
) -> Built:
    survey = problem.estimation and _estimator_check.survey(problem, log)
    project = _generate(problem, composed, setup, log)
    parity: Any = _hierarchy_parity if problem.hierarchy else _parity
    inputs = describe_inputs(robot, problem, composed, setup, project)

    log("compile", f"for {setup.target.name} ({setup.target.cpu}) with {setup.toolchain.identity}")
    with ThreadPoolExecutor() as pool:  # JAX works out its answers meanwhile
        compiling = pool.submit(compile_project, project, inputs.digest(), setup)
        twin = why_not_here(setup.target) and pool.submit(
            compile_for_host,
            project.prefix,
            project.files,
            inputs.digest(),
            project.implementation.host_dependency,
        )
        expected = parity.expect(problem, setup.precision) if problem.controls else None
        actions = composed and composed.expect(problem)
        binaries = compiling.result()
    log.memory(binaries, project.implementation.dependency, setup)

    manifest = describe_build(inputs, setup, project, binaries)
    libraries = twin.result() if twin else [binaries.files[name] for name in manifest.libraries]
    built = Built(problem, project, manifest, binaries.files, libraries)

    controller = built.host_controller()
    where = ", in a host build of the same sources" if twin else ""
    if survey:
        log("check", _estimator_check.compare(problem, built.host_controller(), survey) + where)
    if expected:
        log("check", parity.compare(problem, controller, expected) + where)
    if actions:
        log("check", compare_actions(controller.evaluate_policy, actions))
    return built


def _generate(problem: Problem, composed: Composed | None, setup: Setup, log: Log) -> Project:
    implementation = setup.backend.generate(problem, setup.precision, setup.target)
    if composed:
        implementation = guarded(implementation, composed, problem, setup.precision, setup.target)
        for line in composed.summary(problem.grid.dt):
            log("policy", line)
    implementation, size = lay_out_workspace(problem, implementation, setup)
    project = write_project(problem, implementation, size, setup.precision, setup.target)
    workspace = project.workspace_size
    check_budget(setup.target, None, workspace)
    log("generate", f"{len(project.files)} files; the workspace takes {workspace:,} bytes")
    if problem.controls:
        log.work(implementation.most_work)
    return project


def _default_folder(robot: Robot, target: Target) -> Path:
    suffix = "" if target.family == find_target("host").family else f"-{target.name}"
    return Path("build", (identifier(robot.name) or "robot") + suffix)
