"""`layer`: the user's parameters and formulas, with the shape of each checked."""

from collections.abc import Sequence

from jixp import _model as m
from jixp._errors import JixpError, Span, suggest
from jixp._names import key_name, variable
from jixp._reader import Form, Node, Symbol, quoted, spelling
from jixp._syntax.arguments import Arguments, Signature
from jixp._values import is_real

type Extents = tuple[m.Extent, ...]

_ELEMENTWISE = (*m.ACTIVATIONS, "exp", "log", "sqrt", "square", "abs", "sin", "cos")
_ARITY = {
    **dict.fromkeys(("+", "*", "/", "@", "min", "max", "concat", "concat-rows"), (2, None)),
    **dict.fromkeys((*_ELEMENTWISE, "sum", "mean", "transpose"), (1, 1)),
    "-": (1, None),
    "slice": (3, 3),
}
_PARAM = Signature(("name", "[size ...]"), (), ("#:std", "#:fill"))


def custom_layer(args: Arguments) -> m.Block:
    takes, gives = args.sizes([args["in"]]), args.sizes([args["out"]])
    formulas = _Formulas(args, takes)
    *statements, last = args.rest
    for node in statements:
        formulas.statement(node)
    result = formulas.term(last)
    shape = formulas.batched(result, last.span)
    if len(shape) != len(gives) or any(
        size not in (None, extent) for size, extent in zip(gives, shape, strict=True)
    ):
        raise JixpError(
            f"shape mismatch: the formula gives {_text(shape)}, but the layer declares "
            f"{_text(gives)}",
            last.span,
            ("it is declared here", args["out"].span),
        )
    for name, span in formulas.unused.items():
        raise JixpError(f"`{name}` is never used", span)
    found = tuple(formulas.parameters), tuple(formulas.reads), tuple(formulas.steps)
    key_name(args["name"])
    return m.Custom(args.span, spelling(args["name"]), takes, gives, *found, result, shape)


def _text(shape: Extents) -> str:
    return f"[{' '.join(str(extent or '_') for extent in shape)}]"


