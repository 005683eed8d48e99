"""The code of a layer of the user's own."""

import itertools

from jixp import _model as m
from jixp._emit.dialects import Dialect
from jixp._emit.layers import shape_text
from jixp._emit.layout import WIDTH, bracketed, literal
from jixp._errors import display_width

# How tightly an expression binds.
_SUM, _PRODUCT, _SIGNED, _ATOM = range(4)

type _Code = tuple[str, int]


def custom_body(block: m.Custom, dialect: Dialect) -> list[str]:
    formulas = _Formulas(block, dialect)
    if len(block.takes) > 1:
        formulas.lines.append(f"_check_shape(x, {shape_text(block.takes)})")
    if block.inputs:
        names = ["x", *block.inputs]
        formulas.lines += bracketed(f"{', '.join(names)} = _align(", names, ")")
    for name, term in block.steps:
        formulas.statement(f"{name} = ", term)
    result = block.result
    formulas.statement("return ", result if result.batched else m.Term("copy", (), True, (result,)))
    return formulas.lines


class _Formulas:
    """Writes each formula on one line, with a variable for any part that would not fit."""

    def __init__(self, block: m.Custom, dialect: Dialect) -> None:
        self.lines: list[str] = []
        self._dialect = dialect
        taken = {*block.inputs, *(name for name, _ in block.steps)}
        self._spare = (name for i in itertools.count(1) if (name := f"t{i}") not in taken)
        self._room = 0

    def statement(self, start: str, term: m.Term) -> None:
        self._room = WIDTH - 4 - max(display_width(start), len("t100 = "))
        text, _ = self._code(term)
        self.lines.append(start + text)

    def _code(self, term: m.Term) -> _Code:
        match term.op:
            case "local":
                return term.detail, _ATOM
            case "param":
                return f'params["{term.detail}"]', _ATOM
            case "number":
                return literal(term.detail), _SIGNED
        first, *rest = map(self._code, term.operands)
        if not rest:
            return self._fitted(term, [first])
        for operand in rest:
            first = self._fitted(term, [first, operand])
        return first

    def _fitted(self, term: m.Term, operands: list[_Code]) -> _Code:
        for i in sorted(range(len(operands)), key=lambda i: -len(operands[i][0])):
            text, _ = self._operation(term, operands)
            if display_width(self._dialect.spell(text)) > self._room:
                self.lines.append(f"{(name := next(self._spare))} = {operands[i][0]}")
                operands[i] = name, _ATOM
        return self._operation(term, operands)

    def _operation(self, term: m.Term, operands: list[_Code]) -> _Code:
        def bound(i: int, level: int) -> str:
            text, binding = operands[i]
            return text if binding >= level else f"({text})"

        op, listed = term.op, ", ".join(text for text, _ in operands)
        if op == "-" and len(operands) == 1:
            return f"-{bound(0, _ATOM)}", _SIGNED
        if op in ("+", "-", "*", "/", "@"):
            level = _SUM if op in "+-" else _PRODUCT
            return f"{bound(0, level)} {op} {bound(1, level + 1)}", level
        if op == "identity":
            return operands[0]
        if term.operands[0].op == "number" and len(operands) == 1 and op != "copy":
            listed = f"$array({listed})"
        match op:
            case "slice":
                text = f"{bound(0, _ATOM)}[..., {term.detail[0]}:{term.detail[1]}]"
            case "transpose":
                text = f"{bound(0, _ATOM)}.swapaxes(-1, -2)"
            case "sum" | "mean":
                text = f"{bound(0, _ATOM)}.{op}(axis=-1, keepdims=True)"
            case "min" | "max":
                text = f"$np.{op}imum({listed})"
            case "concat" | "concat-rows":
                text = f"_join({listed}, axis={-1 if op == 'concat' else -2})"
            case "copy":
                text = f"_for_each_example({listed}, x)"
            case _ if op in m.ACTIVATIONS:
                text = self._dialect.activate(op, listed)
            case _:
                text = f"$np.{op}({listed})"
        return text, _ATOM
