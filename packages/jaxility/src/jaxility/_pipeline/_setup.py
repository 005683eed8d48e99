"""How a build is to be made, whatever its problem."""

from dataclasses import dataclass
from typing import Any

from jaxility._base import checks, choose
from jaxility.backends import Backend, Feature, find_backend
from jaxility.targets import Precision, Target, Toolchain, find_target, find_toolchain, with_budget


@dataclass(frozen=True)
class Setup:
    backend: Backend
    precision: Precision
    target: Target
    toolchain: Toolchain
    recorder: int | None = None
    """The steps that a flight recorder keeps."""


def choose_setup(
    target: object,
    budget: object,
    backend: object,
    precision: object,
    toolchain: object,
    recorder: object = None,
) -> Setup:
    profile = with_budget(find_target(target), budget)
    narrow = profile.precision == "float32" and Feature.FLOAT32 in find_backend(backend).features
    default = "float32" if narrow else "float64"
    chosen: Any = choose("precision", precision or default, ("float32", "float64"))
    needs = [Feature.FLOAT32] if chosen == "float32" else []
    steps = None if recorder is None else checks.integer("recorder", recorder, 1, 10**7)
    solver = find_backend(backend, *needs, *[Feature.RECORDER] * bool(steps))
    return Setup(solver, chosen, profile, find_toolchain(profile, toolchain), steps)
