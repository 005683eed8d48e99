"""Objects kept from earlier builds, so that new weights or bounds do not recompile the solver."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from jaxility import _base
from jaxility.targets._toolchain import Toolchain

_INCLUDE = re.compile(rb'#\s*include\s*["<](?:[^">]*/)?([^">]*)')


def compile_cached(
    toolchain: Toolchain, sources: Mapping[str, bytes], command: Sequence[str], folder: Path
) -> None:
    """`command` ends with its source, `-o` and its output."""
    source, output = command[-3], folder / command[-1]
    read = {name: sources[name] for name in _included(source, sources)}
    key = _base.digest(toolchain.installation, command, read)
    if stored := _base.recall(key):
        output.write_bytes(stored)
    else:
        toolchain.run(command, folder)
        _base.remember(key, output.read_bytes())


def _included(source: str, sources: Mapping[str, bytes]) -> set[str]:
    """It and whatever it may include: any header of that name, under any condition."""
    headers, found, waiting = defaultdict(list), set(), [source]
    for name in sources:
        headers[name.rpartition("/")[2].encode()].append(name)
    while waiting:
        if (name := waiting.pop()) not in found:
            found.add(name)
            waiting += (
                path for header in _INCLUDE.findall(sources[name]) for path in headers[header]
            )
    return found
