"""All that a `build` command depends on, where that can be known without importing JAX."""

import dataclasses
import html
import importlib.util
import os
import re
import sys
import time
from pathlib import Path

from jaxility import _base, manifest, robot as robots, targets
from jaxility._base import JaxilityError, as_path, read_head, read_text
from jaxility._commands._arguments import Order

_OURS = ("jaxility", "jaxpr_core")
_THEIRS = ("jax", "jaxlib", "numpy", "scipy", "casadi", "mujoco", "pydantic", "ziglang")
_VARIABLES = ("JAX_", "XLA_", "NPY_", "OPENBLAS_", "MKL_", "CASADI", "MUJOCO_")
# An MJCF's includes and meshes. A URDF's meshes, each a `filename`, can be found from here.
_NAMES_ANOTHER_FILE = re.compile(r"\bfile\s*=|<!DOCTYPE")
_MESH = re.compile(r"""\bfilename\s*=\s*(["'])(.*?)\1""", re.DOTALL)
_STARTED = time.time()


class _UnknownError(Exception):
    """Only building can tell what the result would be."""


def digest_inputs(order: Order) -> bytes | None:
    """`None` for an order that runs the user's Python or reads further files, and for a bad one."""
    python = order.policy, order.actions, order.estimator
    if any(given is not None for given in python) or order.backend != "native":
        return None
    try:
        return _base.digest(_order(order), _tools(order), _software())
    except (_UnknownError, JaxilityError, OSError):
        return None


def signer(order: Order) -> str | None:
    """The id of the key that would sign, if that exists yet."""
    try:
        key = manifest.find_signing_key(_file(order.key or manifest.personal_key_path()), print)
    except (_UnknownError, JaxilityError, OSError):
        return None
    return manifest.key_id(key.public_key())


def _order(order: Order) -> object:
    if ".py:" in order.robot.lower():
        raise _UnknownError
    robot = read_text(_file(order.robot), "the robot") if "." in order.robot else ""
    if _NAMES_ANOTHER_FILE.search(robot):
        raise _UnknownError
    return (
        repr(dataclasses.replace(order, key=None, out=None)),
        order.out is None,
        robot and read_head(_file(order.robot)),
        isinstance(order.options, str) and read_head(_file(order.options)),
        [_mesh(html.unescape(name), _file(order.robot)) for _, name in _MESH.findall(robot)],
    )


def _mesh(name: str, urdf: Path) -> object:
    """By its size and times, since a robot's meshes may take long to read."""
    if (file := robots.find_mesh(name, urdf)) is None:
        return None
    status = file.stat()
    return str(file), status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _file(given: object) -> Path:
    """A pipe or standard input can be read only once."""
    path = as_path("a file", given)
    if not path.is_file() or path.resolve().is_relative_to("/dev/fd"):
        raise _UnknownError
    return path


def _tools(order: Order) -> object:
    target, machine = targets.find_target(order.target), targets.this_machine()
    toolchain = targets.find_toolchain(target, order.toolchain)
    variables = {name: value for name, value in os.environ.items() if name.startswith(_VARIABLES)}
    return repr(target), toolchain.installation, sorted(machine.features), variables


def _software() -> object:
    """Our own sources, and the release of everything that is installed beside what we use."""
    specs = {name: importlib.util.find_spec(name) for name in (*_OURS, *_THEIRS)}
    homes = {name: Path(s.origin).parent for name, s in specs.items() if s and s.origin}
    ours = [
        file
        for name in _OURS
        for file in homes.pop(name).rglob("*")
        if file.is_file() and "__pycache__" not in file.parts
    ]
    releases = [r for site in {h.parent for h in homes.values()} for r in site.glob("*.dist-info")]
    released = {release.with_name(release.name.partition("-")[0].lower()) for release in releases}
    # A checkout changes with no new version. And a server goes on running what it has imported.
    if not released.issuperset(homes.values()) or any(
        path.stat().st_ctime > _STARTED for path in (*ours, *releases)
    ):
        raise _UnknownError
    installed = {str(release): release.stat().st_mtime_ns for release in releases}
    return sys.version, installed, {str(file): file.read_bytes() for file in ours}
