import itertools
import re
from collections.abc import Mapping
from typing import Any

from jaxility._base import JaxilityError, reporting
from jaxility._codegen import Implementation
from jaxility._problem import Problem
from jaxility.backends._backend import Backend, find_backend
from jaxility.backends._features import Feature
from jaxility.backends.acados._dependency import TARGET_DIR
from jaxility.backends.acados._dynamics import grid_parameters
from jaxility.backends.acados._generate import generate
from jaxility.backends.acados._installation import find_acados
from jaxility.backends.acados._ocp import formulate
from jaxility.targets import Target

_MODES = ("SPEED_ABS", "SPEED", "BALANCE")
_X86_KERNELS = {32: "X64_INTEL_HASWELL", 64: "X64_INTEL_SKYLAKE_X"}
"""By the bytes in a vector."""


class Acados(Backend):
    name = "acados"
    features = frozenset({Feature.TUNING})
    located_by = TARGET_DIR

    def check_installed(self) -> None:
        find_acados()

    def generate(self, problem: Problem, precision: str, target: Target) -> Implementation:
        find_backend(self.name, *[Feature.LEGS] * problem.method.shifts)
        find_backend(self.name, *[Feature.ESTIMATION] * bool(problem.estimation))
        return generate(problem, target)

    def check_race(self, target: Target) -> None:
        header = find_acados().root / "include/blasfeo/include/blasfeo_target.h"
        with reporting(f"read {header}"):
            kernels = re.findall(r"#define TARGET_(\w+)", header.read_text())[0]
        wanted = _X86_KERNELS.get(target.vector_bytes) if target.architecture == "x86_64" else None
        if wanted and kernels != wanted:
            raise JaxilityError(
                f"a race needs the same instructions on both sides, and this acados has BLASFEO's "
                f"{kernels} kernels. For {target.name}, build it with -DBLASFEO_TARGET={wanted}."
            )

    def tunings(self, problem: Problem) -> Mapping[str, int]:
        horizon = problem.grid.horizon
        condensed = sorted({max(horizon // size, 1) for size in (1, 2, 3, 4, 5, 10, horizon)})
        return {
            f"cond_N={stages}, {mode}, warm_start={warm}": stages << 8 | number << 4 | warm
            for stages, (number, mode), warm in itertools.product(
                condensed, enumerate(_MODES), (0, 2)
            )
        }

    def formulation(self, problem: Problem) -> Any:
        if not isinstance(problem, Problem):
            raise JaxilityError(f"expected the Problem that a template returns; got {problem!r}")
        if grid_parameters(problem).size:
            raise JaxilityError(
                "an AcadosOcp cannot hold these time_steps, as they would be parameters of "
                "each stage. Give horizon instead, or build with backend='acados'."
            )
        return formulate(problem, find_acados()).ocp
