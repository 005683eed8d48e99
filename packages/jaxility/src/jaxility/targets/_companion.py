"""Libraries that run beside a controller, or wrap it, and are no part of any build."""

from collections.abc import Mapping

from jaxility import _base
from jaxility.targets._host import find_target
from jaxility.targets._recipe import Command, compiled, recipe_for
from jaxility.targets._toolchain import find_toolchain


def companion_library(files: Mapping[str, bytes]) -> bytes:
    """The C in `src/`, for this machine. What no exported function reaches is dropped, and so
    what only that calls need not be among the files."""
    host = find_target("host")
    toolchain = find_toolchain(host)
    sources = [name for name in files if name.startswith("src/")]
    recipe = recipe_for(host, toolchain.name, "companion", sources, "", None)
    commands = [_lean(command) for command in recipe.commands]
    key = _base.digest(toolchain.installation, commands, dict(files))
    if not (library := _base.recall(key)):
        with compiled(commands, toolchain, files) as folder:
            library = (folder / recipe.library).read_bytes()
        _base.remember(key, library)
    return library


def plugin_library(files: Mapping[str, bytes], prefix: str, source_hash: str) -> bytes:
    """The C in `src/`, compiled as this machine's own builds are."""
    host = find_target("host")
    sources, toolchain = [name for name in files if name.startswith("src/")], find_toolchain(host)
    recipe = recipe_for(host, toolchain.name, prefix, sources, source_hash, None)
    with compiled(recipe.commands, toolchain, files) as folder:
        return (folder / recipe.library).read_bytes()


def _lean(command: Command) -> Command:
    flags = ("-std=gnu11", "-ffunction-sections") if "-c" in command else ("-Wl,--gc-sections",)
    return (*command[:-3], *flags, *command[-3:])
