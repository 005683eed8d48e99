"""Blocks as values of the Lisp: what a name, a form or a call means where a block belongs."""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from jixp import _model as m
from jixp._errors import JixpError, Span, abridge, suggest
from jixp._evaluator import SPECIAL_FORMS, Evaluator
from jixp._reader import Form, Node, Symbol, Vector, quoted, spelling
from jixp._syntax.arguments import Arguments, Signature, is_option
from jixp._syntax.custom import custom_layer
from jixp._syntax.forms import FORMS
from jixp._syntax.layers import LAYERS, Table
from jixp._values import Closure, Scope, show

MAX_DEPTH = 32
MAX_WRITTEN = 2**19  # As many as the largest source could hold.
MAX_PARAMS = 2**53 - 1  # Every reader of JSON holds such a count exactly.

BLOCKS: Table = {
    **LAYERS,
    **FORMS,
    "layer": (Signature(("name", "in", "out"), rest="formula"), custom_layer),
}
# A function of the user's hides any other form. It cannot hide these where a block belongs,
# because stored files may use their names for functions of dimensions.
_FIXED = {"mlp", "swiglu", "attention", "layernorm", "rmsnorm", "embedding", "pos-embedding"}
_FIXED |= {"tied-head", "chain", "residual", "repeat"}


class Blocks:
    def __init__(self, model: m.Model) -> None:
        self.evaluator = Evaluator(self)
        self._model = model
        self._depth = 0

    def block(self, node: Node, scope: Scope) -> m.Block:
        value = self.value(node, scope)
        if not isinstance(value, m.Block):
            raise self.not_a_block(node, value)
        return value

    def value(self, node: Node, scope: Scope) -> Any:
        """What `node` gives where a block belongs, which may yet be something else."""
        if isinstance(node, Symbol):
            return self._named(node, scope)
        if not isinstance(node, Form):
            return None
        head = node.head
        if head in _FIXED or self.claims(node, scope):
            return self.build(node, scope)
        if head and head not in scope and head not in SPECIAL_FORMS:
            at, known = node.items[0], [*BLOCKS, *m.ACTIVATIONS]
            if head in self._model.definitions or head in m.ACTIVATIONS:
                raise JixpError(f"write `{head}` without parentheses or arguments", at.span)
            known += (name for name, value in scope.items() if isinstance(value, Closure))
            hint = suggest(head, known, f"the blocks are {', '.join(BLOCKS)}")
            raise JixpError(f"unknown block {quoted(at)}{hint}", at.span)
        try:
            return self.evaluator.value(node, scope.new_child())
        except JixpError as error:
            raise error.within("in this call", node.span) from None

    def not_a_block(self, node: Node, value: Any) -> JixpError:
        if isinstance(value, Closure):
            hint = f"call it with its {len(value.parameters)} argument(s)"
            return JixpError(f"{quoted(node)} is a function, not a block; {hint}", node.span)
        if isinstance(node, Symbol):
            what = "a dimension" if node.name in self._model.dims else abridge(show(value))
            return JixpError(f"{quoted(node)} is {what}, but a block belongs here", node.span)
        return JixpError(
            f"expected a block, such as (mlp 2 [8] 1), got {quoted(node)}; "
            "whole numbers are named with let-dim, and others are written in place",
            node.span,
        )

    def _named(self, node: Symbol, scope: Scope) -> Any:
        name = node.name
        local = any(name in names for names in scope.maps[:-1])
        if not local and (block := self.lookup(node)):
            return block
        if name in scope:
            return scope[name]
        if name in BLOCKS:
            raise JixpError(f"`{name}` needs parentheses: {BLOCKS[name][0].usage(name)}", node.span)
        known = [*self._model.definitions, *m.ACTIVATIONS]
        hint = suggest(name, known, "a name must be defined before it is used")
        raise JixpError(f"unknown block {quoted(node)}{hint}", node.span)

    def names(self) -> Iterable[str]:
        return [*self._model.definitions, *BLOCKS, *m.ACTIVATIONS]

    def lookup(self, node: Symbol) -> m.Block | None:
        if definition := self._model.definitions.get(node.name):
            return _bounded(m.Reference(node.span, definition.block, node.name))
        return m.Activation(node.span, node.name) if node.name in m.ACTIVATIONS else None

    def claims(self, form: Form, scope: Scope) -> bool:
        head = form.head
        if head in BLOCKS and not isinstance(scope.get(head), Closure | partial):
            return True
        return head not in SPECIAL_FORMS and any(map(_is_name_option, form.items))

    def build(self, form: Form, scope: Scope) -> m.Block:
        self.evaluator.spend(1, form)
        if self._depth > 2 * MAX_DEPTH:  # Well before Python's own limit.
            raise JixpError(f"blocks nest more than {MAX_DEPTH} deep", form.span)
        self._depth += 1
        try:
            if any(map(_is_name_option, form.items)):
                return self._with_name(form, scope)
            signature, make = BLOCKS[str(form.head)]
            return _bounded(make(Arguments(form, signature, self, scope)))
        finally:
            self._depth -= 1

    def returned(self, value: Any, call: Form) -> Any:
        if isinstance(value, m.Block) and call.head:
            return replace(value, call=m.Call(call.head, call.span))
        return value

    def _with_name(self, form: Form, scope: Scope) -> m.Block:
        """`#:name` goes on any form or call, and as `(block #:name a)` on a block's name."""
        at, *more = (i for i, item in enumerate(form.items) if _is_name_option(item))
        if more:
            raise JixpError("`#:name` is given twice", form.items[more[0]].span)
        if at + 1 == len(form.items) or is_option(name := form.items[at + 1]):
            raise JixpError("`#:name` needs a value", form.items[at].span)
        rest = Form(form.items[:at] + form.items[at + 2 :], form.span)
        called = rest.head in BLOCKS or isinstance(scope.get(rest.head or ""), Closure)
        block = self.block(rest.items[0] if len(rest.items) == 1 and not called else rest, scope)
        if not isinstance(name, Vector):
            return replace(block, prefix=f"{_tensor_name(name)}.{block.prefix}")
        if len(name.items) != len(block.parts) or not block.parts:
            has = f"the parts [{abridge(' '.join(block.parts))}]" if block.parts else "no parts"
            message = f"`{block.label}` has {has}; give a name for each, or one without brackets"
            raise JixpError(message, name.span)
        return replace(block, renamed=tuple(map(_tensor_name, name.items)))


def _is_name_option(node: Node) -> bool:
    return isinstance(node, Symbol) and node.name == "#:name"


def _tensor_name(node: Node) -> str:
    if not re.fullmatch(r"[\w-]+([./][\w-]+)*", name := spelling(node)):
        message = f"expected a name such as layers.0.norm, got {quoted(node)}"
        raise JixpError(message, node.span)
    return name


def _bounded(block: m.Block) -> m.Block:
    if block.depth > MAX_DEPTH:
        raise JixpError(f"blocks nest more than {MAX_DEPTH} deep", block.span)
    if block.params > MAX_PARAMS:
        raise JixpError(f"this block has more than {MAX_PARAMS:,} parameters", block.span)
    limit_written(block.written, block.span)
    return block


def limit_written(count: int, span: Span) -> None:
    if count > MAX_WRITTEN:
        message = f"this comes to more than {MAX_WRITTEN:,} blocks; use repeat, or define its parts"
        raise JixpError(message, span)
