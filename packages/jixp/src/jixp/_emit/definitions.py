"""The public functions of each definition."""

import re

from jixp import _model as m
from jixp._decoding import in_pieces
from jixp._emit.apply import Apply
from jixp._emit.dialects import Dialect
from jixp._emit.init import Init
from jixp._emit.layers import shape_text
from jixp._emit.layout import WIDTH, Nest, bracketed, keyed, nested
from jixp._emit.mirrors import Cache, Names, State
from jixp._emit.writer import Writer
from jixp._model import Trait
from jixp._names import python_name

_DEFAULTS = {"key": "key=None", "train": "train=False"}


class Definitions:
    def __init__(self, model: m.Model, dialect: Dialect) -> None:
        self._writer = writer = Writer(model, dialect)
        self.written = writer.written
        self.exports: list[str] = []
        self._init, self._state = Init(writer), State(writer)
        self._cache, self._names = Cache(writer), Names(writer)
        for source_name, definition in model.definitions.items():
            name, block = python_name(source_name), definition.block
            writer.begin(name, block)
            doc = f"Draw {block.params:,} parameters."
            self._public(f"init_{name}", ["key"], self._init.body(block), doc)
            if Trait.STATEFUL in block.traits:
                body, doc = nested("return ", self._state.of(block)), "The state before training."
                self._public(f"init_{name}_state", [], body, doc)
            self._apply(name, definition)
            if definition.decode:
                self._decode(name, definition)
            if definition.export:
                self._export(name, block)

    def _public(
        self, name: str, arguments: list[str], body: list[str], doc: str, above: str = ""
    ) -> None:
        self.exports.append(name)
        self._writer.public(name, arguments, body, doc, above)

    def _apply(self, name: str, definition: m.Definition) -> None:
        block, embedding = definition.block, _checked_embedding(definition.block)
        apply = Apply(self._writer, block, embedding)
        body, checks = apply.root_body(), _checks(name, definition)
        if embedding:
            body = self._guard_ids(definition, embedding, body, apply.carries(block))
        gives = f"{definition.flow.gives}"
        if apply.carries(block):
            checks += bracketed("_check_layout(", ["state", f"init_{name}_state()", '"state"'], ")")
            gives += ", state"
        jit = "@$jit_with_flag\n" if Trait.TRAINS in block.traits else "@$jit\n"
        arguments = [_DEFAULTS.get(argument, argument) for argument in apply.arguments(block)]
        doc = f"{_takes(definition)} -> {gives}"
        self._public(name, arguments, checks + body, doc, _narrowing(definition) + jit)

    def _guard_ids(
        self, definition: m.Definition, embedding: m.Embedding, body: list[str], pair: bool
    ) -> list[str]:
        """`body` on known ids, with NaN at each position that depends on an unknown one."""
        traits, unknown = definition.block.traits, self._writer.local("unknown")
        result = "x, state" if pair else "x"
        lines = [f"x, {unknown} = _known_ids(x, {embedding.vocab})"]
        lines += (
            re.sub("^return ", f"{result} = ", line) for line in body if line != f"return {result}"
        )
        if Trait.LOOKS_AHEAD in traits:
            lines.append(f"{unknown} = {unknown}.any(axis=-1, keepdims=True)")
        elif Trait.LOOKS_BACK in traits:
            lines.append(f"{unknown} = {unknown}.cumsum(axis=-1) > 0")
        marked = f"$np.where({unknown}[..., None], $np.nan, x)"
        if definition.flow.gives.outputs:
            lines.append(f"x = $tree_map(lambda x: {marked}, x)")
            marked = "x"
        return [*lines, f"return {marked}" + ", state" * pair]

    def _decode(self, name: str, definition: m.Definition) -> None:
        block, apply = definition.block, Apply(self._writer, definition.block, None, decoding=True)
        entries = ['"position": $np.array(0, $np.int32)', keyed("layers", self._cache.of(block))]
        self._public(
            f"init_{name}_cache",
            ["shape", "dtype=$np.float32"],
            nested("return ", Nest("{", entries, "}")),
            "An empty cache for sequences of `shape`, which is (*batch, length).",
        )
        seq, streams = self._writer.local("seq"), _streams(definition)
        function, *arguments = apply.function(block), *apply.arguments(block)
        body = [
            *_checks(name, definition),
            *bracketed(f"{seq} = _length(", [f"({n}, {axis})" for n, axis in streams.items()], ")"),
            'position, cache = cache["position"], cache["layers"]',
            *bracketed(
                f"{'x, cache' if apply.carries(block) else 'x'} = {function}(", arguments, ")"
            ),
            f'return x, {{"position": position + {seq}, "layers": cache}}',
        ]
        doc = "The outputs for the next positions of a sequence, and the cache with them."
        arguments = ["params", *definition.inputs, "cache"]
        self._public(f"decode_{name}", arguments, body, doc, _narrowing(definition) + "@$jit\n")

    def _export(self, name: str, block: m.Block) -> None:
        stateful, names = Trait.POOLS_BATCH in block.traits, self._writer.local("names")
        naming = f'{names} = {self._names.function(block)}("")'
        state = [f"init_{name}_state()"] * (Trait.STATEFUL in block.traits)
        body = [*_check_params(name)]
        if stateful:
            body += bracketed("_check_layout(", ["state", *state, '"state"'], ")")
        body += [
            naming,
            f"return _export({names}, params)" + f" | _export({names}, state)" * stateful,
        ]
        doc = "Each tensor by its name, laid out as PyTorch has it."
        arguments = ["params", *["state"] * stateful]
        self._public(f"export_{name}", arguments, body, doc)

        result = "params, state" if stateful else "params"
        tensors = self._writer.local("tensors")
        arguments = [tensors, names, f"init_{name}", *state * stateful]
        call = bracketed(f"[{result}] = _import_all(", arguments, ")")
        doc = f"The {result.replace(',', ' and')} in a dict of tensors, which must hold no others."
        self._public(f"import_{name}", [tensors], [naming, *call, f"return {result}"], doc)


