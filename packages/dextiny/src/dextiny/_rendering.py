"""Operations, graphs and differences as text."""

import itertools
import textwrap
from collections.abc import Iterable, Sequence

from dextiny._dimensions import Bindings
from dextiny._graph import Graph, Value
from dextiny._records import Difference, ShapeMatch, TracedOperation, record

_COLUMN = 58


def indent(text: str) -> str:
    return textwrap.indent(text, "  ")


def section(heading: str, lines: Iterable[str]) -> str:
    return "\n".join([f"{heading}:", *map(indent, list(lines) or ["(none)"])])


def render_bindings(bindings: Bindings) -> str:
    return ", ".join(f"{symbol}={value}" for symbol, value in bindings.items()) or "(none)"


def render_stage(index: int | None, name: str | None) -> str:
    return f"stage {index} ({name!r})"


def render_operations(
    side: str, operations: Sequence[TracedOperation], show_parameters: bool
) -> str:
    lines = []
    for op in operations:
        types = f"({', '.join(op.input_types)}) -> {', '.join(op.output_types) or '()'}"
        lines.append(f"{_call(op)}: {types}")
        if op.path:
            lines.append(f"    in {'/'.join(op.path)}")
        if show_parameters and op.parameters:
            lines.append("    " + ", ".join(f"{k}={v.render()}" for k, v in op.parameters))
        if op.opaque_reason:
            lines.append(f"    opaque: {op.opaque_reason}")
    return section(f"{side} traced operations", lines)


def render_graph(side: str, graph: Graph) -> str:
    """The operations by stage, with regions indented under their operation."""
    lines, stage = [], None
    for node in graph.nodes:
        if (index := graph.stage(node)) not in (None, stage):
            stage = index
            lines.append(f"{render_stage(index, graph.stages[index or 0].name)}:")
        depth, parent = bool(graph.stages) + 0, node.parent
        while parent:
            depth, parent = depth + 1, parent.parent
        text = (
            f"{node.name} is {_values(node.inputs)}" if node.is_end else _call(record(graph, node))
        )
        lines.append("  " * depth + text)
    return section(f"{side} computation graph", [*lines, f"return {_values(graph.outputs)}"])


def render_shape_matches(matches: Sequence[ShapeMatch]) -> str:
    lines = (f"{m.reference} ~ {m.original}: {m.type}, first used at {m.source}" for m in matches)
    return section("Matched by shape alone", lines)


def headline(difference: Difference) -> str:
    place = []
    if difference.stage_index is not None:
        place.append(render_stage(difference.stage_index, difference.stage_name))
    if difference.traced_op_index is not None:
        place.append(f"traced op {difference.traced_op_index}")
    where = f" at {', '.join(place)}" if place else ""
    return f"{difference.classification}{where}: {difference.message}"


def render_difference(difference: Difference, index: int, count: int) -> str:
    d = difference
    lines = [f"Reference: {d.reference_source}", f"Original:  {d.original_source}"]
    left = _column("Reference", d.reference_context, d.reference_operation)
    right = _column("Original", d.original_context, d.original_operation)
    if d.reference_context or d.original_context:
        width = max(map(len, left))
        rows = itertools.zip_longest(left, right, fillvalue="")
        lines += ["", *(f"{ours:<{width}} | {theirs}".rstrip() for ours, theirs in rows)]
    return f"Difference {index + 1} of {count}: {headline(d)}\n" + indent("\n".join(lines))


def _column(
    side: str, context: Sequence[TracedOperation], chosen: TracedOperation | None
) -> list[str]:
    lines = [f"  {side}"]
    for op in context:
        text = f"{'>' if op == chosen else ' '} {_call(op)}: {', '.join(op.output_types)}"
        lines += textwrap.wrap(text, _COLUMN, subsequent_indent=" " * 6)
    return lines


def _call(op: TracedOperation) -> str:
    results = ", ".join(op.outputs) or f"%{op.index}"
    return f"{results} = {op.primitive}({', '.join(op.inputs)}){'' if op.used else ' [unused]'}"


def _values(values: Sequence[Value]) -> str:
    return ", ".join(map(str, values)) or "nothing"
