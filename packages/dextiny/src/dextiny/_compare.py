"""Two ordinary callables, with no chain to write."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import jax

from dextiny._errors import DextinyError
from dextiny._graph import Kind
from dextiny._matching import Level, check_level
from dextiny._report import Outcome, VerificationReport, attempt
from dextiny._tracing import TraceError, is_number, subject

type _Path = tuple[Any, ...]


def compare(
    reference_fn: Callable[..., Any],
    candidate_fn: Callable[..., Any],
    /,
    *args: Any,
    level: Level = "strict",
    derivatives: bool = True,
) -> VerificationReport:
    """Whether two callables compute the same graph on `args`: pytrees of arrays or shape structs.

    The report calls the candidate "the original". Custom derivative rules must match too, unless
    `derivatives` is false. Python numbers in `args` are tried as constants and then as traced
    inputs, and each way that can be traced must match.
    """
    check_level(level)

    def report(outcomes: Sequence[Outcome], *notes: str) -> VerificationReport:
        reference, candidate = outcomes
        if isinstance(reference, TraceError):
            message = f"{reference.source}: cannot trace the reference: {reference}"
            raise DextinyError(message) from reference.__cause__
        outputs = VerificationReport(reference, candidate, level, {}, notes=notes)
        return outputs._verdict("all" if derivatives else "none")

    def trace(free: Iterable[_Path]) -> list[Outcome]:
        sides, paths = (reference_fn, candidate_fn), set(free)
        return [attempt(subject(fn, args, Kind.INPUT, numbers=paths)) for fn in sides]

    numbers = {path: x for path, x in jax.tree.leaves_with_path(args) if is_number(x)}
    constants = trace(())
    if not numbers:
        return report(constants)
    # Only constants take a branch on `isinstance`; only inputs tell two equal numbers apart.
    if _traced(constants) and not (mismatch := report(constants, _as_constants(numbers))):
        return mismatch
    inputs = trace(numbers)
    if _traced(inputs) or isinstance(constants[0], TraceError):
        return report(inputs)
    if not _traced(constants):
        return report(constants, _as_constants(numbers))
    # An axis must be known, but that is no reason to take the scale beside it for a constant.
    free: set[_Path] = set()
    outcomes = constants
    for group in _groups(numbers):
        if len(free | group) < len(numbers) and _traced(trial := trace(free | group)):
            free, outcomes = free | group, trial
    return report(outcomes, _as_constants([path for path in numbers if path not in free]))


def _groups(numbers: Mapping[_Path, Any]) -> Iterable[set[_Path]]:
    """One field of many layers is tried once, so the number of traces does not grow with depth."""
    groups: dict[Any, set[_Path]] = {}
    for path, number in numbers.items():
        groups.setdefault((len(path), path[-1], type(number)), set()).add(path)
    return groups.values()


def _as_constants(paths: Iterable[_Path]) -> str:
    labels = [f"args{jax.tree_util.keystr(path)}" for path in paths]
    more = f" and {len(labels) - 5} more" if len(labels) > 5 else ""
    return f"These Python numbers were compared as constants: {', '.join(labels[:5])}{more}."


def _traced(outcomes: Sequence[Outcome]) -> bool:
    return not any(isinstance(outcome, TraceError) for outcome in outcomes)
