"""A traced reference, and the checks that it offers."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, overload

from dextiny import _rendering as text
from dextiny._declarations import Contract
from dextiny._dimensions import Bindings
from dextiny._errors import DextinyError
from dextiny._gradients import GradientReport, Mode, gradient_report
from dextiny._graph import Kind
from dextiny._matching import Level, check_level
from dextiny._numerical import NumericalReport, numerical_report
from dextiny._records import TraceCoverage, TracedOperation, records, trace_coverage
from dextiny._reference import Reference, reject_unknown_symbols
from dextiny._report import MultiVerificationReport, VerificationReport, attempt
from dextiny._tracing import Subject, subject
from dextiny._values import Tolerance

type Target = Callable[..., Any]


class CompiledReference:
    """What `compile` returns. Each check calls `target(input, *args)`.

    Arrays, shape structs and abstract arrays in `args` are traced, and may stand for operands of
    the reference. So is a Python number that is an argument by itself. Put keywords and static
    numbers in a wrapper. Calling the object is the same as `verify`.
    """

    def __init__(self, chain: Contract, bindings: Bindings) -> None:
        reject_unknown_symbols(chain, bindings)
        self._reference = Reference(chain, bindings)
        self._history: list[str] = []
        self._graph = self._reference.subject(self._history).trace()

    def __repr__(self) -> str:
        return f"<CompiledReference {self._history[0]} -> {self._history[-1]}>"

    @property
    def bindings(self) -> Bindings:
        """The symbols' values."""
        return self._reference.bindings

    @cached_property
    def operations(self) -> tuple[TracedOperation, ...]:
        """The reference's trace."""
        return records(self._graph)

    @cached_property
    def coverage(self) -> TraceCoverage:
        """How much of that trace could be seen into."""
        return trace_coverage(self._graph)

    def render_history(self) -> str:
        """The type of the input, and of the value after each stage."""
        chain, (first, *types) = self._reference.chain, self._history
        facts = [f"input: {first}"]
        if chain.input.batch_axis is not None:
            facts.append(f"batch axis {chain.input.batch_axis}")
        if interval := chain.input._interval(self.bindings):
            facts.append("values in [{}, {})".format(*interval))
        stages = (
            f"{text.render_stage(i, stage.name)}: {type}"
            for i, (stage, type) in enumerate(zip(chain.stages, types, strict=True))
        )
        heading = f"Reference with {text.render_bindings(self.bindings)}"
        return text.section(heading, [", ".join(facts), *stages])

    def render_operations(self, *, show_parameters: bool = True) -> str:
        """The trace, as text."""
        return text.render_operations("Reference", self.operations, show_parameters)

    @overload
    def report(
        self,
        target: Target,
        /,
        *args: Any,
        bindings: Bindings | None = None,
        level: Level | None = None,
        check_primitives: bool = True,
        derivatives: bool = True,
    ) -> VerificationReport: ...

    @overload
    def report(
        self,
        target: Target,
        /,
        *args: Any,
        bindings: Sequence[Bindings],
        level: Level | None = None,
        check_primitives: bool = True,
        derivatives: bool = True,
    ) -> MultiVerificationReport: ...

    def report(
        self,
        target: Target,
        /,
        *args: Any,
        bindings: Bindings | Sequence[Bindings] | None = None,
        level: Level | None = None,
        check_primitives: bool = True,
        derivatives: bool = True,
    ) -> VerificationReport | MultiVerificationReport:
        """Trace `target` and compare it with the reference, at the strict level by default.

        `bindings` overrides some symbols; a list or tuple of overrides gives a report for each.
        `check_primitives=False` is another way to write `level="contract"`.
        Custom derivative rules other than JAX's own must match too, unless `derivatives` is false.
        """
        if not check_primitives and level not in (None, "contract"):
            raise DextinyError(f"check_primitives=False means level='contract'; got {level!r}.")
        if level is None:
            level = "strict" if check_primitives else "contract"
        chosen = check_level(level)

        def one(overrides: Bindings) -> VerificationReport:
            reference = self._with(overrides, args)
            graph = reference.subject().trace() if overrides else self._graph
            original = attempt(_subject(reference, target, args))
            outputs = VerificationReport(graph, original, chosen, reference.bindings)
            return outputs._verdict("not JAX's" if derivatives else "none")

        if bindings is None or isinstance(bindings, Mapping):
            return one(bindings or {})
        if not (isinstance(bindings, list | tuple) and bindings):
            raise DextinyError(
                f"bindings must be a mapping, or a list or tuple of at least one; got {bindings!r}."
            )
        return MultiVerificationReport(tuple(map(one, bindings)))

    def verify(self, target: Target, /, *args: Any, **options: Any) -> bool:
        """Whether `report`, given the same arguments, is valid."""
        return bool(self.report(target, *args, **options))

    __call__ = verify

    def assert_matches(self, target: Target, /, *args: Any, **options: Any) -> None:
        """Raise `AssertionError` with the rendered differences unless `report` is valid."""
        __tracebackhide__ = True  # pytest then points at the caller.
        report = self.report(target, *args, **options)
        if not report.valid:
            raise AssertionError(f"the original breaks the contract.\n\n{report.render_diff()}")

    def gradient_report(
        self,
        target: Target,
        /,
        *args: Any,
        mode: Mode = "vjp",
        level: Level = "strict",
        bindings: Bindings | None = None,
    ) -> GradientReport:
        """Compare the graphs of the outputs and their derivatives by the input and weights."""
        reference = self._with({} if bindings is None else bindings, args)
        subjects = reference.subject(), _subject(reference, target, args)
        return gradient_report(*subjects, mode, check_level(level), reference.bindings)

    def verify_gradients(self, target: Target, /, *args: Any, **options: Any) -> bool:
        """Whether `gradient_report`, given the same arguments, is valid."""
        return self.gradient_report(target, *args, **options).valid

    def numerical_report(
        self,
        target: Target,
        /,
        *args: Any,
        sample: Any = None,
        operands: Mapping[Any, Any] | None = None,
        seed: int = 0,
        rtol: float | None = None,
        atol: float | None = None,
        max_elements: int = 1_000_000,
        bindings: Bindings | None = None,
    ) -> NumericalReport:
        """Run both sides on `sample`, or on an input generated from `seed`, and compare values.

        `operands` maps each operand, by name or by object, to the value that `target` uses.
        A target that JAX cannot trace is called on NumPy arrays. The default tolerance suits the
        dtype and scale of the reference's output.
        `max_elements` bounds all inputs together, and each intermediate, before anything runs.
        """
        reference = self._with({} if bindings is None else bindings, args)
        return numerical_report(
            reference,
            _subject(reference, target, args),
            sample=sample,
            operands=operands or {},
            seed=seed,
            tolerance=Tolerance(rtol, atol),
            max_elements=max_elements,
        )

    def verify_numerically(self, target: Target, /, *args: Any, **options: Any) -> bool:
        """Whether `numerical_report`, given the same arguments, is valid."""
        return self.numerical_report(target, *args, **options).valid

    def _with(self, overrides: Bindings, args: Sequence[Any]) -> Reference:
        if not isinstance(overrides, Mapping):
            raise DextinyError(f"expected a mapping of symbols to values; got {overrides!r}.")
        if not overrides:
            return self._reference
        chain, bindings = self._reference.chain, {**self.bindings, **overrides}
        reject_unknown_symbols(chain, bindings, args)
        return Reference(chain, bindings)


def _subject(reference: Reference, target: Target, args: Sequence[Any]) -> Subject:
    first, bindings = reference.input, reference.bindings
    return subject(target, args, Kind.ARGUMENT, first=first, bindings=bindings)
