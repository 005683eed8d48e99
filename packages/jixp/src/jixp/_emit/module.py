"""The whole module: header, imports, exports, `DIMS`, and the helpers in use."""

import re
from pathlib import PurePath

from jixp._emit.definitions import Definitions
from jixp._emit.dialects import DIALECTS
from jixp._emit.helpers import HELPERS
from jixp._emit.layout import WIDTH, bracketed, export_order
from jixp._files import seal
from jixp._model import Model
from jixp._names import python_name


def emit(model: Model, target: str) -> str:
    dialect = DIALECTS[target]
    functions = Definitions(model, dialect)
    code = dialect.spell(
        "\n\n\n".join([*_helpers(functions.written, HELPERS[target]), *functions.written])
    )
    # In code these names are followed by a dot or a call; in a docstring they never are.
    used = set(re.findall(r"(?<![\w.])(\w+)[.(]", code))
    imports = [line for name, line in dialect.imports.items() if name in used]

    exports = sorted(functions.exports, key=export_order)
    dims = [f'"{python_name(name)}": {value}' for name, value in model.dims.items()]
    file = re.sub(r"[^A-Za-z0-9_.<> +-]", "_", PurePath(model.file).name)[:40].strip()
    head = [
        [f'"""Compiled from {file}. Edit that file, not this one."""'],
        imports,
        bracketed("__all__ = [", [f'"{name}"' for name in exports], "]", WIDTH),
        bracketed("DIMS = {", dims, "}", WIDTH),
    ]
    return seal("\n\n".join(map("\n".join, head)) + f"\n\n\n{code}\n")


def _helpers(callers: list[str], helpers: dict[str, str]) -> list[str]:
    needed: set[str] = set()
    pending = list(callers)
    while pending:
        called = helpers.keys() & re.findall(r"\b_\w+", pending.pop())
        pending += [helpers[name] for name in called - needed]
        needed |= called
    return [text for name, text in helpers.items() if name in needed]
