"""What a bisection found."""

import linecache
from dataclasses import dataclass
from typing import NamedTuple

from dextiny._bisect._recording import Place, Value
from dextiny._report import Verdict
from jaxpr_core import Source


class Finding(NamedTuple):
    reference: Value
    candidate: Value
    cause: str | None = None
    explanation: str | None = None
    subject: Value | None = None
    """The candidate's value that a setting is applied to."""


class Places(NamedTuple):
    reference: Place
    candidate: Place


@dataclass(frozen=True, kw_only=True, repr=False)
class BisectionReport(Verdict):
    """Where two implementations last agree and first part. It holds no arrays."""

    problem: str | None
    """Why it is not valid, or `None`."""
    paired: int
    """How many of the candidate's `compared` values the reference has too."""
    compared: int
    max_absolute_error: float | None = None
    """Over all outputs."""
    agreement: Places | None = None
    """The last place where the two agree: a `Place` as its `reference` and as its `candidate`."""
    divergence: Places | None = None
    """Likewise, the first place where they part."""
    cause: str | None = None
    """What was found there, if it is one of these:

    - "epsilon": another constant under a square root.
    - "gelu", "activation": another form of GELU, or another activation function.
    - "transposed": a weight that is transposed, flipped, or reshaped in place of a transpose.
    - "scale": a factor that one side lacks.
    - "mask": another mask, another fill, or none.
    - "layout", "axis": the right values reshaped or split wrongly, or reduced over another axis.
    - "missing": no bias, gain, activation or residual connection.
    - "precision": a cast, or a step, in a lower precision than the reference.
    - "constant", "weight": another number, table or array.
    - "stop_gradient": a gradient that only one side stops.
    """
    explanation: str | None = None
    """The cause as a sentence, with any values."""
    backward: bool = False
    """Whether the backward pass was reached."""
    notes: tuple[str, ...] = ()

    @property
    def valid(self) -> bool:
        return self.problem is None

    @property
    def source(self) -> Source | None:
        """The candidate's line at the first divergence."""
        return self.divergence.candidate.source if self.divergence else None

    @property
    def layer(self) -> str | None:
        """The candidate's layer at the first divergence."""
        return self.divergence.candidate.layer if self.divergence else None

    def render(self) -> str:
        lines = [
            self._heading("Bisection") + (" in the backward pass" * (self.backward and not self))
        ]
        if self.problem:
            lines.append(f"Problem: {self.problem}")
        if self.explanation:
            lines.append(f"Cause: {self.explanation}")
        lines.append(f"Paired: {self.paired} of the candidate's {self.compared} values")
        if self.max_absolute_error is not None:
            lines.append(f"Largest error of an output: {self.max_absolute_error:.3g}")
        sections = ("Last agreement", self.agreement), ("First divergence", self.divergence)
        for title, places in sections:
            if places:
                lines += ["", f"{title}:"]
                lines += _lines("Reference", places.reference) + _lines(
                    "Candidate", places.candidate
                )
        if self.notes:
            lines += ["", *self.notes]
        return "\n".join(lines)


def _lines(side: str, place: Place) -> list[str]:
    code = linecache.getline(*place.source[:2]).strip() if place.source else ""
    return [f"  {side}: {place}", *([f"    {code}"] if code else [])]
