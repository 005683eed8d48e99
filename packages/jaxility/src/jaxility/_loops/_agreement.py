"""How far two machines' runs of one controller may differ, and how far they do."""

import numpy as np

from jaxility._base import Array, checks
from jaxility.manifest import ProblemRecord

TOLERANCES = {"float64": 1e-6, "float32": 1e-3}
POLICY_TOLERANCE = 1e-4
"""A compiled policy is in float32, whatever the controller's precision."""


def tolerance_for(problem: ProblemRecord, given: float | None) -> float:
    if given is not None:
        return checks.positive("tolerance", given)
    has_policy = problem.composition and problem.composition.policy
    return max(TOLERANCES[problem.precision], POLICY_TOLERANCE if has_policy else 0)


class InputGaps:
    """Each relative to one plus that input's peak so far, or its bounds' width if that is less."""

    def __init__(self, problem: ProblemRecord) -> None:
        lower, upper = np.array(problem.box("u"))
        self._width, self._peak = (
            np.where(upper > lower, upper - lower, np.inf),
            np.zeros(len(lower)),
        )

    def __call__(self, theirs: Array, ours: Array) -> Array:
        np.maximum(self._peak, np.abs(ours), out=self._peak)
        return _or_infinite(np.abs(theirs - ours) / np.minimum(1 + self._peak, self._width))


def estimate_gaps(theirs: Array, ours: Array) -> Array:
    """Each relative to one plus itself."""
    return _or_infinite(np.abs(theirs - ours) / (1 + np.abs(ours)))


def _or_infinite(gaps: Array) -> Array:
    return np.where(np.isnan(gaps), np.inf, gaps)
