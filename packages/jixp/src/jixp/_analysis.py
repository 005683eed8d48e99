"""Syntax to a checked model: top-level forms, composition, and the shapes that must agree."""

from collections.abc import Sequence

from jixp import _model as m
from jixp._arguments import Arguments, Signature, dimension
from jixp._errors import JixpError, Span, suggest
from jixp._evaluator import Evaluator
from jixp._layers import LAYERS
from jixp._names import Namespace
from jixp._reader import Form, Node, Symbol, quoted, read

MAX_BLOCK_DEPTH = 32
MAX_PARAMS = 2**53 - 1  # Every reader of JSON holds such a count exactly.

SIGNATURES = {name: signature for name, (signature, _) in LAYERS.items()} | {
    "tied-head": Signature(()),
    "chain": Signature((), body=True),
    "residual": Signature((), body=True),
    "repeat": Signature(("count",), ("#:scan", "#:remat"), body=True),
}


def analyse(text: str, file: str) -> m.Model:
    analysis = _Analysis(file)
    for node in read(text, file):
        analysis.top_level(node)
    if not analysis.model.definitions:
        raise JixpError(f"{file} defines no model; add one, such as (define net (mlp 2 [8] 1))")
    return analysis.model


class _Analysis:
    def __init__(self, file: str) -> None:
        self.model = m.Model(file, {}, {})
        self._evaluator = Evaluator()
        self._values, self._functions = Namespace(), Namespace()

    def top_level(self, node: Node) -> None:
        match node:
            case Form(head="let-dim"):
                self._let_dim(node.items[1:])
            case Form(head="define", items=[_, name, Form(head="lambda") as function]):
                scope = self._evaluator.globals
                scope[self._values.claim_dim(name)] = self._evaluator.value(function, scope)
            case Form(head="define", items=[_, Form() as header, *_]):
                raise JixpError(
                    f"expected a name, got {quoted(header)}; a function is written "
                    "(define name (lambda (parameter ...) body))",
                    header.span,
                )
            case Form(head="define", items=[_, name, body]):
                self.model.definitions[self._functions.claim_definition(name)] = self._block(body)
            case Form(head="define"):
                hint = "; put several blocks in a (chain ...)" if len(node.items) > 3 else ""
                raise JixpError(f"expected (define name block){hint}", node.span)
            case _:
                head = node.items[0] if isinstance(node, Form) and node.items else node
                hint = suggest(head.name, ["define", "let-dim"]) if isinstance(head, Symbol) else ""
                raise JixpError(
                    f"expected (define ...) or (let-dim ...), got {quoted(head)}{hint}", head.span
                )

    def _let_dim(self, bindings: Sequence[Node]) -> None:
        items = iter(bindings)
        for item in items:
            match item:
                case Form(items=[key, value]):
                    pass
                case Symbol() if following := next(items, None):
                    key, value = item, following
                case _:
                    raise JixpError(f"expected (name dim), got {quoted(item)}", item.span)
            name = self._values.claim_dim(key)
            dim = dimension(value, self._evaluator, f"`{name}`")
            self.model.dims[name] = self._evaluator.globals[name] = dim

    def _block(self, node: Node, before: Sequence[m.Block] = ()) -> m.Block:
        """`before` holds the blocks that precede this one in its chain."""
        if isinstance(node, Symbol):
            block = self._reference(node)
        elif isinstance(node, Form) and node.head:
            block = self._form(node, node.head, before)
        else:
            raise JixpError(
                f"expected a block, such as (mlp 2 [8] 1), got {quoted(node)}; "
                "whole numbers are named with let-dim, and others are written in place",
                node.span,
            )
        if block.depth > MAX_BLOCK_DEPTH:
            raise JixpError(f"blocks nest more than {MAX_BLOCK_DEPTH} deep", node.span)
        if block.params > MAX_PARAMS:
            raise JixpError(f"this block has more than {MAX_PARAMS:,} parameters", node.span)
        return block

    def _reference(self, node: Symbol) -> m.Block:
        name, definitions = node.name, self.model.definitions
        if body := definitions.get(name):
            return m.Reference(node.span, body.width_in, body.width_out, body, name)
        if name in SIGNATURES:
            raise JixpError(
                f"`{name}` needs parentheses: {SIGNATURES[name].usage(name)}", node.span
            )
        if name in self.model.dims:
            raise JixpError(f"`{name}` is a dimension, but a block belongs here", node.span)
        hint = suggest(name, definitions, "a name must be defined before it is used")
        raise JixpError(f"unknown block {quoted(node)}{hint}", node.span)

    def _form(self, form: Form, head: str, before: Sequence[m.Block]) -> m.Block:
        if head not in SIGNATURES:
            at = form.items[0]
            if head in self.model.definitions:
                raise JixpError(f"write `{head}` without parentheses or arguments", at.span)
            hint = suggest(head, SIGNATURES, f"the blocks are {', '.join(SIGNATURES)}")
            raise JixpError(f"unknown block {quoted(at)}{hint}", at.span)
        args = Arguments(form, SIGNATURES[head], self._evaluator)
        if head in LAYERS:
            return LAYERS[head][1](args)
        if head == "tied-head":
            return _tied_head(form.span, before)
        chain = self._chain(args)
        if head == "chain":
            return chain
        body = chain if len(chain.blocks) > 1 else chain.blocks[0]
        width = _preserved_width(head, form.span, chain)
        if head == "residual":
            return m.Residual(form.span, width, width, body)
        count = args.dim("count")
        return m.Repeat(form.span, width, width, body, count, "#:scan" in args, "#:remat" in args)

    def _chain(self, args: Arguments) -> m.Chain:
        blocks: list[m.Block] = []
        for node in args.body:
            block = self._block(node, blocks)
            if blocks:
                _connect(blocks[-1], block)
            blocks.append(block)
        return m.Chain(args.span, blocks[0].width_in, blocks[-1].width_out, tuple(blocks))


