"""Convert a policy, run the file in its own runtime, compare with JAX, and only then write it."""

import functools
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxility._base import JaxilityError, PathLike, as_path, checks
from jaxility.policy import _file, _worker
from jaxility.policy._formats import FORMATS, Format, Runner, Source, require

if TYPE_CHECKING:
    from jaxility.policy._traced import Traced


@dataclass(frozen=True, eq=False)
class Export:
    """A checked file. Call it, as you would the policy, to run it in its own runtime.

    It can be used as a path.
    """

    path: Path
    format: str
    """One of "onnx", "litert" and "executorch"."""
    precision: str
    """Either "float32" or "int8"."""
    size: int
    """In bytes."""
    error: float
    """The largest absolute difference from JAX."""
    rms_error: float
    _content: bytes = field(repr=False)
    _int8_source: Source = field(repr=False)
    _traced: "Traced" = field(repr=False)

    def __fspath__(self) -> str:
        return str(self.path)

    def __call__(self, *arguments: Any) -> Any:
        return self._traced.results(self._runner(self._traced.leaves(arguments)))

    @functools.cached_property
    def _runner(self) -> Runner:
        with warnings.catch_warnings(action="ignore"):  # a runtime's import may add filters
            return FORMATS[self.format].module().load(self._content)  # type: ignore[no-any-return]


def export(
    policy: Callable[..., Any] | str,
    *examples: Any,
    out: PathLike,
    samples: Any = None,
    tolerance: float | None = None,
) -> Export:
    """Write `policy` to `out`, in the format that its suffix names: .onnx, .tflite or .pte.

    `examples` are one call's arguments, and fix the shapes. The file is compared with JAX around
    them, or else at `samples`: an argument with a leading axis of rows, or a tuple of one for each.
    `tolerance` is the largest absolute difference allowed; by default it is rounding's.
    """
    path = as_path("out", out)
    form = _format_of(path)
    require(f"exporting to {form.title}", form.name, form.packages)
    _file.check_replaceable(path)
    tolerance = None if tolerance is None else checks.positive("tolerance", tolerance)
    # It imports JAX, which a worker must not wait for, and CasADi, which adds a warning filter.
    with warnings.catch_warnings():
        from jaxility.policy._traced import Traced
    traced = Traced(policy, examples)
    points = traced.around_examples() if samples is None else traced.rows("samples", samples)
    # Both now, as the weights may have changed by the time of `quantize`.
    source, int8_source = (traced.source(form, int8=int8) for int8 in (False, True))
    job = _worker.Job(form.name, source, None, points)
    return _produce(job, traced, int8_source, path, tolerance)


def quantize(
    exported: Export,
    calibration: Any,
    *,
    out: PathLike,
    tolerance: float,
    samples: Any = None,
) -> Export:
    """Write an int8 version of `exported` to `out`, with ranges that cover `calibration`.

    It fails if any output differs from JAX's by more than `tolerance`, at the calibration rows or
    at any further `samples`. Both are given like the `samples` of `export`.
    """
    if not isinstance(exported, Export) or exported.precision != "float32":
        raise JaxilityError(f"quantize takes the float32 result of `export`; got {exported!r}")
    path, form, traced = as_path("out", out), FORMATS[exported.format], exported._traced
    if _format_of(path) is not form:
        raise JaxilityError(f"quantising keeps the format, so {path} must end in {form.suffix}")
    if path.resolve() == exported.path.resolve():
        raise JaxilityError(f"{path} is the float32 export; give the int8 one a name of its own")
    require(f"quantising for {form.title}", form.name, form.packages | form.quantizer)
    _file.check_replaceable(path)
    tolerance = checks.positive("tolerance", tolerance)
    rows = traced.rows("calibration", calibration)
    points = rows + ([] if samples is None else traced.rows("samples", samples))
    job = _worker.Job(form.name, exported._int8_source, rows, points)
    return _produce(job, traced, job.source, path, tolerance)


def _format_of(path: Path) -> Format:
    for form in FORMATS.values():
        if path.suffix.lower() == form.suffix:
            return form
    choices = ", ".join(f"{form.suffix} for {form.title}" for form in FORMATS.values())
    raise JaxilityError(f"the file's suffix chooses its format: {choices}; got {path}")


def _produce(
    job: _worker.Job, traced: "Traced", int8_source: Source, path: Path, tolerance: float | None
) -> Export:
    from jaxility.policy._compare import compare

    content, results = _worker.run(job)
    form, precision = FORMATS[job.format], "float32" if job.calibration is None else "int8"
    what = f"the {precision} {form.title} export, of {len(content):,} bytes,"
    errors = compare(what, traced, job.points, results, tolerance)
    _file.write(path, content)
    return Export(
        path.absolute(), form.name, precision, len(content), *errors, content, int8_source, traced
    )
