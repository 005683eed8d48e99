"""The blocks that hold no other block: their signatures, and the checks on their arguments."""

from collections.abc import Callable

from jixp import _model as m
from jixp._arguments import Arguments, Signature

EPS = 1e-5
ROPE_THETA = 10_000.0


def _mlp(args: Arguments) -> m.Block:
    widths = (args.dim("in"), *args.dims("[hidden ...]"), args.dim("out"))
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


def _embedding(args: Arguments) -> m.Block:
    vocab = args.dim("vocab")
    return m.Embedding(args.span, None, args.dim("dim"), vocab)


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
    return m.Attention(args.span, dim, dim, heads, kv_heads, causal, bias, theta)


LAYERS: dict[str, tuple[Signature, Callable[[Arguments], m.Block]]] = {
    "mlp": (Signature(("in", "[hidden ...]", "out"), ("#:bias",), ("#:activation",)), _mlp),
    "swiglu": (Signature(("dim", "hidden"), ("#:bias",)), _swiglu),
    "layernorm": (Signature(("dim",), (), ("#:eps",)), _layernorm),
    "rmsnorm": (Signature(("dim",), ("#:no-scale",), ("#:eps",)), _rmsnorm),
    "embedding": (Signature(("vocab", "dim")), _embedding),
    "pos-embedding": (Signature(("max-seq", "dim")), _pos_embedding),
    "attention": (
        Signature(
            ("dim", "heads"), ("#:causal", "#:rope", "#:bias"), ("#:kv-heads", "#:rope-theta")
        ),
        _attention,
    ),
}
