"""A compiled file, and all that can be made from it."""

import os
from pathlib import Path
from types import ModuleType
from typing import Any

from jixp._analysis import analyse
from jixp._emit import DIALECTS, emit
from jixp._errors import JixpError, suggest
from jixp._files import read_source
from jixp._model import Model
from jixp._summary import explorer, summarise


class Program:
    """A checked jixp file. `compile_file` and `compile_source` make one."""

    def __init__(self, model: Model) -> None:
        self._model = model

    def __repr__(self) -> str:
        return f"<jixp.Program {self._model.file}: {', '.join(self._model.definitions)}>"

    @property
    def counts(self) -> dict[str, int]:
        """The number of parameters of each definition."""
        return {name: each.block.params for name, each in self._model.definitions.items()}

    def python(self, target: str = "jax") -> str:
        """The text of the module, for `"jax"` or `"mlx"`."""
        if target not in DIALECTS:
            hint = suggest(str(target), DIALECTS, f"choose from {', '.join(DIALECTS)}")
            raise JixpError(f"unknown target {target!r}{hint}")
        return emit(self._model, target)

    def module(self, target: str = "jax") -> ModuleType:
        """That module, imported without a file. It needs the target's framework."""
        module = ModuleType(Path(self._model.file).stem)
        exec(compile(self.python(target), "<jixp module>", "exec"), vars(module))
        return module

    def summary(self) -> dict[str, Any]:
        """The structure and the counts, as `--json` writes them."""
        return summarise(self._model)

    def explorer(self) -> str:
        """The HTML page that `--viz` writes."""
        return explorer(self.summary())


def compile_source(text: str, name: str = "<string>") -> Program:
    """Check a program. Errors and outputs call it `name`."""
    return Program(analyse(text, name))


def compile_file(path: str | os.PathLike[str]) -> Program:
    """Read and check a `.jixp` file. Nothing is written."""
    return compile_source(read_source(Path(path)), os.fspath(path))