class _Formulas:
    def __init__(self, args: Arguments, takes: m.Sizes) -> None:
        self._args = args
        roles = zip(takes, m.ROLES[len(takes) - 1], strict=False)
        self._axes: Extents = tuple(size or m.Open(role) for size, role in roles)
        self._terms = {"x": m.Term("local", (*self._axes, takes[-1]), True, detail="x")}
        self._taken = {"x"}
        self.parameters: list[m.Parameter] = []
        self.reads: list[tuple[str, int]] = []
        self.steps: list[tuple[str, m.Term]] = []
        self.unused: dict[str, Span] = {}

    def statement(self, node: Node) -> None:
        match node:
            case Form(head="param"):
                self._parameter(Arguments(node, _PARAM, self._args.builder, self._args.scope))
            case Form(head="input"):
                signature = Signature(("name", "dim"))
                args = Arguments(node, signature, self._args.builder, self._args.scope)
                name, width = variable(args["name"]), args.dim("dim")
                self.reads.append((name, width))
                self._bind(args["name"], m.Term("local", (*self._axes, width), True, detail=name))
            case Form(head="define", items=[_, target, formula]):
                name, term = variable(target), self.term(formula)
                self.steps.append((name, term))
                self._bind(target, m.Term("local", term.shape, term.batched, detail=name))
            case _:
                raise JixpError(
                    "expected (param name [size ...]), (input name dim) or (define name formula), "
                    f"got {quoted(node)}; the layer's result comes last",
                    node.span,
                )

    def _parameter(self, args: Arguments) -> None:
        name, shape = key_name(args["name"]), tuple(args.dims("[size ...]", "a size"))
        if "#:std" in args and "#:fill" in args:
            raise args.error("#:fill", "give `#:std` or `#:fill`, not both")
        drawn = len(shape) > 1 and "#:fill" not in args
        std = args.real("#:std", shape[-2] ** -0.5 if drawn else 0.0)
        self.parameters.append(m.Parameter(name, shape, std, args.real("#:fill", 0.0, -1e38)))
        self._bind(args["name"], m.Term("param", shape, False, detail=name))

    def _bind(self, node: Node, term: m.Term) -> None:
        if term.detail in self._taken:
            raise JixpError(f"{quoted(node)} is already defined in this layer", node.span)
        self._taken.add(term.detail)
        self._terms[spelling(node)] = term
        self.unused[spelling(node)] = node.span

    def batched(self, term: m.Term, span: Span) -> Extents:
        """The shape of `term` once it is copied for each example."""
        shape = term.shape or (1,)
        missing = len(self._axes) + 1 - len(shape)
        if missing < 0:
            raise JixpError(
                f"shape mismatch: {_text(term.shape)} has more axes than the layer's input", span
            )
        return (*self._axes[:missing], *shape)

    def term(self, node: Node) -> m.Term:
        self._args.builder.evaluator.spend(1, node)
        if isinstance(node, Symbol) and node.name in self._terms:
            self.unused.pop(node.name, None)
            return self._terms[node.name]
        if isinstance(node, Form) and node.head == "if" and len(node.items) == 4:
            return self.term(node.items[2 if self._args.value(node.items[1]) else 3])
        if not isinstance(node, Form) or node.head not in _ARITY:
            return self._number(node)
        op, nodes = str(node.head), node.items[1:]
        least, most = _ARITY[op]
        if not least <= len(nodes) <= (most or len(nodes)):
            count = least if most else f"{least} or more"
            raise JixpError(f"`{op}` takes {count} argument(s), got {len(nodes)}", node.span)
        if op == "slice":
            return self._slice(node)
        operands = tuple(map(self.term, nodes))
        if op in "+-*/" and all(operand.op == "number" for operand in operands):
            return self._number(node)
        shape = self._shape(op, operands, node.span)
        return m.Term(op, shape, any(operand.batched for operand in operands), operands)

    def _number(self, node: Node) -> m.Term:
        head = node.head if isinstance(node, Form) else None
        if head and head != "if" and head not in self._args.scope:
            hint = suggest(head, _ARITY, f"a formula can use {' '.join(_ARITY)}")
            raise JixpError(f"unknown operation `{head}`{hint}", node.span)
        value = self._args.value(node)
        if not is_real(value) or abs(value) > 1e38:
            raise JixpError(f"expected an array or a number, got {quoted(node)}", node.span)
        whole = isinstance(value, int) and abs(value) < 2**31
        return m.Term("number", (), False, detail=value if whole else float(value))

    def _slice(self, form: Form) -> m.Term:
        signature = Signature(("array", "start", "stop"))
        args = Arguments(form, signature, self._args.builder, self._args.scope)
        term, start, stop = self.term(args["array"]), args.dim("start", least=0), args.dim("stop")
        width = term.shape[-1] if term.shape else None
        if not isinstance(width, int) or not start < stop <= width:
            message = f"shape mismatch: {_text(term.shape)} has no features {start} to {stop}"
            raise JixpError(message, form.span)
        shape = (*term.shape[:-1], stop - start)
        return m.Term("slice", shape, term.batched, (term,), (start, stop))

    def _shape(self, op: str, terms: Sequence[m.Term], span: Span) -> Extents:
        shapes = [term.shape for term in terms]
        given = " and ".join(map(_text, shapes))
        mismatch = JixpError(f"shape mismatch: `{op}` cannot take {given}", span)
        needed = {"transpose": 2, "concat-rows": 2, "@": 1, "concat": 1, "softmax": 1}
        if min(map(len, shapes)) < needed.get(op, op in ("sum", "mean")):
            raise mismatch
        shape: Extents | None
        match op:
            case "sum" | "mean":
                return (*shapes[0][:-1], 1)
            case "transpose":
                return (*shapes[0][:-2], shapes[0][-1], shapes[0][-2])
            case "@":
                shape = _matmul(shapes)
            case "concat" | "concat-rows":
                shape = _joined(shapes, -1 if op == "concat" else -2)
            case _:
                shape = _broadcast(shapes)
        # An axis more than the input has would line up with the batch.
        if shape is None or (any(t.batched for t in terms) and len(shape) != len(self._axes) + 1):
            raise mismatch
        return shape


def _broadcast(shapes: Sequence[Extents]) -> Extents | None:
    result = []
    for i in range(-max(map(len, shapes)), 0):
        extents = {shape[i] for shape in shapes if len(shape) >= -i} - {1}
        if len(extents) > 1:
            return None
        result.append(extents.pop() if extents else 1)
    return tuple(result)


def _matmul(shapes: Sequence[Extents]) -> Extents | None:
    left = shapes[0]
    for right in shapes[1:]:
        if len(right) < 2 or left[-1] != right[-2] or len(left) < len(right) - 1:
            return None
        if (stacks := _broadcast([left[:-2], right[:-2]])) is None:
            return None
        left = (*stacks, *left[-2:-1], right[-1])
    return left


def _joined(shapes: Sequence[Extents], axis: int) -> Extents | None:
    others = _broadcast([(*shape[:axis], 1, *shape[axis:][1:]) for shape in shapes])
    if others is None:
        return None
    fixed = sum(size for shape in shapes if isinstance(size := shape[axis], int))
    total: m.Extent = None
    match [shape[axis] for shape in shapes if not isinstance(shape[axis], int)]:
        case []:
            total = fixed
        case [m.Open(role, extra)]:
            total = m.Open(role, extra + fixed)
    return (*others[:axis], total, *others[axis:][1:])
