"""The blocks that hold no other block: their signatures, and the checks on their arguments."""

from collections.abc import Callable

from jixp import _model as m
from jixp._names import variable
from jixp._reader import spelling
from jixp._syntax.arguments import Arguments, Signature

EPS = 1e-5
ROPE_THETA = 10_000.0
MOMENTUM = 0.1

type Table = dict[str, tuple[Signature, Callable[[Arguments], m.Block]]]


def _mlp(args: Arguments) -> m.Block:
    widths = (args.dim("in"), *args.dims("[hidden ...]", "a hidden width"), args.dim("out"))
    activation = args.choice("#:activation", m.ACTIVATIONS, "gelu")
    return m.Mlp(args.span, widths[0], widths[-1], widths, activation, "#:bias" in args)


def _swiglu(args: Arguments) -> m.Block:
    dim = args.dim("dim")
    return m.SwiGlu(args.span, dim, dim, args.dim("hidden"), "#:bias" in args)


def _layernorm(args: Arguments) -> m.Block:
    dim = args.dim("dim")
    return m.LayerNorm(args.span, dim, dim, args.real("#:eps", EPS))


def _rmsnorm(args: Arguments) -> m.Block:
    dim = args.dim("dim")
    return m.RmsNorm(args.span, dim, dim, args.real("#:eps", EPS), "#:no-scale" not in args)


def _batchnorm(args: Arguments) -> m.Block:
    dim, momentum = args.dim("dim"), args.real("#:momentum", MOMENTUM, 0, 1)
    return m.BatchNorm(args.span, dim, dim, args.real("#:eps", EPS), momentum)


def _groupnorm(args: Arguments) -> m.Block:
    dim, over = args.dim("dim"), args.choice("#:over", [*m.RANKS], "image")
    groups = _divisor(args, "groups", dim)
    return m.GroupNorm(args.span, dim, dim, groups, over, args.real("#:eps", EPS))


def _divisor(args: Arguments, name: str, *widths: int) -> int:
    groups = args.dim(name, 1)
    for width in widths:
        if width % groups:
            message = f"`{name}` must divide the width, but {groups} does not divide {width}"
            raise args.error(name, message)
    return groups


def _dropout(args: Arguments) -> m.Block:
    if (rate := args.real("rate", 0, 0, 1)) == 1:
        raise args.error("rate", "`rate` is the share that is dropped, so it must be less than 1")
    return m.Dropout(args.span, rate)


def _embedding(args: Arguments) -> m.Block:
    vocab = args.dim("vocab")
    return m.Embedding(args.span, m.IDS, args.dim("dim"), vocab, args.variable("#:mask"))


def _pos_embedding(args: Arguments) -> m.Block:
    positions, dim = args.dim("max-seq"), args.dim("dim")
    return m.PosEmbedding(args.span, dim, dim, positions)


def _attention(args: Arguments) -> m.Block:
    dim, heads = args.dim("dim"), args.dim("heads")
    kv_heads = args.dim("#:kv-heads") if "#:kv-heads" in args else heads
    if dim % heads:
        raise args.error("heads", f"heads must divide dim, but {heads} does not divide {dim}")
    if heads % kv_heads:
        message = f"`#:kv-heads` must divide heads, but {kv_heads} does not divide {heads}"
        raise args.error("#:kv-heads", message)
    theta = None
    if "#:rope" in args:
        theta = args.real("#:rope-theta", ROPE_THETA)
        if dim // heads % 2:
            message = f"`#:rope` needs an even head width, but {dim} / {heads} is {dim // heads}"
            raise args.error("#:rope", message)
    elif "#:rope-theta" in args:
        raise args.error("#:rope-theta", "`#:rope-theta` does nothing unless you add `#:rope`")
    causal, bias = "#:causal" in args, "#:bias" in args
    context, mask = args.variable("#:context"), args.variable("#:mask")
    for option in ("#:causal", "#:rope"):
        if context and option in args:
            message = f"`{option}` compares positions in one sequence, and `#:context` is another"
            raise args.error(option, message)
    if "#:context-dim" in args and not context:
        raise args.error("#:context-dim", "`#:context-dim` does nothing unless you add `#:context`")
    source = context, args.dim("#:context-dim", dim), mask
    return m.Attention(args.span, dim, dim, heads, kv_heads, causal, bias, theta, *source)


def _each_axis(args: Arguments, name: str, default: tuple[int, ...]) -> tuple[int, ...]:
    least = 0 if name == "#:padding" else 1
    return args.each_axis(name, len(default), least) if name in args else default


