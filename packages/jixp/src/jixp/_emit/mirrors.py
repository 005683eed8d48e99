"""The trees that mirror a model's parameters: its state, its cache and its tensors' names."""

from jixp import _model as m
from jixp._emit.layout import Nest, collection, nested
from jixp._emit.writer import Writer
from jixp._tensors import parts, prefixes

type Code = str | Nest


class _Carried:
    """What a model's layers carry from call to call, with `{}` for those that carry nothing."""

    trait: m.Trait
    pattern: str
    arguments: tuple[str, ...] = ()

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._calls: dict[m.Block, str] = {}

    def of(self, block: m.Block) -> Code:
        if self.trait not in block.traits:
            return "{}"
        match block:
            case m.Group():
                return collection(block.keys, [self.of(part) for part in block.blocks])
            case m.Residual():
                return self.of(block.body)
            case m.Reference():
                return self._call(block.body)
            case m.Repeat():
                each = f"{self._call(block.body)} for _ in range({block.count})"
                return self._function(
                    block,
                    [f"copies = [{each}]", "return _stack(copies)"]
                    if block.scan
                    else [f"return [{each}]"],
                )
        return self._own(block)

    def _call(self, block: m.Block) -> str:
        if block not in self._calls:
            code = self.of(block)
            called = isinstance(block, m.Reference | m.Repeat)
            self._calls[block] = (
                str(code) if called else self._function(block, nested("return ", code))
            )
        return self._calls[block]

    def _function(self, block: m.Block, body: list[str]) -> str:
        name = self._writer.private(self.pattern, block, self.arguments, body)
        return f"{name}({', '.join(self.arguments)})"

    def _own(self, block: m.Block) -> Code:
        raise NotImplementedError


class State(_Carried):
    trait, pattern = m.Trait.STATEFUL, "_init_{}_state"

    def _own(self, block: m.Block) -> Code:
        if isinstance(block, m.BatchNorm):
            return f"_init_statistics({block.width_out})"
        return '{"balance": $np.zeros(())}'


class Cache(_Carried):
    trait, pattern, arguments = m.Trait.CACHED, "_init_{}_cache", ("shape", "dtype")

    def _own(self, block: m.Block) -> Code:
        match block:
            case m.Attention():
                sizes = [str(block.kv_heads), str(block.head_width)]
                masked = ["masked=True"] * bool(block.mask)
                return Nest("_init_keys(", ["shape", *sizes, "dtype", *masked], ")")
            case m.Conv():
                reach, _ = block.window.padding[0]
                return f"$np.zeros((*shape[:-1], {reach}, {block.width_in}), dtype)"
            case m.Recur():
                return f"$np.zeros((*shape[:-1], {block.width}), dtype)"
        raise TypeError(f"{block.kind} keeps no cache")


class Names:
    """A layer's entry is the start of its tensors' names, and an array's is its whole name."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._functions: dict[m.Block, str] = {}

    def function(self, block: m.Block) -> str:
        """A function from the prefix `at` to the names in `block`."""
        if block not in self._functions:
            if isinstance(block, m.Repeat):
                body = self._copies(block.body, block.prefix, block.first, block.count)
                if block.scan:
                    body.append('return {"*": copies}')
                else:
                    body[-1] = body[-1].replace("copies =", "return", 1)
            elif isinstance(block, m.Experts):
                router, experts = (f"{block.prefix}{part}." for part in parts(block))
                body = self._copies(block.body, experts, 0, block.count)
                entries = [_after(router), '{"*": copies}']
                body += nested("return ", collection(["router", "experts"], entries))
            else:
                body = nested("return ", self._of(block, ""))
            self._functions[block] = self._writer.private("_{}_names", block, ["at"], body)
        return self._functions[block]

    def _copies(self, block: m.Block, prefix: str, first: int, count: int) -> list[str]:
        while isinstance(block, m.Reference) and not block.prefix:
            block = block.body
        numbers = f"{first}, {first + count}" if first else count
        return [
            f'prefixes = [f"{{at}}{prefix}{{i}}." for i in range({numbers})]',
            f"copies = [{self.function(block)}(at) for at in prefixes]",
        ]

    def _of(self, block: m.Block, at: str) -> Code:
        if not block.params:
            return "{}"
        if isinstance(block, m.Repeat | m.Experts):
            return Nest(f"{self.function(block)}(", [_after(at)], ")")
        at += block.prefix
        match block:
            case m.Group():
                pairs = zip(block.blocks, prefixes(block), strict=True)
                return collection(block.keys, [self._of(b, at + prefix) for b, prefix in pairs])
            case m.Reference():
                return Nest(f"{self.function(block.body)}(", [_after(at)], ")")
            case m.Wrapper():
                return self._of(block.body, at)
            case m.Embedding() | m.PosEmbedding():
                return _after(at + parts(block)[0])
            case m.Custom():
                return collection(block.parts, [_after(at + part) for part in parts(block)])
        layers = [_after(f"{at}{part}.") for part in parts(block)]
        keys = {"attention": [*"qkvo"], "swiglu": ["gate", "up", "down"]}.get(block.kind, [])
        return collection(keys, layers) if layers else _after(at)


def _after(text: str) -> str:
    return f'f"{{at}}{text}"' if text else "at"
