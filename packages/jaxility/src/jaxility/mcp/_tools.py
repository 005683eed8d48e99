"""The commands as tools. Each returns what its command prints with `--json`."""

import contextlib
import dataclasses
import inspect
import sys
import threading
import warnings
from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated, Any, get_args

from fastmcp import FastMCP
from fastmcp.tools import ToolResult
from pydantic import Field

from jaxility._base import JaxilityError, ModelWarning
from jaxility._commands import COMMANDS, Board, Cluster, Report, as_data, with_signature
from jaxility.mcp._folder import Folder

_INSTRUCTIONS = """\
Compile a robot's dynamics into a signed model-predictive controller in C, and test it. Paths are \
relative to {root}, and cannot leave it. Python files {python}. simulate, tune, campaign, hil and \
bench each build afresh; a robot that is not from the zoo needs a scenario in its options. \
Options may be an object in place of a file, with "inf" or "-inf" for an open bound."""

# No tool reaches another machine, as an ssh argument can hold a command. Only `build` leaves a
# folder.
_BOARD = {field.name for field in dataclasses.fields(Board)}
_PASSING = _BOARD | {"flash", "ram", "key", "out", "recorder", "record", "model"}
_WITHHELD = {
    **dict.fromkeys(("build", "verify", "targets", "coverage"), _BOARD),
    **dict.fromkeys(("simulate", "tune", "bench", "hil"), _PASSING),
    "campaign": _PASSING | {field.name for field in dataclasses.fields(Cluster)},
}
_EVERY_STEP = ("x", "u", "status", "path", "reason")
_TRAJECTORY = inspect.Parameter(
    "trajectory",
    inspect.Parameter.KEYWORD_ONLY,
    default=False,
    annotation=Annotated[bool, "return every step too"],
)
# The commands share warning filters, and a benchmark needs the processor to itself.
_ONE_AT_A_TIME = threading.Lock()


def server_for(folder: Folder) -> FastMCP:
    python = "may be run" if folder.allow_python else "are not run"
    instructions = _INSTRUCTIONS.format(root=folder.root, python=python)
    server = FastMCP("jaxility", instructions, version=version("jaxility"))
    for name in _WITHHELD:
        listing = {"readOnlyHint": True} if name in ("targets", "coverage") else {}
        server.tool(_tool(name, folder), name=name, annotations={"openWorldHint": False, **listing})
    return server


def _tool(name: str, folder: Folder) -> Callable[..., ToolResult]:
    command = COMMANDS[name]
    offered = [
        p for p in inspect.signature(command).parameters.values() if p.name not in _WITHHELD[name]
    ]

    def tool(*, trajectory: bool = name != "simulate", **given: Any) -> ToolResult:
        request = {p.name: given.get(p.name, p.default) for p in offered}
        if isinstance(request.get("options"), dict):
            request["options"] = _with_infinities(request["options"])
        with (
            _ONE_AT_A_TIME,
            folder.confining(),
            contextlib.redirect_stdout(sys.stderr),
            warnings.catch_warnings(record=True, action="always", category=ModelWarning) as heard,
        ):
            try:
                folder.admit(request)
                report = command(**request)
            except JaxilityError as error:
                report = Report({}, [], str(error))
        data = {k: v for k, v in as_data(report).items() if trajectory or k not in _EVERY_STEP}
        data["warnings"] = list(dict.fromkeys(str(warning.message) for warning in heard))
        return ToolResult(structured_content=data, is_error=not data["ok"])

    tool.__doc__ = command.__doc__
    parameters = [*offered, *[_TRAJECTORY] * (name == "simulate")]
    return with_signature(tool, [_described(parameter) for parameter in parameters])


def _described(parameter: inspect.Parameter) -> inspect.Parameter:
    kind, text = get_args(parameter.annotation)
    kind = kind | str if kind == list[str] | None else kind  # one needs no list
    described = Annotated[kind, Field(description=text)]  # type: ignore[valid-type]
    return parameter.replace(annotation=described, kind=parameter.KEYWORD_ONLY)


def _with_infinities(value: Any) -> Any:
    """JSON has none."""
    if isinstance(value, dict):
        return {key: _with_infinities(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_with_infinities, value))
    return float(value) if value in ("inf", "-inf") else value
