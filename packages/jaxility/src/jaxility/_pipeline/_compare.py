"""Whether a robot, a policy or a composition is the one that a build was made from."""

from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import jax
import numpy as np

from jaxility._base import JaxilityError, VerificationError
from jaxility._pipeline._describe import ON_CONTACTS, describe_robot
from jaxility._pipeline._find_robot import find_robot
from jaxility.compose import Composition, guard_for, input_sizes, read_exports
from jaxility.manifest import Manifest, RobotRecord, Verified
from jaxility.policy import find_policy, trace
from jaxility.robot import lower_dynamics, lower_residual, methods_for


def compare_robot(manifest: Manifest, given: object) -> None:
    robot = find_robot(given)
    built, methods = manifest.robot, () if robot.discrete else methods_for(robot)
    # What the robot leaves open is the build's choice.
    method = min(methods, key=lambda method: method.name != built.integrator, default=None)
    method = method and replace(method, substeps=robot._given_substeps or built.substeps)
    if manifest.problem.instantaneous:
        dynamics, method = lower_residual(robot), None
    elif manifest.problem.template == ON_CONTACTS:
        dynamics = lower_residual(robot)
    else:
        dynamics = lower_dynamics(robot, implicit=bool(method and method.implicit))
    record = describe_robot(robot, dynamics, method)
    differing = [
        name
        for name in RobotRecord.model_fields
        if getattr(record, name) != getattr(manifest.robot, name)
    ]
    if differing:
        reason = f"this robot differs from the one built in: {', '.join(differing)}"
        if differing == ["dynamics"] and manifest.versions.jax != jax.__version__:
            reason += f". That one was traced by JAX {manifest.versions.jax}, which may be why"
        raise VerificationError("robot", reason)


def compare_policy(verified: Verified, given: object) -> None:
    policy, manifest = find_policy(given), verified.manifest
    record, nx, nu = manifest.problem.composition, manifest.problem.nx, manifest.problem.nu
    if isinstance(policy, Path):
        (content,) = read_exports([policy]).values()
        if not record or all(verified.files.get(file.name) != content for file in record.files):
            raise VerificationError("problem", f"{policy} is not a policy that this build carries")
    elif not record or not record.policy:
        raise VerificationError("problem", "this build has no compiled policy")
    elif trace(policy, input_sizes(record.inputs, nx, nu), nu).digest() != record.policy.digest:
        reason = "this policy's weights or operations differ from those built in"
        for tool in ("jax", "jaxility"):
            if (used := getattr(manifest.versions, tool)) != version(tool):
                reason += f". That one was compiled with {tool} {used}, which may be why"
        raise VerificationError("problem", reason)


def compare_composition(verified: Verified, given: object) -> None:
    if not isinstance(given, Composition):
        raise JaxilityError(f"composition must be a jaxility.Composition; got {given!r}")
    problem = verified.manifest.problem
    if (built := problem.composition) is None:
        raise VerificationError("problem", "this build has no policy, and so no composition")
    (x_min, x_max), (u_min, u_max) = np.array(problem.box("x")), np.array(problem.box("u"))
    guard = guard_for(given, problem.dt, (x_min, x_max), (u_min, u_max))
    record = built.model_validate(dict(built) | vars(guard))
    if differing := [name for name, value in record if value != getattr(built, name)]:
        reason = f"this composition differs from the one built in: {', '.join(differing)}"
        raise VerificationError("problem", reason)
    for file in given.files:
        compare_policy(verified, file)