def _checked_embedding(block: m.Block) -> m.Embedding | None:
    """The embedding that starts `block`, if each output belongs to the position of one id."""
    if block.inputs or block.traits & (Trait.RESHAPES | Trait.CONSULTS | Trait.POOLS_BATCH):
        return None
    while isinstance(block, m.Chain | m.Reference):
        block = block.children[0]
    return block if isinstance(block, m.Embedding) else None


def _check_params(name: str) -> list[str]:
    return bracketed("_check_params(", ["params", f"init_{name}"], ")")


def _checks(name: str, definition: m.Definition) -> list[str]:
    lines = _check_params(name)
    for argument, shape in definition.inputs.items():
        sizes = (*(axis.size for axis in shape.axes), shape.width or None)
        if shape.width < 0 or sizes == (None,):
            continue
        if shape.width and sizes[:-1] in ((), (None,)):
            rank = ", min_rank=2" * len(shape.axes)
            lines.append(f"_check_input({argument}, {shape.width}{rank})")
        else:
            lines += bracketed("_check_shape(", [argument, shape_text(sizes)], ")")
    return lines


def _narrowing(definition: m.Definition) -> str:
    inputs = enumerate(definition.inputs.items(), 1)
    places = [f"{name}={i}" for i, (name, shape) in inputs if shape.width == m.IDS]
    return "\n".join([*bracketed("@_takes_numpy_ids(", places, ")", WIDTH), ""]) * bool(places)


def _streams(definition: m.Definition) -> dict[str, int]:
    """The sequence axis of each input that decoding takes in pieces."""
    pieces = in_pieces(definition.flow)
    return {
        name: -len(shape.axes) - (shape.width != m.IDS)
        for name, shape in definition.inputs.items()
        if name in pieces and shape.axes and shape.axes[0].role == "seq" and shape.width != m.MASK
    }


def _takes(definition: m.Definition) -> str:
    if list(definition.inputs) == ["x"]:
        text = str(definition.inputs["x"])
        return text[0].upper() + text[1:]
    shapes = definition.inputs.items()
    return ", ".join(
        f"{name} {str(shape).removeprefix('a mask ').removeprefix('token ids ')}"
        for name, shape in shapes
    )
