"""The public, immutable records that reports are made of."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from dextiny._graph import Graph, Node
from dextiny._matching import Classification
from dextiny._parameters import CanonicalParameter
from dextiny._signature import parameters
from jaxpr_core import Source

type Status = Literal["FULL", "PARTIAL", "UNAVAILABLE"]


@dataclass(frozen=True, slots=True, kw_only=True)
class TracedOperation:
    """One primitive in a trace. `%3` among `inputs` is the result of the operation at index 3."""

    index: int
    primitive: str
    path: tuple[str, ...]
    """The enclosing regions, outermost first: `("scan[body]", "cond[branch_0]")`."""
    inputs: tuple[str, ...]
    input_types: tuple[str, ...]
    outputs: tuple[str, ...]
    output_types: tuple[str, ...]
    parameters: tuple[tuple[str, CanonicalParameter], ...]
    """Pairs of a name and a value."""
    source: Source
    stage_index: int | None
    stage_name: str | None
    opaque_reason: str | None
    used: bool
    """False if no output or side effect depends on it; it is then not compared."""


def record(graph: Graph, node: Node) -> TracedOperation:
    node = graph.operations[node.number]
    stage = graph.stage(node)
    return TracedOperation(
        index=node.number,
        primitive=node.name,
        path=node.site.path,
        inputs=tuple(map(str, node.inputs)),
        input_types=tuple(str(value.type) for value in node.inputs),
        outputs=tuple(map(str, node.outputs)),
        output_types=tuple(str(value.type) for value in node.outputs),
        parameters=parameters(node.site.eqn),
        source=graph.source(node),
        stage_index=stage,
        stage_name=None if stage is None else graph.stages[stage].name,
        opaque_reason=node.opaque,
        used=node.live,
    )


def records(graph: Graph | None) -> tuple[TracedOperation, ...]:
    return tuple(record(graph, node) for node in graph.operations) if graph else ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Difference:
    """One way in which the original departs from the reference. Indices start at 0."""

    classification: Classification
    """One of these:

    - "operation": an operation is replaced, missing, added or moved.
    - "parameter": the same operation has other axes, dimension numbers or settings.
    - "constant": an embedded value differs.
    - "dependency": an operand or an output has another producer.
    - "output": an output has another shape or dtype.
    - "contract": the outputs' structure or an operation's types differ, or a side cannot be traced.
    """
    message: str
    details: Mapping[str, Any]
    stage_index: int | None
    stage_name: str | None
    traced_op_index: int | None
    """In the reference; for an operation that the original adds, the one that it comes before."""
    reference_operation: TracedOperation | None
    """Like `original_operation`, it is `None` for a side that lacks the operation."""
    original_operation: TracedOperation | None
    reference_source: Source
    """Your own line, not a library's, with its `file`, `line` and `function`."""
    original_source: Source
    """A side that lacks the operation gives the line of the one that it has at that point."""
    reference_context: tuple[TracedOperation, ...]
    """The operations around it."""
    original_context: tuple[TracedOperation, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class ShapeMatch:
    """Two arrays that were taken for one another without a look at their contents."""

    reference: str
    original: str
    type: str
    source: Source
    """Where the original first uses it."""


@dataclass(frozen=True, slots=True, kw_only=True)
class TraceCoverage:
    """How much of one trace could be seen into."""

    status: Status
    """"FULL", "PARTIAL", or "UNAVAILABLE" when there is no trace."""
    total_operations: int
    opaque_operations: tuple[TracedOperation, ...]

    @property
    def inspectable_operations(self) -> int:
        return self.total_operations - len(self.opaque_operations)

    @property
    def fraction(self) -> float:
        if not self.total_operations:
            return float(self.status == "FULL")
        return self.inspectable_operations / self.total_operations


def trace_coverage(graph: Graph | None) -> TraceCoverage:
    if graph is None:
        return TraceCoverage(status="UNAVAILABLE", total_operations=0, opaque_operations=())
    opaque = tuple(record(graph, node) for node in graph.operations if node.opaque)
    return TraceCoverage(
        status="PARTIAL" if opaque else "FULL",
        total_operations=len(graph.operations),
        opaque_operations=opaque,
    )


@dataclass(frozen=True, slots=True)
class Coverage:
    """The coverage of both sides; `status` is the worse of the two."""

    reference: TraceCoverage
    original: TraceCoverage

    @property
    def status(self) -> Status:
        order: Sequence[Status] = ("FULL", "PARTIAL", "UNAVAILABLE")
        return max(self.reference.status, self.original.status, key=order.index)
