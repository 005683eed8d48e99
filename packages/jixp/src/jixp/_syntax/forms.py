"""The forms that hold other blocks."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from jixp import _model as m
from jixp._errors import JixpError, Span
from jixp._names import key_name, variable
from jixp._reader import Form, Node, quoted
from jixp._syntax.arguments import Arguments, Signature
from jixp._syntax.layers import Table


def _linked(span: Span, blocks: list[m.Block]) -> m.Chain:
    for i, block in enumerate(blocks):
        if isinstance(block, m.TiedHead):
            blocks[i] = _tied(block, blocks[:i])
        elif i and not block.reads_x:
            raise JixpError(
                f"`{block.label}` starts from a named input, so what comes before it would be "
                "lost; join the two with sum, product or concat",
                block.span,
            )
    return m.Chain(span, tuple(blocks))


def _tied(head: m.TiedHead, before: Sequence[m.Block]) -> m.TiedHead:
    """`head` with the embedding that starts `before`, if one does. Inference refuses it if not."""
    path: list[int] = []
    while before:
        i = int(len(before) > 1 and isinstance(before[0], m.Input))
        block = before[i]
        while isinstance(block, m.Reference):
            block = block.body
        path.append(i)
        if isinstance(block, m.Embedding):
            return replace(head, width_in=block.width_out, width_out=block.vocab, table=(*path,))
        before = block.blocks if isinstance(block, m.Chain) else ()
    return head


def _body(args: Arguments, nodes: Sequence[Node], span: Span | None = None) -> m.Block:
    """Several blocks are their chain, and one is itself."""
    blocks = args.blocks(nodes)
    return _linked(span or args.span, blocks) if len(blocks) > 1 else blocks[0]


def _fed_body(args: Arguments) -> m.Block:
    body = _body(args, args.rest)
    if not body.reads_x:
        raise JixpError(f"the body of this `{args.head}` never uses what it is given", args.span)
    return body


def _pair(args: Arguments, node: Node) -> tuple[Node, m.Block]:
    if not isinstance(node, Form) or len(node.items) < 2:
        raise JixpError(f"expected (name block ...), got {quoted(node)}", node.span)
    return node.items[0], _body(args, node.items[1:], node.span)


def _must_read(args: Arguments, body: m.Block, name: str) -> None:
    if name not in body.inputs:
        message = f"nothing in this `{args.head}` reads `{name}`; use (input {name}) in its body"
        raise JixpError(message, args.span)


def _branches(kind: type[m.Group], args: Arguments) -> m.Block:
    if len(args.rest) < 2:
        raise JixpError(f"`{args.head}` needs two or more branches", args.span)
    return kind(args.span, tuple(args.blocks(args.rest)))


def _outputs(args: Arguments) -> m.Block:
    branches: dict[str, m.Block] = {}
    for node, block in (_pair(args, node) for node in args.rest):
        if (name := key_name(node)) in branches:
            raise JixpError(f"two outputs are called `{name}`", node.span)
        branches[name] = block
    return m.Outputs(args.span, tuple(branches.values()), tuple(branches))


def _let(args: Arguments) -> m.Block:
    node, value = _pair(args, args["(name block ...)"])
    name, body = variable(node), _body(args, args.rest)
    _must_read(args, body, name)
    return m.Let(args.span, (value, body), name)


def _repeat(args: Arguments) -> m.Block:
    body, first = _fed_body(args), args.dim("#:from", 0, least=0)
    return m.Repeat(args.span, body, args.dim("count"), "#:scan" in args, "#:remat" in args, first)


def _refuse_training(args: Arguments, body: m.Block) -> None:
    if body.traits & (m.Trait.RANDOM | m.Trait.STATEFUL):
        raise JixpError(
            f"the body of `{args.head}` can hold no dropout, batchnorm or #:balance; "
            "put that before or after it",
            args.span,
        )


def _recur(args: Arguments) -> m.Block:
    name, width, body = variable(args["name"]), args.dim("dim"), _fed_body(args)
    _must_read(args, body, name)
    _refuse_training(args, body)
    return m.Recur(args.span, body, name, width, "#:reverse" in args, args.variable("#:mask"))


def _experts(args: Arguments) -> m.Block:
    width, count, top = args.dim("dim"), args.dim("count"), args.dim("top")
    if top > count:
        raise args.error("top", f"a token cannot go to {top} of {count} experts")
    body = _fed_body(args)
    _refuse_training(args, body)
    if body.inputs:
        message = f"an expert sees its token alone, so it cannot read `{body.inputs[0]}`"
        raise JixpError(message, args.span)
    return m.Experts(args.span, body, width, count, top, "#:balance" in args)


_BLOCKS = Signature((), rest="block")

FORMS: Table = {
    "chain": (_BLOCKS, lambda args: _linked(args.span, args.blocks(args.rest))),
    "residual": (_BLOCKS, lambda args: m.Residual(args.span, _body(args, args.rest))),
    "repeat": (Signature(("count",), ("#:scan", "#:remat"), ("#:from",), "block"), _repeat),
    "sum": (_BLOCKS, partial(_branches, m.Sum)),
    "product": (_BLOCKS, partial(_branches, m.Product)),
    "concat": (_BLOCKS, partial(_branches, m.Concat)),
    "outputs": (Signature((), rest="(name block ...)"), _outputs),
    "let": (Signature(("(name block ...)",), rest="block"), _let),
    "recur": (Signature(("name", "dim"), ("#:reverse",), ("#:mask",), "block"), _recur),
    "experts": (Signature(("dim", "count", "top"), ("#:balance",), (), "block"), _experts),
}
