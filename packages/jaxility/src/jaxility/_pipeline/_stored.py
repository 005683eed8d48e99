"""A verified build folder, and its controller on this machine, whatever its target."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass

from jaxility._base import JaxilityError, PathLike
from jaxility._pipeline._compile import compile_for_host
from jaxility.manifest import Manifest, TrustedKeys, verify_folder
from jaxility.runtime import Controller
from jaxility.targets import why_not_here


@dataclass(frozen=True, eq=False)
class Stored:
    manifest: Manifest
    files: Mapping[str, bytes]

    @staticmethod
    def open(path: PathLike, trusted_keys: TrustedKeys) -> "Stored":
        verified = verify_folder(path, trusted_keys)
        return Stored(verified.manifest, verified.files)

    def host_controller(self) -> Controller:
        return Controller(self.host_libraries, self.manifest)

    def compile(self, *flags: str) -> list[bytes]:
        manifest = self.manifest
        if manifest.target.dependency:
            raise JaxilityError(
                f"this {manifest.problem.backend} build is for {manifest.target.profile.name}, "
                "and has no libraries for this machine. Name the robot, to build it again."
            )
        sources = {file.name: self.files[file.name] for file in manifest.sources.files}
        prefix, source_hash = manifest.sources.prefix, manifest.chain.sources
        return compile_for_host(prefix, sources, source_hash, None, flags)

    @functools.cached_property
    def host_libraries(self) -> list[bytes]:
        """The signed ones if they run here, and otherwise the signed sources compiled for here."""
        if why_not_here(self.manifest.target.profile) or self.manifest.binaries.hil is None:
            return self.compile()
        return [self.files[name] for name in self.manifest.libraries]
