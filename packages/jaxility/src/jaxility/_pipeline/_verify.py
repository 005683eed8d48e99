"""Verify a build, and on request derive it again."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from jaxility import targets
from jaxility._base import JaxilityError, PathLike, VerificationError
from jaxility.manifest import Manifest, TrustedKeys, Verified, verify_folder

if TYPE_CHECKING:
    from jaxility.compose import Composition
    from jaxility.robot import Robot


@dataclass(frozen=True)
class Verification:
    """What `verify` found to be sound."""

    manifest: Manifest
    """The build's record."""
    key_id: str
    """Of the trusted key that signed."""


def verify(
    path: PathLike,
    *,
    trusted_keys: TrustedKeys = None,
    robot: "Robot | str | None" = None,
    policy: Callable[..., Any] | PathLike | None = None,
    composition: "Composition | None" = None,
    rebuild: bool = False,
) -> Verification:
    """Check a build's signature, chain and files, or raise a `VerificationError`.

    It imports JAX only if it is given a robot, a policy or a composition.

    Args:
        path: The build's folder.
        trusted_keys: Paths of public keys. Without them, only your personal key is trusted.
        robot: Is traced, and compared with the robot that was built.
        policy: Is compared with the one compiled in. An exported file is compared with those that
            the build carries.
        composition: Is compared with the guard's settings.
        rebuild: Compile the sources again, and compare the bytes.
    """
    verified = verify_folder(path, trusted_keys)
    if any(given is not None for given in (robot, policy, composition)):
        from jaxility._pipeline import _compare  # JAX takes longer to import than the rest to run

        if robot is not None:
            _compare.compare_robot(verified.manifest, robot)
        if policy is not None:
            _compare.compare_policy(verified, policy)
        if composition is not None:
            _compare.compare_composition(verified, composition)
    if rebuild:
        _check_rebuild(verified)
    return Verification(verified.manifest, verified.key_id)


def _check_rebuild(verified: Verified) -> None:
    manifest = verified.manifest
    recorded = manifest.target.toolchain
    inputs = [*(file.name for file in manifest.sources.files), *manifest.libraries[:-1]]
    sources = {name: verified.files[name] for name in inputs}
    try:
        toolchain = targets.find_toolchain(manifest.target.profile, recorded.name)
    except JaxilityError as error:
        raise VerificationError("target", f"cannot rebuild: {error}") from error
    if (toolchain.version, toolchain.identity) != (recorded.version, recorded.identity):
        raise VerificationError(
            "target", f"it was built with {recorded.identity}, and this is {toolchain.identity}"
        )
    with targets.compiled(manifest.target.commands, toolchain, sources, afresh=True) as folder:
        for file in manifest.binaries.files:
            rebuilt = folder / file.name
            if not rebuilt.is_file() or rebuilt.read_bytes() != verified.files[file.name]:
                raise VerificationError("binaries", f"the sources do not compile to {file.name}")
