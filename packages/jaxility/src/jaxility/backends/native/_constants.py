"""A model's tables and weights, each stored once whichever functions read it."""

import numpy as np

from jaxility._codegen import literal
from jaxility.lowering import Buffer, Index, Table, View


class Constants:
    def __init__(self) -> None:
        self._arrays: dict[str, Buffer] = {}
        self._turned: dict[str, tuple[Buffer, Index]] = {}

    def stored(self, table: Table) -> Buffer:
        buffer = Buffer(len(table.values), table.values, f"ctl_{table.name}", shared=True)
        return self._arrays.setdefault(table.name, buffer)

    def find(self, view: View) -> View:
        """The same numbers where they are stored. A lone one is written out instead."""
        if (values := view.buffer.values) is None or len(values) == 1:
            return view
        table = Table.of(values)
        if table.name in self._turned and table.name not in self._arrays:
            buffer, places = self._turned[table.name]
            return View(buffer, places[view.index])
        return View(self.stored(table), view.index)

    def find_matrix(self, view: View) -> View:
        """Likewise, and note that its transpose is there too. `view` is in the order of columns."""
        found = self.find(view)
        if view.buffer.values is not None:
            transpose = Table.of(view.buffer.values[view.index])
            self._turned.setdefault(transpose.name, (found.buffer, found.index.ravel()))
        return found

    def declarations(self) -> str:
        return "".join(f"extern {head};\n" for head, _ in self._each())

    def definitions(self) -> str:
        texts = []
        for head, values in self._each():
            items = [f"R({literal(value)})" for value in values.tolist()]
            rows = (", ".join(items[i : i + 3]) for i in range(0, len(items), 3))
            texts.append(f"{head} = {{\n" + "".join(f"    {row},\n" for row in rows) + "};\n")
        return "#define R(value) ((real)(value))\n" * bool(texts) + "".join(texts)

    def _each(self) -> list[tuple[str, np.ndarray]]:
        buffers = (buffer for _, buffer in sorted(self._arrays.items()))
        return [(f"const real {b.name}[{b.size}]", np.asarray(b.values)) for b in buffers]
