"""Run the reference and the original on one sample, and say where their values part."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun

import jaxpr_core as jc
from dextiny import _rendering as text, _samples as samples
from dextiny._errors import DextinyError, summary
from dextiny._graph import Graph
from dextiny._reference import Reference, describe
from dextiny._report import Verdict, attempt
from dextiny._tracing import Subject, TraceError
from dextiny._values import Tolerance, search, to_numpy
from jaxpr_core import Source


@dataclass(frozen=True, repr=False, kw_only=True)
class NumericalReport(Verdict):
    """The outcome on one sample: evidence, not proof."""

    rtol: float
    atol: float
    """With `rtol`, the loosest tolerance that any output was held to."""
    problem: str | None
    """Why the check failed; `None` if it passed."""
    max_absolute_error: float = math.inf
    max_relative_error: float = math.inf
    """Over all outputs; infinite if they could not be compared."""
    stage_index: int | None = None
    stage_name: str | None = None
    """The first stage whose value the original never computes, even reshaped or transposed."""
    stage_error: float | None = None
    """The largest absolute error of the nearest value that it does compute; infinite if none."""
    nearest_source: Source | None = None
    """The line of the original that computes that value."""
    notes: tuple[str, ...] = ()

    @property
    def valid(self) -> bool:
        return self.problem is None

    def render(self) -> str:
        lines = [
            self._heading("Numerical parity"),
            f"Tolerance: rtol={self.rtol:g}, atol={self.atol:g}",
            f"Largest error: {self.max_absolute_error:.3g} absolute, "
            f"{self.max_relative_error:.3g} relative",
        ]
        if self.problem:
            lines.append(f"Problem: {self.problem}")
        if self.stage_index is not None:
            stage = text.render_stage(self.stage_index, self.stage_name)
            lines.append(f"First stage whose value the original never computes: {stage}")
            where = f", at {self.nearest_source}," if self.nearest_source else ""
            lines.append(
                "  It computes nothing comparable."
                if self.stage_error == math.inf
                else f"  Its nearest value{where} is off by {self.stage_error:.3g}."
            )
        return "\n".join([*lines, *self.notes])


def numerical_report(
    reference: Reference,
    original: Subject,
    *,
    sample: Any,
    operands: Mapping[Any, Any],
    seed: int,
    tolerance: Tolerance,
    max_elements: int,
) -> NumericalReport:
    given = [bound for bound in (tolerance.rtol, tolerance.atol) if bound is not None]
    if not all(0 <= bound < math.inf for bound in given):
        raise DextinyError(f"rtol and atol must be finite and not negative; got {given}.")

    staged = replace(reference.subject(), function=lambda *values: reference.run(values))
    arguments = original.leaves[1:]
    samples.guard_inputs([*staged.leaves, *arguments], max_elements)
    graphs = [staged.trace()]
    samples.guard_intermediates("reference", graphs[0].jaxpr, max_elements)
    theirs = attempt(original)
    if isinstance(theirs, Graph):
        samples.guard_intermediates("original", theirs.jaxpr, max_elements)
        graphs.append(theirs)

    if abstract := [leaf.label for leaf in arguments if leaf.data is None]:
        raise DextinyError(
            f"a numerical check needs values, not shapes, for {', '.join(abstract)}."
        )
    weights = samples.operand_values(reference, operands)
    if sample is None:
        inputs = samples.generate(reference, seed, graphs)
    else:
        inputs = [samples.checked(sample, reference.input, "the sample")]

    reports = []
    for x in inputs:
        args = [x, *(leaf.data for leaf in arguments)]
        stages = _run(graphs[0], [x, *weights])
        if isinstance(theirs, Graph):
            reports.append(_judge(stages[-1], _run(theirs, args), tolerance))
        else:
            reports.append(_judge_outside(stages[-1], original, args, theirs, tolerance))
        if not reports[-1].valid:
            break
    report = reports[-1]
    if report.valid:
        report = replace(
            report,
            max_absolute_error=max(each.max_absolute_error for each in reports),
            max_relative_error=max(each.max_relative_error for each in reports),
        )
    if len(inputs) > 1:
        tried = f"0 to {inputs[len(reports) - 1].max()}" if len(reports) > 1 else "zero"
        report = _noted(report, f"The input declares no range. Its values were {tried}.")
    if report.valid or not isinstance(theirs, Graph):
        return report
    return _with_stage(report, reference, stages, jc.expanded(theirs.jaxpr), args, tolerance)


def _with_stage(
    report: NumericalReport,
    reference: Reference,
    stages: Sequence[Any],
    theirs: Any,
    args: Sequence[Any],
    tolerance: Tolerance,
) -> NumericalReport:
    """Add the first of `stages` whose value the jaxpr `theirs` never computes."""
    wanted = [(i, leaf) for i, stage in enumerate(stages[1:]) for leaf in jax.tree.leaves(stage)]
    sightings = search([to_numpy(leaf) for _, leaf in wanted], theirs, args, tolerance)
    for (index, _), sighting in zip(wanted, sightings, strict=True):
        if sighting is None or not sighting.error.close:
            return replace(
                report,
                stage_index=index,
                stage_name=reference.chain.stages[index].name,
                stage_error=sighting.error.absolute if sighting else math.inf,
                nearest_source=sighting.source if sighting else None,
            )
    if report.max_absolute_error:
        note = "The original computes the value of every stage, but returns something else."
        return _noted(report, note)
    return report


def _noted(report: NumericalReport, note: str) -> NumericalReport:
    return replace(report, notes=(*report.notes, note))


def _run(graph: Graph, args: Sequence[Any]) -> Any:
    outputs = jaxpr_as_fun(graph.jaxpr)(*args)
    return jax.tree.unflatten(graph.tree, map(jnp.asarray, outputs))


def _judge_outside(
    expected: Any, original: Subject, args: list[Any], why: TraceError, tolerance: Tolerance
) -> NumericalReport:
    """Call what cannot be traced on NumPy arrays, or on JAX's if it only needed their values."""
    errors = []
    for convert in (np.array, jnp.array):
        copies = (convert(x) if _is_plain(x) else x for x in args)
        try:
            actual = jax.tree.map(_from_outside, original.function(*copies))
        except Exception as error:  # The original is the user's code.
            errors.append(error)
        else:
            note = f"The original ran outside JAX, so no stage is named. Tracing it gave {why}"
            return _noted(_judge(expected, actual, tolerance), note)
    problem = (
        f"{why.source}: the original cannot be traced ({why}), nor run on NumPy arrays "
        f"({summary(errors[0])})"
    )
    return replace(_blank(expected, tolerance), problem=problem)


