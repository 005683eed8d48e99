"""The folder that a server was started for, and the checks that keep a request inside it."""

import os
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxility import robot
from jaxility._base import JaxilityError, PathLike, as_path
from jaxility._commands import is_stored, read_composition
from jaxility._pipeline import FILE_SUFFIXES

# MuJoCo is never asked to open these: the reader drops them first.
_APPEARANCE = ("skin", "texture")
_SOURCES = ("robot", "estimator", "policy", "actions", "loss", "scenarios", "sample", "failed")


@dataclass(frozen=True)
class Folder:
    root: Path
    """Resolved, and the working directory while the server runs."""
    allow_python: bool

    def admit(self, request: dict[str, Any]) -> None:
        """Refuse a request that would reach outside, or run code. It has a command's arguments."""
        keys = request.get("key")
        named = [request.get(name) for name in ("path", "out", "plot", "animate", "write")]
        for path in (*named, *(keys if isinstance(keys, list) else [keys])):
            if path is not None:
                self._inside(path)
        if "out" in request:
            self._out(request["out"])
        if request.get("rebuild") and keys is not None:
            self._code("rebuilding with a key of your choice runs the commands that it signed")
        for name in _SOURCES:
            if request.get(name) is not None:
                self._source(name, request[name])
        if request.get("options") is not None:
            self._options(request["options"])

    def confining(self) -> AbstractContextManager[None]:
        """For the request's run, which opens a URDF's meshes only if it needs them."""
        return robot.admitting_meshes(self._inside)

    def _inside(self, given: PathLike) -> Path:
        """Its parent too, since a link that leads back in may itself stand outside."""
        path = self.root / as_path("each path", given)
        real, parent = (Path(os.path.realpath(place)) for place in (path, path.parent))
        if real != self.root and not all(p.is_relative_to(self.root) for p in (real, parent)):
            raise JaxilityError(f"{given} leads outside {self.root}, the folder of this server")
        return real

    def _code(self, why: str) -> None:
        if not self.allow_python:
            raise JaxilityError(f"{why}, which needs a server started with --allow-python")

    def _out(self, out: str | None) -> None:
        """The default is named after a robot that is not yet read. Drafts go beside a build."""
        if out is None:
            places = self._inside("build").glob("*")
        elif (real := self._inside(out)) == self.root:
            raise JaxilityError("a build replaces its folder whole, so out must be a subfolder")
        else:
            places = real.parent.glob(".*.jaxility-*")
        for place in places:
            self._inside(place)

    def _source(self, role: str, text: str) -> None:
        if ".py:" in text.lower():
            self._code(f"{text} runs a Python file")
            self._inside(text.rpartition(":")[0])
        elif role != "robot":
            self._inside(text)
        elif text.lower().endswith(FILE_SUFFIXES):
            self._robot_file(as_path("robot", text))
        elif is_stored(text):
            raise JaxilityError("the server loads no stored build; name the robot")

    def _robot_file(self, path: Path) -> None:
        self._inside(path)
        root = robot.read_xml(path, self._inside)
        if root.tag != "mujoco":
            return  # its meshes are admitted as they are opened
        folders = [c.get(key) for c in root.iter("compiler") for key in ("meshdir", "assetdir")]
        for element in root.iter():
            if (file := element.get("file")) is None or element.tag in _APPEARANCE:
                continue
            if element.tag not in ("mesh", "hfield"):
                raise JaxilityError(
                    f"{path}: the server cannot tell what MuJoCo would open for <{element.tag} "
                    f"file={file!r}>. Use <include>, or the command line."
                )
            for folder in [folder for folder in folders if folder is not None] or [""]:
                self._mesh(path.parent, folder, file)

    def _mesh(self, base: Path, folder: str, file: str) -> None:
        """Under each reading: MuJoCo takes `\\` for `/`, and may drop `..` or the file's folder."""
        if ":" in folder + file:
            raise JaxilityError(f"a mesh must have a plain path; got {Path(folder, file)}")
        for slash in "\\/":
            within, name = (Path(text.replace("\\", slash)) for text in (folder, file))
            for mesh in (self.root / base / within / part for part in (name, name.name)):
                self._inside(mesh)
                self._inside(os.path.normpath(mesh))

    def _options(self, options: str | dict[str, Any]) -> None:
        if isinstance(options, str):
            self._inside(options)
        composition = read_composition(options)
        for file in composition.files if composition else ():
            self._inside(file)
