"""Two ordinary callables, with no chain to write."""

from collections.abc import Callable
from typing import Any

from dextiny._errors import DextinyError
from dextiny._graph import Kind
from dextiny._matching import Level, check_level
from dextiny._report import VerificationReport, attempt
from dextiny._tracing import TraceError, subject


def compare(
    reference_fn: Callable[..., Any],
    candidate_fn: Callable[..., Any],
    /,
    *args: Any,
    level: Level = "strict",
) -> VerificationReport:
    """Whether two callables compute the same graph on `args`: pytrees of arrays or shape structs.

    At the strict level, closed-over arrays are compared by value as well. Python numbers in `args`
    are traced like arrays, unless a callable needs their values; then all of them are constants.
    """
    check_level(level)
    functions = reference_fn, candidate_fn
    traced = [subject(fn, args, Kind.INPUT, numbers="all") for fn in functions]
    reference, candidate = map(attempt, traced)
    notes = []
    if isinstance(reference, TraceError) or isinstance(candidate, TraceError):
        static = [subject(fn, args, Kind.INPUT, numbers="none") for fn in functions]
        if len(static[0].leaves) < len(traced[0].leaves):
            reference, candidate = map(attempt, static)
            notes.append("Python numbers among the arguments were compared as constants.")
    if isinstance(reference, TraceError):
        message = f"{reference.source}: cannot trace the reference: {reference}"
        raise DextinyError(message) from reference.__cause__
    return VerificationReport(reference, candidate, level, {}, by_value=True, notes=notes)
