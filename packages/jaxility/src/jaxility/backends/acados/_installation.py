"""Find the user's acados, and check it before it can try to download anything."""

import contextlib
import importlib
import importlib.metadata
import io
import os
import re
import subprocess
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from jaxility._errors import JaxilityError, MissingToolError
from jaxility.runtime._project import Linkage
from jaxility.targets._recipe import INCLUDE_FOLDERS
from jaxility.targets._target import Target

_INSTALL = (
    "build acados 0.6 (https://docs.acados.org/installation), set ACADOS_SOURCE_DIR to its folder, "
    "and run `pip install -e $ACADOS_SOURCE_DIR/interfaces/acados_template`"
)
_ARCHIVES = ("libblasfeo.a", "libhpipm.a", "libacados.a")
_MACHINES = {"x86_64": "EM_X86_64", "aarch64": "EM_AARCH64"}


@dataclass(frozen=True)
class Installation:
    root: Path
    template: Any
    """The `acados_template` package."""
    legacy: bool
    """Whether it is 0.2.2 rather than 0.6."""
    version: str

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """acados reads the environment, prints and warns; none of that should reach the user."""
        where = {"ACADOS_PYTHON_INTERFACE_PATH": str(Path(self.template.__file__).parent)}
        with (
            mock.patch.dict(os.environ, where),
            contextlib.redirect_stdout(io.StringIO()),
            warnings.catch_warnings(action="ignore"),
        ):
            yield


def find_acados() -> Installation:
    root = os.environ.get("ACADOS_SOURCE_DIR")
    if not root or not Path(root, "lib/libacados.so").exists():
        seen = f"{root} has no lib/libacados.so" if root else "ACADOS_SOURCE_DIR is not set"
        raise MissingToolError(f"{seen}. This needs acados", _INSTALL)
    try:
        with warnings.catch_warnings(action="ignore"):
            template = importlib.import_module("acados_template")
    except ImportError as error:
        raise MissingToolError(f"{error}. This needs acados_template", _INSTALL) from None

    folder = Path(template.__file__ or "").parent
    legacy = (folder / "acados_layout.json").exists()
    if not legacy and not (folder / "acados_code_gen_options.py").exists():
        raise JaxilityError(
            f"the acados in {folder} is neither 0.6 nor 0.2.2. To update, {_INSTALL}."
        )
    return Installation(
        Path(root).absolute(), template, legacy, _version("0.2.2" if legacy else "0.6")
    )


def _version(family: str) -> str:
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        if (stated := importlib.metadata.version("acados_template")).startswith(family):
            return stated
    return family


def check_renderer(acados: Installation) -> None:
    path = Path(os.environ.get("TERA_PATH") or acados.root / "bin/t_renderer")
    usable = path.is_file() and os.access(path, os.X_OK)
    if usable and not acados.legacy:
        try:
            done = subprocess.run([path, "--version"], capture_output=True, text=True, timeout=10)
            found = re.search(
                r"(\d+)\.(\d+)\.(\d+)\s*$", done.stdout if done.returncode == 0 else ""
            )
        except (OSError, subprocess.TimeoutExpired):
            found = None
        wanted = getattr(acados.template.utils, "TERA_DEFAULT_VERSION", "0.2.1")
        usable = bool(found) and [*map(int, found.groups() if found else ())] >= [
            *map(int, wanted.split("."))
        ]
    if not usable:
        raise JaxilityError(
            f"acados's template renderer is missing or too old at {path}, and jaxility downloads "
            "nothing. Put t_renderer 0.2.1 or later (https://github.com/acados/tera_renderer) "
            "there, or name it in TERA_PATH."
        )


def linkage(
    acados: Installation, root: Path, sources: Mapping[str, str], target: Target | None
) -> Linkage:
    """What `sources` need of the acados under `root`. With no `target`, its headers alone."""
    libraries: dict[str, bytes] = {}

    def add(name: str, target: Target) -> None:
        try:
            content = (root / "lib" / name).read_bytes()
            elf = ELFFile(io.BytesIO(content[content.find(b"\x7fELF") :]))  # an archive's first
        except (OSError, ELFError) as error:
            raise JaxilityError(f"cannot read {root / 'lib' / name}: {error}") from None
        if elf["e_machine"] != _MACHINES.get(target.architecture, "EM_ARM"):
            raise JaxilityError(f"{root / 'lib' / name} is not built for {target.architecture}")
        dynamic = elf.get_section_by_name(".dynamic")
        for tag in dynamic.iter_tags("DT_NEEDED") if dynamic else ():
            if (root / "lib" / tag.needed).exists() and f"lib/{tag.needed}" not in libraries:
                add(tag.needed, target)
        libraries[f"lib/{name}"] = content

    if target:
        for name in _ARCHIVES if target.system == "bare-metal" else ["libacados.so"]:
            add(name, target)
    return Linkage(acados.version, _headers(root, sources), libraries)


def _headers(root: Path, sources: Mapping[str, str]) -> dict[str, bytes]:
    """Those that the sources reach, so that the project builds and rebuilds on its own."""
    folders = [root / folder.removeprefix("acados/") for folder in INCLUDE_FOLDERS]
    found: dict[Path, bytes] = {}
    waiting: list[tuple[list[Path], bytes]] = [([], text.encode()) for text in sources.values()]
    while waiting:
        beside, content = waiting.pop()
        for name in re.findall(rb'^\s*#\s*include\s*["<]([^">]+)', content, re.MULTILINE):
            places = (Path(os.path.normpath(folder / name.decode())) for folder in beside + folders)
            path = next((p for p in places if p.is_file() and p.is_relative_to(folders[0])), None)
            if path and path not in found:
                found[path] = path.read_bytes()
                waiting.append(([path.parent], found[path]))
    return {f"acados/{path.relative_to(root).as_posix()}": found[path] for path in sorted(found)}