def _conv(args: Arguments) -> m.Block:
    widths, size = (args.dim("in"), args.dim("out")), args.each_axis("size", None)
    stride, dilation = (_each_axis(args, n, (1,) * len(size)) for n in ("#:stride", "#:dilation"))
    reach = [gap * (length - 1) for length, gap in zip(size, dilation, strict=True)]
    padding = [(total // 2, total - total // 2) for total in reach]
    if causal := "#:causal" in args:
        if len(size) > 1 or "#:padding" in args:
            message = "`#:causal` needs a size such as [3], for a sequence, and no `#:padding`"
            raise args.error("#:causal", message)
        padding = [(reach[0], 0)]
    elif "#:padding" in args:
        padding = [(each, each) for each in _each_axis(args, "#:padding", size)]
    window = m.Window(size, stride, tuple(padding), dilation)
    groups = _divisor(args, "#:groups", *widths)
    return m.Conv(args.span, *widths, window, groups, "#:bias" in args, causal)


def _patches(args: Arguments) -> m.Block:
    widths, size = (args.dim("in"), args.dim("out")), args.each_axis("size", None)
    window = m.Window(size, size, ((0, 0),) * len(size), (1,) * len(size))
    return m.Patches(args.span, *widths, window, 1, "#:bias" in args, False)


def _pool(args: Arguments) -> m.Block:
    over = spelling(args["size"])
    whole = over in m.RANKS
    how = args.choice("how", ("mean", "max", "first", "last") if over == "seq" else ("mean", "max"))
    for option, fits in (
        ("#:stride", not whole),
        ("#:padding", not whole),
        ("#:mask", over == "seq"),
    ):
        if option in args and not fits:
            wanted = "`seq`" if option == "#:mask" else "a window's size"
            raise args.error(option, f"`{option}` goes with {wanted}, not with `{over}`")
    if whole:
        return m.GlobalPool(args.span, how, over, args.variable("#:mask"))
    size = args.each_axis("size", None)
    padding = _each_axis(args, "#:padding", (0,) * len(size))
    if any(2 * each > length for each, length in zip(padding, size, strict=True)):
        raise args.error("#:padding", "`#:padding` must be at most half of the window's size")
    stride, both = _each_axis(args, "#:stride", size), tuple((each, each) for each in padding)
    return m.Pool(args.span, how, m.Window(size, stride, both, (1,) * len(size)))


def _flatten(args: Arguments) -> m.Block:
    return m.Flatten(args.span, args.choice("axes", [*m.RANKS]))


def _input(args: Arguments) -> m.Block:
    return m.Input(args.span, variable(args["name"]), args.sizes(args.rest))


_WINDOW = ("#:stride", "#:padding")
_ATTENTION = ("#:kv-heads", "#:rope-theta", "#:context", "#:context-dim", "#:mask")

LAYERS: Table = {
    "mlp": (Signature(("in", "[hidden ...]", "out"), ("#:bias",), ("#:activation",)), _mlp),
    "swiglu": (Signature(("dim", "hidden"), ("#:bias",)), _swiglu),
    "attention": (
        Signature(("dim", "heads"), ("#:causal", "#:rope", "#:bias"), _ATTENTION),
        _attention,
    ),
    "conv": (
        Signature(
            ("in", "out", "size"), ("#:bias", "#:causal"), (*_WINDOW, "#:dilation", "#:groups")
        ),
        _conv,
    ),
    "patches": (Signature(("in", "out", "size"), ("#:bias",)), _patches),
    "pool": (Signature(("how", "size"), (), (*_WINDOW, "#:mask")), _pool),
    "flatten": (Signature(("axes",)), _flatten),
    "layernorm": (Signature(("dim",), (), ("#:eps",)), _layernorm),
    "rmsnorm": (Signature(("dim",), ("#:no-scale",), ("#:eps",)), _rmsnorm),
    "groupnorm": (Signature(("dim", "groups"), (), ("#:eps", "#:over")), _groupnorm),
    "batchnorm": (Signature(("dim",), (), ("#:eps", "#:momentum")), _batchnorm),
    "dropout": (Signature(("rate",)), _dropout),
    "embedding": (Signature(("vocab", "dim"), (), ("#:mask",)), _embedding),
    "pos-embedding": (Signature(("max-seq", "dim")), _pos_embedding),
    "tied-head": (Signature(()), lambda args: m.TiedHead(args.span, 0, 0, ())),
    "input": (Signature(("name",), rest="[size]"), _input),
    "shape": (
        Signature((), rest="size"),
        lambda args: m.Declaration(args.span, args.sizes(args.rest)),
    ),
}
