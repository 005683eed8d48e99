"""Run the reference and the original on one sample, and say where their values part."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun

from dextiny import _rendering as text
from dextiny import _samples as samples
from dextiny._errors import DextinyError
from dextiny._graph import Type
from dextiny._reference import Reference, describe
from dextiny._report import Verdict
from dextiny._tracing import Subject, TraceError
from dextiny._values import Tolerance, search, to_numpy
from jaxpr_core import Source


@dataclass(frozen=True, repr=False, kw_only=True)
class NumericalReport(Verdict):
    """The outcome on one sample: evidence, not proof."""

    rtol: float
    atol: float
    problem: str | None
    """Why the check failed; `None` if it passed."""
    max_absolute_error: float = math.inf
    max_relative_error: float = math.inf
    """Over all outputs; infinite if they could not be compared."""
    stage_index: int | None = None
    stage_name: str | None = None
    """The first reference stage whose value the original never computes."""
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
    rtol, atol = tolerance.rtol, tolerance.atol
    if not (0 <= rtol < math.inf and 0 <= atol < math.inf):
        raise DextinyError(f"rtol and atol must be finite and not negative; got {rtol}, {atol}.")
    blank = NumericalReport(rtol=rtol, atol=atol, problem=None)

    staged = replace(reference.subject(), function=lambda *values: reference.run(values))
    arguments = original.leaves[1:]
    samples.guard_inputs([*staged.leaves, *arguments], max_elements)
    ours, stage_shapes = staged.jaxpr()
    samples.guard_intermediates("reference", ours, max_elements)
    try:
        theirs, shapes = original.jaxpr()
    except TraceError as error:
        return replace(blank, problem=f"{error.source}: the original cannot be traced: {error}")
    samples.guard_intermediates("original", theirs, max_elements)

    if abstract := [leaf.label for leaf in arguments if leaf.data is None]:
        raise DextinyError(
            f"a numerical check needs values, not shapes, for {', '.join(abstract)}."
        )
    weights = samples.operand_values(reference, operands)
    if sample is None:
        x = samples.generate(reference, seed)
    else:
        x = samples.checked(sample, reference.input, "the sample")
    args = [x, *(leaf.data for leaf in arguments)]
    stages = _run(ours, [x, *weights], stage_shapes)
    report = _judge(blank, stages[-1], _run(theirs, args, shapes), tolerance)
    if sample is None and jnp.issubdtype(x.dtype, jnp.integer) and not x.any():
        note = "The sample is all zeros, which shows little. Declare a range, or pass a sample."
        report = replace(report, notes=(*report.notes, note))
    if report.valid:
        return report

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
        return replace(report, notes=(*report.notes, note))
    return report


def _run(jaxpr: Any, args: Sequence[Any], shapes: Any) -> Any:
    outputs = map(jnp.asarray, jaxpr_as_fun(jaxpr)(*args))
    return jax.tree.unflatten(jax.tree.structure(shapes), outputs)


def _judge(
    blank: NumericalReport, expected: Any, actual: Any, tolerance: Tolerance
) -> NumericalReport:
    trees: list[Any] = [jax.tree.structure(side) for side in (expected, actual)]
    ours, theirs = jax.tree.leaves(expected), jax.tree.leaves(actual)
    if trees[0] != trees[1] or list(map(Type.of, ours)) != list(map(Type.of, theirs)):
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
    nans = [np.asarray(array != array) for array in ours]
    if any(nan.size and nan.all() for nan in nans):
        problem = "an output is all NaN on both sides, which shows nothing; pass another sample"
        return replace(report, problem=problem)
    if count := sum(int(nan.sum()) for nan in nans):
        return replace(report, notes=(f"Values that are NaN on both sides: {count}",))
    return report
