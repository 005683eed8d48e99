"""The command that serves the others over MCP."""

import contextlib
import importlib.util
from argparse import Namespace

from jaxility._errors import JaxilityError
from jaxility._files import as_path
from jaxility.cli._report import Report
from jaxility.mcp._folder import Folder


def mcp(options: Namespace) -> Report:
    if not (root := as_path("the folder", options.folder)).is_dir():
        raise JaxilityError(f"{root} is not a folder")
    if not importlib.util.find_spec("fastmcp"):
        raise JaxilityError("the server needs the `mcp` extra: pip install fastmcp")
    folder = Folder(root.resolve(), options.allow_python)
    with contextlib.chdir(folder.root):
        from jaxility.mcp._server import serve

        serve(folder)
    return Report({}, [])