def _is_plain(value: Any) -> bool:
    return isinstance(value, jax.Array | np.ndarray) and isinstance(value.dtype, np.dtype)


def _from_outside(value: Any) -> Any:
    """NumPy has no bfloat16 to receive from another library, but JAX does."""
    is_bfloat16 = str(getattr(value, "dtype", "")).endswith(".bfloat16")
    array = jnp.from_dlpack(value) if is_bfloat16 else value
    array = array if isinstance(array, jax.Array) else np.asarray(array)
    jax.typeof(array)  # Raises unless it holds numbers.
    return array


def _blank(expected: Any, tolerance: Tolerance) -> NumericalReport:
    arrays = list(map(to_numpy, jax.tree.leaves(expected))) or [np.zeros(())]
    rtol, atol = map(max, zip(*map(tolerance.of, arrays), strict=True))
    return NumericalReport(rtol=rtol, atol=atol, problem=None)


def _kind(array: Any) -> tuple[Any, ...]:
    """The shape and the kind of number. A port may have its own precision."""
    kinds = (jnp.floating, jnp.complexfloating, jnp.integer)
    return array.shape, next((k for k in kinds if jnp.issubdtype(array.dtype, k)), array.dtype)


def _judge(expected: Any, actual: Any, tolerance: Tolerance) -> NumericalReport:
    blank = _blank(expected, tolerance)
    trees: list[Any] = [jax.tree.structure(side) for side in (expected, actual)]
    ours, theirs = jax.tree.leaves(expected), jax.tree.leaves(actual)
    if trees[0] != trees[1] or list(map(_kind, ours)) != list(map(_kind, theirs)):
        problem = f"the reference returns {describe(expected)} and the original {describe(actual)}"
        return replace(blank, problem=problem)
    ours, theirs = list(map(to_numpy, ours)), list(map(to_numpy, theirs))
    errors = list(map(tolerance.measure, ours, theirs))
    report = replace(
        blank,
        max_absolute_error=max((error.absolute for error in errors), default=0.0),
        max_relative_error=max((error.relative for error in errors), default=0.0),
    )
    if wrong := [str(i) for i, error in enumerate(errors) if not error.close]:
        return replace(report, problem=f"the values of output {', '.join(wrong)} differ")
    if not any(array.size for array in ours):
        return replace(report, problem="neither side returns a value to compare")
    nans = [np.asarray(array != array) for array in ours]
    if any(nan.size and nan.all() for nan in nans):
        problem = "an output is all NaN on both sides, which shows nothing; pass another sample"
        return replace(report, problem=problem)
    if count := sum(int(nan.sum()) for nan in nans):
        return _noted(report, f"Values that are NaN on both sides: {count}")
    return report
