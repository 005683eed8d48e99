"""From what a user names to a robot: a zoo name, or `file.py:name`."""

import contextlib
import sys
import traceback
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxility import zoo
from jaxility._errors import JaxilityError
from jaxility._names import unknown
from jaxility.robot._robot import Robot


def find_robot(robot: object) -> Robot:
    if isinstance(robot, Robot):
        return robot
    if not isinstance(robot, str):
        raise JaxilityError(
            f"robot must be a jaxility.Robot, a zoo name or 'file.py:name'; got {robot!r}"
        )
    file, _, name = robot.rpartition(":")
    if file.endswith(".py"):
        return _from_python(Path(file), name)
    if robot.endswith(".py"):
        raise JaxilityError(f"name the robot in that file too, as in {robot}:robot")
    return zoo.load(robot)


def _from_python(path: Path, name: str) -> Robot:
    if not path.is_file():
        raise JaxilityError(f"cannot find the robot's file {path}")
    with _as_script(path):
        names = _run(path)
    if name not in names:
        robots = [key for key, value in names.items() if isinstance(value, Robot)]
        raise unknown(f"robot in {path},", name, robots)
    found = names[name]
    if callable(found) and getattr(getattr(found, "__code__", None), "co_argcount", 0) == 0:
        with _as_script(path):
            found = found()
    if not isinstance(found, Robot):
        raise JaxilityError(
            f"{path}:{name} must be a jaxility.Robot, or a function of no arguments that returns "
            f"one; got a {type(found).__name__}"
        )
    return found


def _run(path: Path) -> dict[str, Any]:
    """Run the source afresh: importing would cache it, and write bytecode beside it."""
    module = types.ModuleType("_jaxility_robot")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # dataclasses look their module up
    try:
        exec(compile(path.read_bytes(), str(path), "exec"), vars(module))
    finally:
        del sys.modules[module.__name__]
    return vars(module)


@contextlib.contextmanager
def _as_script(path: Path) -> Iterator[None]:
    """Let the file import its neighbours, and report its errors by its own line."""
    folder = str(path.resolve().parent)
    sys.path.insert(0, folder)
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path)]
        line = lines[-1] if lines else getattr(error, "lineno", None)
        kind = "" if isinstance(error, JaxilityError) else f"{type(error).__name__}: "
        raise JaxilityError(f"{path}{f':{line}' if line else ''}: {kind}{error}") from error
    finally:
        sys.path.remove(folder)
