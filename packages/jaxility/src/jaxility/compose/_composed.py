"""A policy and its composition, on their way through a build."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from jaxility._base import Array, JaxilityError
from jaxility._problem import Problem
from jaxility.compose._composition import Box, Composition, Guard, guard_for, input_sizes
from jaxility.compose._exports import read_exports
from jaxility.compose._shapes import check_shapes
from jaxility.lowering import Program
from jaxility.policy import ExpectedActions, Function, expect_actions, find_policy, trace

_POINTS = 64


@dataclass(frozen=True)
class Composed:
    guard: Guard
    exports: Mapping[str, bytes]
    function: Function | None
    program: Program | None
    """Of the function, if there is one to compile in."""

    def expect(self, problem: Problem) -> ExpectedActions | None:
        if self.function is None:
            return None
        rng, guard = np.random.default_rng(0), self.guard
        x = (guard.x_min, guard.x_max), (problem.x_min, problem.x_max), problem.x_ref
        u = (guard.u_min, guard.u_max), (problem.u_min, problem.u_max), problem.u_ref
        points = [_sample(*(x if name.startswith("x") else u), rng) for name in guard.inputs]
        return expect_actions(self.function, points)

    def summary(self, dt: float) -> list[str]:
        guard = self.guard
        source = f"{self.program.weights:,} weights in C" if self.program else "run outside"
        lines = [f"{source}; {guard.mode} at {1 / (guard.period * dt):.6g} Hz"]
        lines += [f"carries {name}" for name in self.exports]
        limits = guard.x_min, guard.x_max, guard.u_min, guard.u_max, guard.max_deviation
        if np.isinf(np.concatenate(limits)).all():
            lines.append(
                "no envelope: any action within the controller's bounds and constraints may act"
            )
        return lines


def compose_with(problem: Problem, policy: object, composition: object) -> Composed | None:
    if policy is None and composition is None:
        return None
    if not isinstance(composition, Composition):
        raise JaxilityError(
            "a policy needs a composition that says where it may act, such as "
            f"jaxility.Composition(max_deviation=5); got {composition!r}"
        )
    found = None if policy is None else find_policy(policy)
    function, own = (None, [found]) if isinstance(found, Path) else (found, [])
    if function is None and "u_controller" in composition.inputs:
        raise JaxilityError("only a compiled policy can take u_controller, which a step computes")
    sizes = input_sizes(composition.inputs, problem.nx, problem.nu)

    def check(file: Path, content: bytes) -> None:
        check_shapes(file, content, sizes if file in own else None, problem.nu)

    exports = read_exports([*own, *map(Path, composition.files)], check)
    program = None if function is None else trace(function, sizes, problem.nu)
    bounds = (problem.x_min, problem.x_max), (problem.u_min, problem.u_max)
    return Composed(guard_for(composition, problem.grid.dt, *bounds), exports, function, program)


def _sample(envelope: Box, bounds: Box, reference: Array, rng: np.random.Generator) -> Array:
    """Near the reference and far from it, inside both boxes, and exact in float32."""
    lower, upper = np.maximum(envelope[0], bounds[0]), np.minimum(envelope[1], bounds[1])
    centre = np.clip(reference, lower, upper)
    reach = np.resize([0.01, 0.3, 1, 10], _POINTS)[:, None] * (1 + np.abs(centre))
    points = rng.uniform(np.maximum(centre - reach, lower), np.minimum(centre + reach, upper))
    return np.asarray(points.astype(np.float32), np.float64)
