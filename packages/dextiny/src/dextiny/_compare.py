"""Two ordinary callables, with no chain to write."""

from collections.abc import Callable, Sequence
from typing import Any

from dextiny._errors import DextinyError
from dextiny._graph import Kind
from dextiny._matching import Level, check_level
from dextiny._report import Outcome, VerificationReport, attempt
from dextiny._tracing import TraceError, subject

_AS_CONSTANTS = "Python numbers among the arguments were compared as constants."


def compare(
    reference_fn: Callable[..., Any],
    candidate_fn: Callable[..., Any],
    /,
    *args: Any,
    level: Level = "strict",
) -> VerificationReport:
    """Whether two callables compute the same graph on `args`: pytrees of arrays or shape structs.

    At the strict level, closed-over arrays are compared by value as well. Python numbers in `args`
    are tried as constants and then as traced inputs, and each way that can be traced must match.
    """
    check_level(level)

    def report(outcomes: Sequence[Outcome], *notes: str) -> VerificationReport:
        reference, candidate = outcomes
        if isinstance(reference, TraceError):
            message = f"{reference.source}: cannot trace the reference: {reference}"
            raise DextinyError(message) from reference.__cause__
        return VerificationReport(reference, candidate, level, {}, by_value=True, notes=notes)

    functions = reference_fn, candidate_fn
    fixed = [subject(fn, args, Kind.INPUT, numbers="none") for fn in functions]
    free = [subject(fn, args, Kind.INPUT, numbers="all") for fn in functions]
    constants = list(map(attempt, fixed))
    if len(fixed[0].leaves) == len(free[0].leaves):
        return report(constants)
    # Only constants take a branch on `isinstance`; only inputs tell two equal numbers apart.
    if _traced(constants) and not (mismatch := report(constants, _AS_CONSTANTS)):
        return mismatch
    inputs = list(map(attempt, free))
    if _traced(inputs) or isinstance(constants[0], TraceError):
        return report(inputs)
    return report(constants, _AS_CONSTANTS)


def _traced(outcomes: Sequence[Outcome]) -> bool:
    return not any(isinstance(outcome, TraceError) for outcome in outcomes)