def _called(block: m.Block) -> str:
    return f"`{block.name if isinstance(block, m.Reference) else block.kind}`"


def _gives(block: m.Block) -> tuple[str, Span]:
    return f"{_called(block)} gives width {block.width_out}", block.span


def _connect(first: m.Block, second: m.Block) -> None:
    if second.width_in is None:
        raise JixpError(
            f"{_called(second)} takes token ids, so it is only valid at the start of a model",
            second.span,
            _gives(first),
        )
    if second.width_in != first.width_out:
        raise JixpError(
            f"shape mismatch: {_called(second)} takes width {second.width_in}, "
            f"but the {_called(first)} before it gives {first.width_out}",
            second.span,
            _gives(first),
        )


def _preserved_width(head: str, span: Span, body: m.Chain) -> int:
    first, last = body.blocks[0], body.blocks[-1]
    if body.width_in is None:
        raise JixpError(
            f"{_called(first)} takes token ids, so it is only valid at the start of a model, "
            f"outside any `{head}`",
            first.span,
        )
    if body.width_in != body.width_out:
        raise JixpError(
            f"shape mismatch: the body of a `{head}` must preserve its width, "
            f"but takes {body.width_in} and gives {body.width_out}",
            span,
            (f"{_called(first)} takes width {body.width_in}", first.span),
            _gives(last),
        )
    return body.width_out


def _tied_head(span: Span, before: Sequence[m.Block]) -> m.Block:
    if not before or before[0].width_in is not None:
        raise JixpError("`tied-head` must stand in a chain that starts with an embedding", span)
    block, path = before[0], [0]
    while not isinstance(block, m.Embedding):
        if isinstance(block, m.Chain):
            path.append(0)
        block = block.children[0]
    return m.TiedHead(span, block.width_out, block.vocab, tuple(path))
