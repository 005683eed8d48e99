"""What a build says as it goes."""

import sys
from collections.abc import Callable

from jaxility._codegen import Work
from jaxility._pipeline._compile import Binaries
from jaxility._pipeline._setup import Setup
from jaxility._problem import Problem
from jaxility.targets import Dependency


class Log:
    def __init__(self, progress: Callable[[str], None] | None) -> None:
        self._lines: list[str] = []
        self._progress = progress

    def __call__(self, step: str, text: str) -> None:
        self._lines.append(f"{step:<9} {text}")
        if self._progress:
            self._progress(self._lines[-1])

    def text(self) -> str:
        return "".join(f"{line}\n" for line in self._lines)

    def announce_key(self, text: str) -> None:
        self("key", text)
        if not self._progress:
            print(f"jaxility: {text}", file=sys.stderr)

    def problem(self, problem: Problem, precision: str) -> None:
        hierarchy = problem.hierarchy
        operations = (hierarchy.model if hierarchy else problem.dynamics).function.n_instructions()
        self(
            "lower", f"{problem.name}: nx={problem.nx}, nu={problem.nu}, {operations:,} operations"
        )
        if hierarchy:
            sizes = ", ".join(map(str, hierarchy.level_sizes))
            levels = f"{len(hierarchy.variable_units)} variables, levels of {sizes} rows"
            self("template", f"{problem.template}: {levels}, {precision}")
            return
        scheme, counts = problem.integrator, sorted(set(problem.stage_substeps))
        if scheme and (scheme.name != "rk4" or max(scheme.substeps, *counts) > 1):
            steps = f"{scheme.substeps} {scheme.title} step{'s' * (scheme.substeps > 1)}"
            each = f"{counts[0]} to {counts[-1]}" if len(counts) > 1 else counts[0]
            stages = "" if problem.grid.uniform else f", and {each} a stage"
            self("lower", f"{steps} a sample{stages}")
        kinks = problem.dynamics.nonsmooth + (problem.terms.nonsmooth if problem.terms else ())
        for kink in dict.fromkeys(kink for kink in kinks if kink.source):
            self("lower", f"non-smooth: {kink.operation} at {kink.source}")
        most, kind = (
            problem.method.iterations,
            "safeguarded" if problem.method.safeguarded else "SQP",
        )
        method = "one real-time iteration" if most == 1 else f"up to {most} {kind} iterations"
        grid = problem.grid
        facts = [
            f"horizon {grid.horizon}" + f" over {sum(grid.time_steps):g} s" * (not grid.uniform),
            *[f"delay {grid.delay}"] * (grid.delay > 0),
            method,
            *["exact Hessian"] * (problem.method.hessian == "exact"),
            precision,
        ]
        self(
            "template",
            f"{problem.template}: {', '.join(facts if problem.controls else facts[-1:])}",
        )

    def work(self, most: Work) -> None:
        self(
            "work",
            f"a step takes at most {most.iterations:,} iterations, {most.qp_iterations:,} QP "
            f"iterations and {most.factorisations:,} factorisations",
        )

    def memory(self, binaries: Binaries, dependency: Dependency | None, setup: Setup) -> None:
        used, budget = binaries.footprint, setup.target.budget
        if dependency:
            name, variable = dependency.name, dependency.located_by
            unlinked = f"; compiled only, as {variable} names no {name} for this target"
            heap = "; its heap and stack are not counted against the budget" * bool(budget.ram)
            self(
                name, f"version {dependency.version}" + (heap if dependency.libraries else unlinked)
            )
        elif budget.flash is not None or used.stack is not None:
            stack = "" if used.stack is None else f", of which the stack is at most {used.stack:,}"
            self(
                "memory", f"flash {used.flash:,} bytes; RAM {used.ram:,}{stack}; fits {budget.part}"
            )
        if binaries.software_doubles and setup.precision == "float32":
            routines = ", ".join(binaries.software_doubles)
            self("memory", f"the C library does double arithmetic: {routines}")
