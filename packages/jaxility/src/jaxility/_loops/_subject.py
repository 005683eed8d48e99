"""What a closed loop tests: a build that was just made, or a stored one as it is."""

import contextlib
import functools
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from jaxility import zoo
from jaxility._base import JaxilityError, PathLike
from jaxility._loops._model import JaxModel, Model
from jaxility._loops._stored_model import StoredModel
from jaxility._pipeline import Artifact, Stored, compare_robot, find_robot
from jaxility.manifest import Manifest, TrustedKeys
from jaxility.robot import Robot
from jaxility.runtime import Controller


@dataclass(frozen=True, eq=False)
class Subject:
    manifest: Manifest
    binaries: Mapping[str, bytes]
    host_controller: Callable[[], Controller]
    model: Model
    known_robot: Callable[[], Robot | None]
    """A stored build's is the one that the user named, or else the zoo's if that is the same."""

    def robot_for(self, need: str) -> Robot:
        if robot := self.known_robot():
            return robot
        raise JaxilityError(
            f"the stored build of {self.manifest.robot.name} does not hold enough for {need}. Name "
            "the robot that it was built from, with `robot=` or --model."
        )


type Build = Artifact | PathLike | Subject


def subject_of(build: Build, robot: object = None, trusted_keys: TrustedKeys = None) -> Subject:
    if isinstance(build, Subject):
        return build
    if isinstance(build, Artifact):
        if robot is not None or trusted_keys is not None:
            raise JaxilityError("robot and trusted_keys are for a stored build; give its folder")
        built, own, model = build._built, build.robot, JaxModel(build._built.problem)
        return Subject(built.manifest, built.binaries, built.host_controller, model, lambda: own)
    if not isinstance(build, str | os.PathLike):
        raise JaxilityError(
            f"expected the Artifact that jaxility.build returns, or a build's folder; got {build!r}"
        )
    stored, given = Stored.open(build, trusted_keys), None if robot is None else find_robot(robot)
    if given:
        compare_robot(stored.manifest, given)
    subject: Subject = Subject(
        stored.manifest,
        stored.files,
        stored.host_controller,
        StoredModel(stored, lambda need: subject.robot_for(need)),
        functools.cache(lambda: given or _from_zoo(stored.manifest)),
    )
    return subject


def not_an_artifact(given: object) -> JaxilityError:
    return JaxilityError(
        f"expected the Artifact that jaxility.build returns; got {given!r}. A stored build has no "
        "JAX plant, so build it again: the same arguments give the same binary."
    )


def _from_zoo(manifest: Manifest) -> Robot | None:
    with contextlib.suppress(JaxilityError):
        compare_robot(manifest, robot := zoo.load(manifest.robot.name))
        return robot
    return None
