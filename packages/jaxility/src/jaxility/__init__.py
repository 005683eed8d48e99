"""Compile JAX dynamics into a fast, signed C controller."""

import importlib
from typing import TYPE_CHECKING, Any

from jaxility._errors import JaxilityError, MissingToolError, ModelWarning, VerificationError

if TYPE_CHECKING:
    from jaxility import compose, lowering, manifest, policy, targets, templates, zoo
    from jaxility._artifact import Artifact
    from jaxility._build import build
    from jaxility._load import load
    from jaxility._scenario import Scenario
    from jaxility._verify import Verification, verify
    from jaxility.bench._benchmark import Benchmark, benchmark
    from jaxility.compose import Composition
    from jaxility.hil._lock_step import HilResult, run_hil
    from jaxility.robot import ArticulatedRobot, CentroidalRobot, Robot, attitude_error
    from jaxility.runtime._controller import Controller, Plan, Step
    from jaxility.simulation._loop import Simulation, simulate
    from jaxility.templates import Constraint, Cost, Task

__all__ = [
    "ArticulatedRobot",
    "Artifact",
    "Benchmark",
    "CentroidalRobot",
    "Composition",
    "Constraint",
    "Controller",
    "Cost",
    "HilResult",
    "JaxilityError",
    "MissingToolError",
    "ModelWarning",
    "Plan",
    "Robot",
    "Scenario",
    "Simulation",
    "Step",
    "Task",
    "Verification",
    "VerificationError",
    "attitude_error",
    "benchmark",
    "build",
    "compose",
    "load",
    "lowering",
    "manifest",
    "policy",
    "run_hil",
    "simulate",
    "targets",
    "templates",
    "verify",
    "zoo",
]

# Imported on first use, so that `load`, `verify` and `--help` never wait for JAX.
_MODULES = {
    "_artifact": ("Artifact",),
    "_build": ("build",),
    "_load": ("load",),
    "_scenario": ("Scenario",),
    "_verify": ("Verification", "verify"),
    "bench._benchmark": ("Benchmark", "benchmark"),
    "compose": ("Composition",),
    "hil._lock_step": ("HilResult", "run_hil"),
    "robot": ("ArticulatedRobot", "CentroidalRobot", "Robot", "attitude_error"),
    "templates": ("Constraint", "Cost", "Task"),
    "runtime._controller": ("Controller", "Plan", "Step"),
    "simulation._loop": ("Simulation", "simulate"),
}


def _import(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    if name in __all__:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


if not TYPE_CHECKING:
    __getattr__ = _import


def __dir__() -> list[str]:
    return __all__
