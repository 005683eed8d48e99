"""Verification of derivative graphs by the primary input and the weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import jax
import jax.numpy as jnp

from dextiny import _rendering as text
from dextiny._dimensions import Bindings
from dextiny._errors import DextinyError
from dextiny._graph import Graph, Kind
from dextiny._matching import Level
from dextiny._report import Outcome, Side, Verdict, VerificationReport, attempt
from dextiny._rules import is_inexact
from dextiny._tracing import Leaf, Subject, TraceError
from dextiny._weights import opened, paired_weights

type Mode = Literal["vjp", "jvp", "both"]


@dataclass(frozen=True, repr=False)
class GradientReport(Verdict):
    """A comparison of the outputs and their derivatives, in each mode that was asked for."""

    mode: Mode
    vjp: VerificationReport | None
    """In reverse mode, or `None` if that was not asked for."""
    jvp: VerificationReport | None
    """Likewise in forward mode. A `custom_vjp` function has none, so its report is invalid."""

    @property
    def _reports(self) -> dict[str, VerificationReport]:
        reports = {"vjp": self.vjp, "jvp": self.jvp}
        return {mode: report for mode, report in reports.items() if report is not None}

    @property
    def valid(self) -> bool:
        return all(self._reports.values())

    @property
    def fully_verified(self) -> bool:
        return all(report.fully_verified for report in self._reports.values())

    def render(self) -> str:
        return f"{self._heading('Gradient verification')}\n\n{self._each(str)}"

    def render_diff(self, *, context: int = 2) -> str:
        return self._each(lambda report: report.render_diff(context=context))

    def render_operations(
        self, mode: Mode | None = None, side: Side = "both", *, show_parameters: bool = True
    ) -> str:
        """The operations of one mode's derivative; by default, of every mode in this report."""
        if mode not in (None, self.mode, *self._reports):
            raise DextinyError(f"this report was made with mode={self.mode!r}; got {mode!r}.")
        return self._each(
            lambda report: report.render_operations(side, show_parameters=show_parameters), mode
        )

    def _each(self, render: Callable[[VerificationReport], str], only: Mode | None = None) -> str:
        return "\n\n".join(
            text.section(mode.upper(), [render(report)])
            for mode, report in self._reports.items()
            if only in (None, "both", mode)
        )


def gradient_report(
    reference: Subject, original: Subject, mode: Mode, level: Level, bindings: Bindings
) -> GradientReport:
    if mode not in ("vjp", "jvp", "both"):
        raise DextinyError(f"mode must be 'vjp', 'jvp' or 'both'; got {mode!r}.")
    traces = attempt(reference), attempt(original)
    # It takes a walk through both graphs to tell which weight is which.
    forward = VerificationReport(*traces, "graph" if level == "contract" else level, bindings)
    inputs = [0] if _is_inexact(reference.leaves[0].struct) else []
    matcher = forward._matcher if forward.valid else None
    weights = paired_weights(matcher.arrays) if matcher else []
    _refuse_no_gradient(
        traces, forward.valid, level, by_input=bool(inputs), by_weights=bool(weights)
    )

    def compared(ours: Outcome, theirs: Outcome, *notes: str) -> VerificationReport:
        return VerificationReport(ours, theirs, level, bindings, rules=False, notes=notes)

    def report(derive: Callable[[Subject, list[int]], Outcome]) -> VerificationReport:
        if inputs:
            by_input = compared(derive(reference, inputs), derive(original, inputs))
            if not by_input.valid or level == "contract":
                return by_input
            # The same operations with the same rules have the same derivatives by any weight.
            if matcher and (not weights or forward.rules is None or forward.rules.fully_verified):
                return by_input
        if matcher is None:
            return compared(*traces, "The outputs differ already.")
        sides = []
        for i, side in enumerate([(reference, matcher.reference), (original, matcher.original)]):
            subject, positions = opened(*side, [copies[i] for copies in weights])
            sides.append(derive(subject, inputs + positions))
        names = ["input"] * len(inputs) + [str(ours[0]) for ours, _ in weights]
        return compared(sides[0], sides[1], f"The derivatives are by {', '.join(names)}.")

    vjp = report(_vjp) if mode != "jvp" else None
    jvp = report(_jvp) if mode != "vjp" else None
    return GradientReport(mode, vjp, jvp)


def _refuse_no_gradient(
    traces: Sequence[Outcome], match: bool, level: Level, *, by_input: bool, by_weights: bool
) -> None:
    graphs = [trace for trace in traces if isinstance(trace, Graph)]
    if len(graphs) < len(traces):
        return
    dtypes = [value.type.dtype for graph in graphs for value in graph.outputs]
    if not any(jnp.issubdtype(dtype, jnp.inexact) for dtype in dtypes):
        problem = "no output is floating-point. End the contract at the logits or the loss"
    elif by_input or by_weights or not (match or level == "contract"):
        return
    elif match:
        problem = "neither the input nor any weight is floating-point. Use verify"
    else:
        problem = (
            "the input is not floating-point, and the weights of two different graphs cannot be "
            "paired. Start the contract at a floating-point value"
        )
    raise DextinyError(f"there is no gradient to compare: {problem}.")


def _of(subject: Subject, values: Sequence[Any], by: list[int]) -> Callable[..., Any]:
    """`subject` as a function of the leaves at the positions `by`."""

    def function(*free: Any) -> Any:
        given = dict(zip(by, free, strict=True))
        return subject.function(*(given.get(i, value) for i, value in enumerate(values)))

    return function


def _vjp(subject: Subject, by: list[int]) -> Outcome:
    """Trace the outputs, and the cotangents that theirs pull back to the leaves `by`."""
    try:
        _, shapes = subject.jaxpr()
    except TraceError as error:
        return error
    structs = filter(_is_inexact, jax.tree.leaves(shapes))
    seeds = [Leaf(Kind.INPUT, f"cotangent{i}", struct) for i, struct in enumerate(structs)]

    def backward(*values: Any) -> Any:
        cotangents, primals = values[: len(seeds)], values[len(seeds) :]

        def forward(*free: Any) -> tuple[list[Any], Any]:
            outputs = _of(subject, primals, by)(*free)
            return list(filter(_is_inexact, jax.tree.leaves(outputs))), outputs

        _, pull_back, outputs = jax.vjp(forward, *(primals[i] for i in by), has_aux=True)
        return outputs, pull_back(list(cotangents))

    return attempt(replace(subject, function=backward, leaves=[*seeds, *subject.leaves]))


def _jvp(subject: Subject, by: list[int]) -> Outcome:
    """Trace the outputs, and the tangents that those of the leaves `by` push forward to them."""

    def forward(*values: Any) -> Any:
        given, primals = values[: len(by)], values[len(by) :]
        outputs, tangents = jax.jvp(_of(subject, primals, by), tuple(primals[i] for i in by), given)
        return outputs, list(filter(_is_inexact, jax.tree.leaves(tangents)))

    seeds = [
        Leaf(Kind.INPUT, f"tangent{n or ''}", subject.leaves[i].struct) for n, i in enumerate(by)
    ]
    outcome = attempt(replace(subject, function=forward, leaves=[*seeds, *subject.leaves]))
    if isinstance(outcome, Graph):
        for node in outcome.live:
            if node.name == "custom_lin":  # JAX traces it, and refuses only to run it.
                message = "a custom_vjp function has no forward-mode derivative; use mode='vjp'."
                return TraceError(message, outcome.source(node))
    return outcome


def _is_inexact(leaf: Any) -> bool:
    return is_inexact(jax.typeof(leaf))
