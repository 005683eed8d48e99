from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxility._base import PathLike
from jaxility._codegen import Project
from jaxility._pipeline._fmu import export_fmu
from jaxility._pipeline._load import start
from jaxility._problem import Problem
from jaxility.manifest import Manifest
from jaxility.robot import Robot
from jaxility.runtime import Controller

if TYPE_CHECKING:
    from jaxility.runtime import JaxController


@dataclass(frozen=True, eq=False)
class Built:
    """A problem's checked code, not yet signed."""

    problem: Problem
    project: Project
    manifest: Manifest
    binaries: Mapping[str, bytes]
    host_libraries: Sequence[bytes]
    """The same sources compiled for this machine, whatever their target."""

    def host_controller(self) -> Controller:
        return Controller(self.host_libraries, self.manifest, self.problem)


@dataclass(frozen=True, eq=False)
class Artifact:
    """A finished build. It holds its own copy of the code, so later builds do not affect it."""

    path: Path
    """The build's folder."""
    log: str = field(repr=False)
    """What each step of the build did, a line each."""
    robot: Robot = field(repr=False)
    """What it was built for."""
    _built: Built = field(repr=False)
    _files: dict[str, bytes] = field(repr=False)
    """All that was written."""
    _options: Mapping[str, Any] = field(repr=False)
    """The template's, as they were given."""

    @property
    def manifest(self) -> Manifest:
        """The signed record of what was built."""
        return self._built.manifest

    @property
    def binary(self) -> bytes:
        """The library: shared, or static for firmware."""
        return self._built.binaries[self.manifest.binaries.library]

    def load(self) -> Controller:
        """A new controller, running in this process."""
        return start(self._built.binaries, self.manifest, self._built.problem)

    def as_jax(self) -> "JaxController":
        """The controller as a pure JAX function. One for another machine runs as a host build of
        the same sources."""
        return self._built.host_controller().as_jax()

    def export_fmu(self, path: PathLike) -> Path:
        """Write the controller as an FMU for co-simulation, with a binary for this machine."""
        return export_fmu(self.manifest, self._files, path)
