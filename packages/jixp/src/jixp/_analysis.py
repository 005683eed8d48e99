"""Syntax to a checked model: the top-level forms."""

from collections.abc import Sequence

from jixp import _model as m
from jixp._decoding import check_decodable
from jixp._errors import JixpError, suggest
from jixp._inference import Inference
from jixp._names import Namespace, python_name
from jixp._reader import Form, Node, Symbol, quoted, read
from jixp._syntax import Arguments, Blocks, Signature, dimension, limit_written
from jixp._tensors import check_tensor_names
from jixp._values import Closure

_DEFINE = Signature((), ("#:decode", "#:export"), rest="[item]")


def analyse(text: str, file: str) -> m.Model:
    analysis = _Analysis(file)
    for node in read(text, file):
        analysis.top_level(node)
    if not analysis.model.definitions:
        raise JixpError(f"{file} defines no model; add one, such as (define net (mlp 2 [8] 1))")
    analysis.check_names()
    return analysis.model


class _Analysis:
    def __init__(self, file: str) -> None:
        self.model = m.Model(file, {}, {})
        self._blocks, self._inference = Blocks(self.model), Inference(self.model)
        self._globals = self._blocks.evaluator.globals
        self._values, self._functions = Namespace(), Namespace()
        self._written = 0

    def top_level(self, node: Node) -> None:
        match node:
            case Form(head="let-dim"):
                self._let_dim(node.items[1:])
            case Form(head="define", items=[_, Form() as header, *_]):
                raise JixpError(
                    f"expected a name, got {quoted(header)}; a function is written "
                    "(define name (lambda (parameter ...) body))",
                    header.span,
                )
            case Form(head="define"):
                self._define(node)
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
            dim = dimension(
                value, self._blocks.evaluator.value(value, self._globals.new_child()), f"`{name}`"
            )
            self.model.dims[name] = self._globals[name] = dim

    def _define(self, form: Form) -> None:
        args = Arguments(form, _DEFINE, self._blocks, self._globals)
        if len(args.rest) != 2:
            hint = "; put several blocks in a (chain ...)" if len(args.rest) > 2 else ""
            raise JixpError(f"expected (define name block){hint}", form.span)
        target, body = args.rest
        decode, export = "#:decode" in args, "#:export" in args
        block = self._blocks.value(body, self._globals)
        if isinstance(block, Closure) and not (decode or export):
            self._globals[self._values.claim_dim(target)] = block
            return
        name = self._functions.claim_definition(target)
        if not isinstance(block, m.Block):
            raise self._blocks.not_a_block(body, block)
        self._written += block.written
        limit_written(self._written, body.span)
        flow, inputs = self._inference.definition(block)
        derived = ["init_{}_state"] * (m.Trait.STATEFUL in block.traits)
        if decode:
            check_decodable(flow, args["#:decode"].span)
            derived += ["decode_{}", "init_{}_cache"]
        if export:
            check_tensor_names(block)
            derived += ["export_{}", "import_{}"]
        for pattern in derived:
            self._functions.claim_derived(pattern.format(python_name(name)), target)
        self.model.definitions[name] = m.Definition(flow, inputs, decode, export)

    def check_names(self) -> None:
        """An argument would hide a function of the same name from the code that calls it."""
        for argument in sorted(self.model.arguments):
            if owner := self._functions.owner(argument):
                message = f"`{argument}` is also an argument of this file's functions"
                raise JixpError(f"{message}; rename `{owner[0]}`", owner[1])
