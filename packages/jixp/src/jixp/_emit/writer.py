"""The functions of a module as they are written, and the names that are still free."""

from collections import Counter
from collections.abc import Sequence

from jixp import _model as m
from jixp._emit.dialects import Dialect
from jixp._emit.helpers import HELPERS
from jixp._emit.layout import function, literal
from jixp._errors import display_width
from jixp._names import python_name


class Writer:
    """Collects function texts in `written`, each after those that it calls."""

    def __init__(self, model: m.Model, dialect: Dialect) -> None:
        self.written: list[str] = []
        self.dialect = dialect
        self._hidden = {python_name(name) for name in model.definitions} | model.arguments
        self._taken = {name for helpers in HELPERS.values() for name in helpers}
        self._uses: Counter[str] = Counter()
        self._texts: dict[tuple[object, ...], str] = {}
        self._stems: dict[m.Block, str] = {}
        self._stages: set[m.Block] = set()
        self._stem = ""

    def begin(self, name: str, block: m.Block) -> None:
        """Private functions are named after this definition, from here on."""
        self._stem = name if display_width(name) <= 24 else name[:12]  # Lines must fit.
        self._stages = set(block.blocks if isinstance(block, m.Chain) else ())
        for i, stage in enumerate(block.children if self._stages else ()):
            self._stems[stage] = self._fresh(f"{self._stem}_layer{i}")

    def public(
        self, name: str, arguments: Sequence[str], body: list[str], doc: str, above: str = ""
    ) -> None:
        self.written.append(above + function(name, arguments, body, doc))

    def private(
        self, pattern: str, block: m.Block, arguments: Sequence[str], body: list[str], doc: str = ""
    ) -> str:
        """The name of a function for `block`. Blocks whose code is the same share one."""
        text = (pattern, *arguments, doc, *body, block if block in self._stages else None)
        if text not in self._texts:
            while block not in self._stems or pattern.format(self._stems[block]) in self._taken:
                self._stems[block] = self._fresh(f"{self._stem}_{label(block)[:20]}")
            name = self._texts[text] = pattern.format(self._stems[block])
            self._taken.add(name)
            self.written.append(function(name, arguments, body, doc))
        return self._texts[text]

    def _fresh(self, wanted: str) -> str:
        self._uses[wanted] += 1
        return wanted if self._uses[wanted] == 1 else f"{wanted}_{self._uses[wanted]}"

    def local(self, name: str) -> str:
        """A variable that hides none of the user's functions or inputs."""
        while name in self._hidden:
            name += "_"
        return name


def label(block: m.Block) -> str:
    name = python_name(block.label)
    return name if name.isidentifier() else block.kind


def form(block: m.Block, nested: bool = False) -> str:
    """`block` in jixp, with its dimensions evaluated and its parts in brief."""
    if isinstance(block, m.Reference | m.Activation):
        return label(block)[:24]
    if nested:
        return block.kind if label(block) == python_name(block.kind) else label(block)[:24]
    words = [block.kind, *map(_word, block.arguments.values())]
    parts = block.children
    if isinstance(block, m.Wrapper) and isinstance(block.body, m.Chain) and not block.body.call:
        parts = block.body.blocks
    words += [form(part, nested=True) for part in parts]
    for name, value in block.options.items():
        if value is not False:
            words.append(f"#:{name}" if value is True else f"#:{name} {_word(value)}")
    return f"({' '.join(words)})"


def _word(value: object) -> str:
    if isinstance(value, list):
        return f"[{' '.join(map(str, value))}]"
    return literal(value) if isinstance(value, float) else str(value)
