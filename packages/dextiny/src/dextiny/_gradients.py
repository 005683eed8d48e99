"""Verification of derivative graphs with respect to the primary input."""

from collections.abc import Callable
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
from dextiny._tracing import Leaf, Subject, TraceError

type Mode = Literal["vjp", "jvp", "both"]


@dataclass(frozen=True, repr=False)
class GradientReport(Verdict):
    """A report for each mode that was asked for, and `None` for the other."""

    mode: Mode
    vjp: VerificationReport | None
    jvp: VerificationReport | None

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
    notes = []
    if not _is_inexact(primary := reference.leaves[0].struct):
        notes.append(
            f"The input is {primary.dtype} and has no derivative, so only the forward pass is "
            "compared. To check derivatives, start the contract at a floating-point value."
        )

    def report(derive: Callable[[Subject], Outcome]) -> VerificationReport:
        return VerificationReport(derive(reference), derive(original), level, bindings, notes=notes)

    vjp = report(_vjp) if mode != "jvp" else None
    jvp = report(_jvp) if mode != "vjp" else None
    return GradientReport(mode, vjp, jvp)


def _vjp(subject: Subject) -> Outcome:
    """Trace the outputs, and the cotangent that theirs pull back to the input."""
    if not _is_inexact(subject.leaves[0].struct):
        return attempt(subject)
    try:
        _, shapes = subject.jaxpr()
    except TraceError as error:
        return error
    structs = filter(_is_inexact, jax.tree.leaves(shapes))
    seeds = [Leaf(Kind.INPUT, f"cotangent{i}", struct) for i, struct in enumerate(structs)]

    def backward(*values: Any) -> Any:
        cotangents, (x, *rest) = values[: len(seeds)], values[len(seeds) :]

        def forward(x: Any) -> tuple[list[Any], Any]:
            outputs = subject.function(x, *rest)
            return list(filter(_is_inexact, jax.tree.leaves(outputs))), outputs

        _, pull_back, outputs = jax.vjp(forward, x, has_aux=True)
        return outputs, pull_back(list(cotangents))[0]

    return attempt(replace(subject, function=backward, leaves=[*seeds, *subject.leaves]))


def _jvp(subject: Subject) -> Outcome:
    """Trace the outputs, and the tangents that the input's pushes forward to them."""
    if not _is_inexact(subject.leaves[0].struct):
        return attempt(subject)

    def forward(tangent: Any, x: Any, *rest: Any) -> Any:
        outputs, tangents = jax.jvp(lambda x: subject.function(x, *rest), (x,), (tangent,))
        return outputs, list(filter(_is_inexact, jax.tree.leaves(tangents)))

    seed = Leaf(Kind.INPUT, "tangent", subject.leaves[0].struct)
    outcome = attempt(replace(subject, function=forward, leaves=[seed, *subject.leaves]))
    if isinstance(outcome, Graph):
        for node in outcome.live:
            if node.name == "custom_lin":  # JAX traces it, and refuses only to run it.
                message = "a custom_vjp function has no forward-mode derivative; use mode='vjp'."
                return TraceError(message, outcome.source(node))
    return outcome


def _is_inexact(leaf: Any) -> bool:
    return bool(jnp.issubdtype(jax.typeof(leaf).dtype, jnp.inexact))
