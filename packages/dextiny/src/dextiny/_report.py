"""The verdict on two traces, and everything that explains it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from types import MappingProxyType
from typing import Literal

from dextiny import _rendering as text
from dextiny._diagnosis import Cause, Diagnosis, output_causes
from dextiny._dimensions import Bindings
from dextiny._errors import DextinyError
from dextiny._graph import Graph
from dextiny._matching import Finding, Level, Matcher
from dextiny._records import (
    Coverage,
    Difference,
    ShapeMatch,
    TracedOperation,
    record,
    records,
    trace_coverage,
)
from dextiny._rules import Rules, has_rule
from dextiny._tracing import Subject, TraceError, with_rules

type Outcome = Graph | TraceError
type Side = Literal["ref", "orig", "both"]

_SIDES = ("Reference", "Original")
_SUMMARISED = 10


def attempt(subject: Subject) -> Outcome:
    try:
        return subject.trace()
    except TraceError as error:
        return error


class Verdict:
    """What all reports share: `assert report` means `assert report.valid`."""

    @property
    def valid(self) -> bool:
        """Whether the check passed. The report itself is true exactly when this is."""
        raise NotImplementedError

    def render(self) -> str:
        """The text that the report prints as."""
        raise NotImplementedError

    def __bool__(self) -> bool:
        return self.valid

    def __str__(self) -> str:
        return self.render()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} valid={self.valid}>"

    def _heading(self, title: str) -> str:
        return f"{title}: {'MATCH' if self.valid else 'MISMATCH'}"


class VerificationReport(Verdict):
    """The comparison of one reference trace with one original. Neither is traced again."""

    def __init__(
        self,
        reference: Outcome,
        original: Outcome,
        level: Level,
        bindings: Bindings,
        *,
        rules: bool = True,
        notes: Sequence[str] = (),
    ) -> None:
        self.level, self.bindings = level, MappingProxyType(dict(bindings))
        self._outcomes, self._notes, self._wants_rules = (reference, original), notes, rules
        self._graphs = tuple(o if isinstance(o, Graph) else None for o in self._outcomes)
        self._output_causes: list[Cause] = []
        self._matcher: Matcher | None = None
        self._parting = None
        if isinstance(reference, Graph) and isinstance(original, Graph):
            self._output_causes = output_causes(reference, original)
            if level != "contract":
                self._new_matcher = partial(Matcher, reference, original, level)
                self._matcher = self._new_matcher()
                self._parting = self._matcher.walk()

    @property
    def valid(self) -> bool:
        """Whether no visible mismatch was found at this report's level."""
        return all(self._graphs) and not self._output_causes and self._parting is None

    @property
    def fully_verified(self) -> bool:
        """Whether it is valid, and nothing that the verdict leaves open is in doubt.

        No operation is opaque, the custom derivative rules match, and at the strict level so does
        each weight that the contract was given values for.
        """
        return (
            self.valid
            and self.coverage.status == "FULL"
            and (self.rules is None or self.rules.fully_verified)
            and not (self._matcher and self._matcher.strict and not self._matcher.weights_agree())
        )

    @cached_property
    def rules(self) -> "VerificationReport | None":
        """The report that includes the custom derivative rules.

        It is `None` for a mismatch, or if neither side has such a rule.
        """
        return self._with_rules("all")

    def _verdict(self, rules: Rules) -> "VerificationReport":
        """This report, or the one that includes `rules` if that is a mismatch."""
        report = self.rules if rules == "all" else self._with_rules(rules)
        return self if report is None or report.valid else report

    def _with_rules(self, rules: Rules) -> "VerificationReport | None":
        if rules == "none" or not (self._wants_rules and self._matcher and self.valid):
            return None
        graphs = self._matcher.reference, self._matcher.original
        if not any(has_rule(graph.jaxpr, rules) for graph in graphs):
            return None
        ours, theirs = (with_rules(graph, rules) for graph in graphs)
        if not any(node.is_rule for node in (*ours.live, *theirs.live)):
            return None
        notes = [*self._notes, "The outputs match. Custom derivative rules are operations here."]
        return VerificationReport(ours, theirs, self.level, self.bindings, rules=False, notes=notes)

    @cached_property
    def coverage(self) -> Coverage:
        """A `TraceCoverage` as `reference` and as `original`, and the worse `status` of the two."""
        return Coverage(*map(trace_coverage, self._graphs))

    @property
    def opaque_operations(self) -> tuple[TracedOperation, ...]:
        """The reference's, then the original's."""
        return self.coverage.reference.opaque_operations + self.coverage.original.opaque_operations

    @cached_property
    def ref_operations(self) -> tuple[TracedOperation, ...]:
        """The reference's trace."""
        return records(self._graphs[0])

    @cached_property
    def orig_operations(self) -> tuple[TracedOperation, ...]:
        """The original's trace."""
        return records(self._graphs[1])

    @cached_property
    def matched_by_shape(self) -> tuple[ShapeMatch, ...]:
        """The arrays whose contents were not read.

        Each has the `reference` and the `original` that were paired, their `type`, and a `source`.
        """
        _, matcher = self._explanation
        if matcher is None:
            return ()
        graph = matcher.original
        return tuple(
            ShapeMatch(
                reference=str(ours),
                original=str(theirs),
                type=str(ours.type),
                source=graph.source(user) if user else graph.origin,
            )
            for ours, theirs, user in matcher.by_shape
        )

    @cached_property
    def _explanation(self) -> tuple[list[Cause], Matcher | None]:
        """What differs inside the graphs, and the matcher that went through all of them."""
        if self._parting is None:
            return [], self._matcher
        matcher = self._new_matcher()
        causes = Diagnosis(matcher).causes
        if not causes and not self._output_causes:  # A mismatch must never go unexplained.
            causes = [Cause(Finding("operation", "the traces part here"), self._parting)]
        return causes, matcher

    def diff(self, context: int = 2) -> tuple[Difference, ...]:
        """Every difference in program order, with `context` operations on either side of each."""
        if not isinstance(context, int) or context < 0:
            raise DextinyError(f"context must be an integer, 0 or more; got {context!r}.")
        causes = [*self._explanation[0], *self._output_causes]
        for side, outcome in zip(_SIDES, self._outcomes, strict=True):
            if isinstance(outcome, TraceError):
                message = f"the {side.lower()} cannot be traced: {outcome}"
                details = {"error": outcome.__cause__ or outcome}
                causes.append(Cause(Finding("contract", message, details), (None, None)))
        return tuple(self._difference(cause, context) for cause in causes)

    def _difference(self, cause: Cause, context: int) -> Difference:
        operations, anchors, sources, contexts = [], [], [], []
        for outcome, node, near in zip(self._outcomes, cause.nodes, cause.near, strict=True):
            anchor, window = None, []
            if isinstance(outcome, Graph) and (at := node or near):
                start = max(at.number - context, 0)
                nodes = outcome.operations[start : at.number + context + 1]
                window = [record(outcome, neighbour) for neighbour in nodes]
                anchor = window[at.number - start]
            fallback = outcome.origin if isinstance(outcome, Graph) else outcome.source
            operations.append(anchor if node else None)
            anchors.append(anchor)
            sources.append(anchor.source if anchor else fallback)
            contexts.append(tuple(window))
        at_reference = anchors[0]
        return Difference(
            classification=cause.finding.classification,
            message=cause.finding.message,
            details=MappingProxyType(dict(cause.finding.details)),
            stage_index=at_reference.stage_index if at_reference else None,
            stage_name=at_reference.stage_name if at_reference else None,
            traced_op_index=at_reference.index if at_reference else None,
            reference_operation=operations[0],
            original_operation=operations[1],
            reference_source=sources[0],
            original_source=sources[1],
            reference_context=contexts[0],
            original_context=contexts[1],
        )

    def render_diff(self, index: int | None = None, *, context: int = 2) -> str:
        """Every difference side by side, or only `diff()[index]`."""
        differences = self.diff(context)
        chosen: Sequence[int] = range(count := len(differences))
        if index is not None:
            if not -count <= index < count:
                raise IndexError(f"there is no difference {index}; the report has {count}.")
            chosen = [chosen[index]]
        rendered = (text.render_difference(differences[i], i, count) for i in chosen)
        return "\n\n".join(rendered) or "No differences."

    def render_operations(self, side: Side = "both", *, show_parameters: bool = True) -> str:
        """The traced operations of the reference ("ref"), the original ("orig") or both."""
        if side not in ("ref", "orig", "both"):
            raise DextinyError(f"side must be 'ref', 'orig' or 'both'; got {side!r}.")
        parts = []
        if side != "orig":
            parts.append(text.render_operations("Reference", self.ref_operations, show_parameters))
        if side != "ref":
            parts.append(text.render_operations("Original", self.orig_operations, show_parameters))
        return "\n\n".join(parts)

    def render(self, *, show_graph: bool = False) -> str:
        """The summary; with `show_graph`, also the computation graph of each side."""
        head = [self._heading("Verification"), f"Level: {self.level}"]
        if self.bindings:
            head.append(f"Bindings: {text.render_bindings(self.bindings)}")
        parts = ["\n".join(head), text.section("Checks", self._checks()), self._render_coverage()]
        if self._matcher:
            parts.append(text.render_shape_matches(self.matched_by_shape))
        if self._notes:
            parts.append(text.section("Notes", self._notes))
        if differences := self.diff(0):
            lines = [
                f"{text.headline(d)}\n  {d.reference_source} against {d.original_source}"
                for d in differences[:_SUMMARISED]
            ]
            if len(differences) > _SUMMARISED:
                lines.append(f"and {len(differences) - _SUMMARISED} more; see render_diff()")
            parts.append(text.section("Differences", lines))
        if show_graph:
            sides = zip(_SIDES, self._graphs, strict=True)
            parts += (text.render_graph(side, graph) for side, graph in sides if graph)
        return "\n\n".join(parts)

    def _checks(self) -> list[str]:
        output = "MATCH" if all(self._graphs) and not self._output_causes else "MISMATCH"
        sequence = graph = "SKIPPED"
        if self._matcher:
            findings = [cause.finding for cause in self._explanation[0]]
            sides = [side.live for side in (self._matcher.reference, self._matcher.original)]
            ours, theirs = (sum(not node.is_end for node in nodes) for nodes in sides)
            sequence = f"MATCH ({ours} traced ops)"
            if any(f.classification in ("operation", "parameter", "contract") for f in findings):
                sequence = (
                    f"MISMATCH ({ours} traced ops in the reference, {theirs} in the original)"
                )
            only_moves = findings and all("moved" in finding.details for finding in findings)
            graph = "MATCH" if self._parting is None or only_moves else "MISMATCH"
        lines = [
            f"Output contract: {output}",
            f"Operation sequence: {sequence}",
            f"Computation graph: {graph}",
        ]
        if (rules := self.rules) is not None:
            seen = "MATCH" if rules.coverage.status == "FULL" else "MATCH, as far as they are seen"
            verdict = seen if rules.valid else "MISMATCH, which this verdict leaves out"
            lines.append(f"Custom derivative rules: {verdict}")
            lines += (text.indent(text.headline(d)) for d in rules.diff(0)[:_SUMMARISED])
        return lines

    def _render_coverage(self) -> str:
        lines = []
        for side, graph in zip(_SIDES, self._graphs, strict=True):
            for op in trace_coverage(graph).opaque_operations:
                lines.append(f"{side} {op.primitive} at {op.source} is opaque: {op.opaque_reason}")
            if graph and (unused := sum(not node.live for node in graph.operations)):
                lines.append(f"{side} operations that are unused, and not compared: {unused}")
        return "\n".join([f"Coverage: {self.coverage.status}", *map(text.indent, lines)])


@dataclass(frozen=True, repr=False)
class MultiVerificationReport(Verdict):
    """One report for each set of bindings, in the order given."""

    results: tuple[VerificationReport, ...]

    @property
    def valid(self) -> bool:
        return all(self.results)

    @property
    def fully_verified(self) -> bool:
        return all(result.fully_verified for result in self.results)

    def render(self, *, show_graph: bool = False) -> str:
        tally = f"{sum(map(bool, self.results))} of {len(self.results)} configurations match"
        parts = (text.indent(result.render(show_graph=show_graph)) for result in self.results)
        return "\n\n".join([f"{self._heading('Verification')} ({tally})", *parts])

    def render_diff(self, *, context: int = 2) -> str:
        """The differences of each configuration that has any."""
        parts = (
            text.section(
                f"With {text.render_bindings(result.bindings)}",
                [result.render_diff(context=context)],
            )
            for result in self.results
            if not result.valid
        )
        return "\n\n".join(parts) or "No differences."
