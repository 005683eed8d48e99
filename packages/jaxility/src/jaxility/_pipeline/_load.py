from collections.abc import Mapping
from typing import TYPE_CHECKING

from jaxility._base import JaxilityError, PathLike
from jaxility.manifest import Manifest, TrustedKeys, verify_folder
from jaxility.runtime import Controller
from jaxility.targets import why_not_here

if TYPE_CHECKING:
    from jaxility._problem import Problem


def load(path: PathLike, *, trusted_keys: TrustedKeys = None) -> Controller:
    """Verify a build folder, and then run its controller in this process. It imports no JAX.

    `trusted_keys` are paths of public keys. Without them, only your personal key is trusted.
    """
    verified = verify_folder(path, trusted_keys)
    return start(verified.files, verified.manifest)


def start(
    files: Mapping[str, bytes], manifest: Manifest, model: "Problem | None" = None
) -> Controller:
    if reason := why_not_here(manifest.target.profile):
        raise JaxilityError(f"cannot load this build: {reason}. Build it for target='host'.")
    if manifest.binaries.hil is None:
        backend = manifest.problem.backend
        raise JaxilityError(f"cannot load this build: it was compiled, but not linked to {backend}")
    return Controller([files[name] for name in manifest.libraries], manifest, model)
