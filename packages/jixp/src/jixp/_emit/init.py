"""The code that draws parameters."""

import itertools

from jixp import _model as m
from jixp._emit.layout import WIDTH, Nest, bracketed, collection, indented, literal, nested
from jixp._emit.writer import Writer
from jixp._names import python_name


class Init:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._functions: dict[m.Block, str] = {}

    def body(self, block: m.Block) -> list[str]:
        keys = self._writer.local("keys")
        match block:
            case m.Mlp() | m.SwiGlu() | m.Attention():
                return _dense_layers(block)
            case m.Custom():
                return _custom(block)
            case m.Residual() | m.Recur():
                return self.body(block.body)
            case m.Group():
                items = [self._call(b, f"{keys}[{i}]") for i, b in enumerate(block.blocks)]
                keyed = any(f"({keys}[" in str(item) for item in items)
                split = [f"{keys} = $split(key, {len(items)})"] * keyed
                return [*split, *_listing(collection(block.keys, items))]
            case m.Repeat():
                return self._copies(block.body, block.count, "return ", stacked=block.scan)
            case m.Experts():
                router, experts = map(self._writer.local, ("router", "experts"))
                return [
                    f"{router}, key = $split(key)",
                    f"{router} = _init_linear({router}, {block.width, block.count})",
                    *self._copies(block.body, block.count, f"{experts} = ", stacked=True),
                    f'return {{"router": {router}, "experts": {experts}}}',
                ]
        return nested("return ", self._call(block, "key"))

    def _copies(self, block: m.Block, count: int, start: str, *, stacked: bool) -> list[str]:
        keys, k, stack = map(self._writer.local, ("keys", "k", "stack"))
        init, split = self._function(block), f"{keys} = $split(key, {count})"
        each = f"[{init}({k}) for {k} in {keys}]"
        if not stacked:
            return [split, start + each]
        if self._writer.dialect.has_scan:
            return [split, f"{start}jax.vmap({init})({keys})"]
        return [split, f"{stack} = {each}", f"{start}_stack({stack})"]

    def _function(self, block: m.Block) -> str:
        if isinstance(block, m.Reference):
            return f"init_{python_name(block.name)}"
        if block not in self._functions:
            body = self.body(block)
            self._functions[block] = self._writer.private("_init_{}", block, ["key"], body)
        return self._functions[block]

    def _call(self, block: m.Block, key: str) -> str | Nest:
        match block:
            case m.Embedding(vocab=rows) | m.PosEmbedding(positions=rows):
                return f"_init_table({key}, ({rows}, {block.width_out}))"
            case m.Conv():
                bias = ["bias=True"] * block.bias
                return Nest("_init_conv(", [key, str(block.kernel), *bias], ")")
            case m.LayerNorm() | m.GroupNorm() | m.BatchNorm():
                return f"_init_layernorm({block.width_out})"
            case m.RmsNorm(scale=True):
                return f'{{"scale": $np.ones({block.width_out})}}'
        if not block.params and not block.children:
            return "{}"
        return f"{self._function(block)}({key})"


def _listing(entries: Nest) -> list[str]:
    """An entry a line, even where they would fit on one."""
    lines = (line for item in entries.items for line in nested("", item, ",", WIDTH - 8))
    return [f"return {entries.opening}", *indented(lines), entries.closing]


def _dense_layers(block: m.Mlp | m.SwiGlu | m.Attention) -> list[str]:
    dim = block.width_out
    match block:
        case m.Mlp():
            shapes = list(itertools.pairwise(block.widths))
        case m.SwiGlu():
            named = {"gate": (dim, block.hidden), "up": (dim, block.hidden)}
            named["down"] = (block.hidden, dim)
            shapes = list(named.values())
        case m.Attention():
            kv = (block.context_width, block.kv_width)
            named = {"q": (dim, dim), "k": kv, "v": kv, "o": (dim, dim)}
            shapes = list(named.values())
    helper = "_init_affine" if block.bias else "_init_linear"
    if len(shapes) == 1:
        return [f"return [{helper}(key, {shapes[0]})]"]
    calls = [f"{helper}(keys[{i}], {shape})" for i, shape in enumerate(shapes)]
    split = f"keys = $split(key, {len(calls)})"
    if isinstance(block, m.Mlp):
        return [split, *bracketed("return [", calls, "]", room=0)]
    return [split, *_listing(collection(list(named), calls))]


def _custom(block: m.Custom) -> list[str]:
    if not block.parameters:
        return ["return {}"]
    values = [
        Nest(
            "_draw(", [f"keys[{i}]", str(each.shape), f"std={each.std:.6g}".replace("e+", "e")], ")"
        )
        if each.std
        else Nest("$np.full(", [str(each.shape), literal(each.fill)], ")")
        for i, each in enumerate(block.parameters)
    ]
    drawn = any(each.std for each in block.parameters)
    split = [f"keys = $split(key, {len(values)})"] * drawn
    return [*split, *_listing(collection(block.parts, values))]
