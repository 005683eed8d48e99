"""Find a compiler, learn exactly which it is, and run it the same way everywhere."""

import functools
import importlib.util
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from jaxility._base import JaxilityError, MissingToolError, cache_folder, choose
from jaxility.targets._host import this_machine
from jaxility.targets._target import Target

_TRIPLES = {
    "thumb": ("arm-none-eabi",),
    "aarch64": ("aarch64-linux-gnu", "aarch64-none-linux-gnu"),
    "x86_64": ("x86_64-linux-gnu",),
}
_DEBIAN_PACKAGES = {
    "thumb": "gcc-arm-none-eabi libnewlib-arm-none-eabi",
    "aarch64": "gcc-aarch64-linux-gnu libc6-dev-arm64-cross",
    "x86_64": "gcc-x86-64-linux-gnu",
}
_GCC_PARTS = (
    *(f"-print-prog-name={name}" for name in ("cc1", "as", "ld")),
    *(f"-print-file-name={name}" for name in ("libc.a", "libm.a", "libgcc.a")),
)


def install_command(debian: str, homebrew: str) -> str:
    return f"brew install {homebrew}" if sys.platform == "darwin" else f"sudo apt install {debian}"


@dataclass(frozen=True)
class Toolchain:
    name: str
    version: str
    identity: str
    """How it describes itself, which tells one vendor's build of a version from another's."""
    program: str

    @functools.cached_property
    def installation(self) -> tuple[object, ...]:
        """What changes with any part of it. Unlike zig, GCC is upgraded apart from its assembler,
        its linker and its C library."""
        questions = () if self.name == "zig" else _GCC_PARTS
        parts = [self.program, *(_run([self.program, q]).strip() for q in questions)]
        files = [Path(shutil.which(part) or part) for part in parts]
        found = [(file, file.stat()) for file in files if file.is_absolute() and file.exists()]
        return self.identity, *((str(file), s.st_size, s.st_mtime_ns) for file, s in found)

    def run(self, command: Sequence[str], folder: Path) -> str:
        """Run `cc`, `ar` or `objdump`, as the command's first word says."""
        tool, *arguments = command
        if self.name == "zig":
            program = [self.program, tool]
        else:
            program = [self.program.removesuffix("gcc") + ("gcc" if tool == "cc" else tool)]
        return _run([*program, *arguments], folder)


def find_toolchain(target: Target, choice: object = None) -> Toolchain:
    """`choice` is a name, perhaps with a pin as in "gcc==12.2"; `None` is the target's default."""
    accepted = {entry.name: entry for entry in target.toolchains}
    name, pinned, pin = str(next(iter(accepted)) if choice is None else choice).partition("==")
    entry = accepted[choose(f"toolchain for {target.name},", name.strip(), accepted)]
    if pinned and not re.fullmatch(r"\d+(\.\d+)*", pin := pin.strip()):
        raise JaxilityError(f"pin a toolchain as in '{entry.name}=={entry.newest}'; got {choice!r}")

    found = _zig() if entry.name == "zig" else _gcc(target)
    if pinned and found.version not in SpecifierSet(f"=={pin}.*"):
        raise JaxilityError(
            f"the toolchain is pinned to {found.name} {pin}, but {found.program} is {found.version}"
        )
    up_to = SpecifierSet(f"<{entry.newest}"), SpecifierSet(f"=={entry.newest}.*")
    if Version(found.version) < Version(entry.oldest) or not any(found.version in s for s in up_to):
        raise JaxilityError(
            f"{target.name} accepts {entry.name} {entry.oldest} to {entry.newest}, but "
            f"{found.program} is {found.version}. Put an accepted one first on the PATH."
        )
    return found


def _zig() -> Toolchain:
    package = importlib.util.find_spec("ziglang")
    if package is None or package.origin is None:
        raise MissingToolError("the default toolchain is zig", "pip install ziglang==0.17.1")
    program = str(Path(package.origin).with_name("zig"))
    version = _run([program, "version"]).strip()
    return _identified("zig", version, f"zig {version}", program)


def _gcc(target: Target) -> Toolchain:
    names = [f"{triple}-gcc" for triple in _TRIPLES[target.architecture]]
    here = this_machine()
    if (target.system, target.architecture) == (here.system, here.architecture):
        names, install = ["gcc"], install_command("gcc libc6-dev", "gcc")
    elif target.architecture == "thumb":
        install = install_command(_DEBIAN_PACKAGES["thumb"], "--cask gcc-arm-embedded")
    else:
        install = f"sudo apt install {_DEBIAN_PACKAGES[target.architecture]}"
    program = next(filter(None, map(shutil.which, names)), None)
    if program is None:
        raise MissingToolError(f"building for {target.name} with GCC needs {names[0]}", install)
    program = str(Path(program).absolute())
    banner = _run([program, "--version"])
    if "Free Software Foundation" not in banner:
        raise JaxilityError(f"cannot identify {program} as GCC: it says {banner[:200].strip()!r}")
    if target.architecture == "thumb" and "/" not in _run([program, "-print-file-name=libm.a"]):
        raise MissingToolError(f"building for {target.name} needs the newlib C library", install)
    version = _run([program, "-dumpfullversion"]).strip()
    return _identified("gcc", version, banner.splitlines()[0], program)


def _identified(name: str, version: str, identity: str, program: str) -> Toolchain:
    if not re.fullmatch(r"\d+\.\d+\.\d+", version):
        raise JaxilityError(f"cannot identify {program}: it gives its version as {version[:80]!r}")
    return Toolchain(name, version, identity, program)


def _run(command: Sequence[str], folder: Path | None = None) -> str:
    # Variables such as CPATH would change the output without leaving a trace in the manifest.
    environment = {name: os.environ[name] for name in ("PATH", "TMPDIR") if name in os.environ}
    environment |= {
        "LC_ALL": "C",
        "ZIG_GLOBAL_CACHE_DIR": str(cache_folder() / "zig"),
        "ZIG_LOCAL_CACHE_DIR": str(folder / ".zig" if folder else cache_folder() / "zig"),
    }
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
    except OSError as error:
        raise JaxilityError(f"cannot run {command[0]}: {error.strerror}") from error
    if done.returncode != 0:
        failure = f"{' '.join(command)} failed with status {done.returncode}"
        raise JaxilityError(f"{failure}:\n{done.stderr[:4000].strip()}")
    return done.stdout
