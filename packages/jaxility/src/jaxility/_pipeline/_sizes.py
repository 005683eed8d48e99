"""The size of the workspace's C type, from the build's own compiler."""

from dataclasses import replace

from jaxility._codegen import Implementation, plan_ring, room_for, write_project
from jaxility._pipeline._setup import Setup
from jaxility._problem import Problem
from jaxility.targets import compiled, recipe_for

# The size follows a mark, so it can be read from an object of any format without running anything.
_MARK = "the type's size"
_PROBE = """#include "{header}"
const struct {{ char mark[16]; unsigned long long size; }} probe = {{"{mark}", sizeof({name})}};
"""


def lay_out_workspace(
    problem: Problem, implementation: Implementation, setup: Setup
) -> tuple[Implementation, int]:
    """With a macro for where each further type starts, and the end of the last."""
    size, places = _measure(problem, implementation, setup, *implementation.workspace), []
    for macro, (name, header) in implementation.further_types.items():
        size = room_for(size, implementation)
        places.append(f"#define {macro} {size}")
        size += _measure(problem, implementation, setup, name, header)
    implementation = replace(implementation, definitions=(*implementation.definitions, *places))
    if setup.recorder is None:
        return implementation, size
    offset = room_for(size, implementation)
    parts = implementation.workspace, *implementation.further_types.values()
    spacious = setup.target.board is None
    ring = plan_ring(problem, setup.recorder, offset, parts, setup.precision, spacious=spacious)
    return replace(implementation, ring=ring), offset + ring.size


def _measure(
    problem: Problem, implementation: Implementation, setup: Setup, name: str, header: str
) -> int:
    target, toolchain = setup.target, setup.toolchain
    files = {file: text for file, text in implementation.files.items() if file.endswith(".h")}
    files["sizeof.c"] = _PROBE.format(header=header, mark=_MARK, name=name)
    probe = replace(implementation, files=files, attachments={})
    draft = write_project(problem, probe, 0, setup.precision, target)
    recipe = recipe_for(target, toolchain.name, draft.prefix, draft.files, "", probe.dependency)
    (command,) = (command for command in recipe.commands if "src/sizeof.c" in command)
    with compiled([command], toolchain, draft.files) as folder:
        content = (folder / command[-1]).read_bytes()
    return int.from_bytes(content.split(f"{_MARK}\0".encode())[1][:8], "little")
