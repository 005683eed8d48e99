"""References and parameters from a user, as calls to the C interface's setters."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxility import _checks
from jaxility._checks import Array
from jaxility._errors import JaxilityError
from jaxility.manifest._records import ProblemRecord, System
from jaxility.runtime._library import ALL_STAGES


class Setting(NamedTuple):
    setter: str
    stage: int | None
    values: NDArray[Any]


def parameters_of(system: System) -> dict[str, Array]:
    return {p.name: np.reshape(np.array(p.value, float), p.shape) for p in system.parameters}


class Settings:
    """Remembers the parameters, since C takes them all at once and users name only some."""

    def __init__(self, problem: ProblemRecord) -> None:
        self._problem = problem
        self._parameters = parameters_of(problem)

    def change(self, x_ref: object, u_ref: object, params: object) -> list[Setting]:
        """Checks all three before it yields anything, so that an error changes nothing."""
        problem, settings = self._problem, []
        for what, setter, given, stages, size in (
            ("x_ref", "set_state_reference", x_ref, problem.horizon + 1, problem.nx),
            ("u_ref", "set_input_reference", u_ref, problem.horizon, problem.nu),
        ):
            if given is not None:
                values = self.reals(what, _checks.reference(what, given, stages, size))
                rows = enumerate(values) if values.ndim == 2 else [(ALL_STAGES, values)]
                settings += [Setting(setter, stage, row) for stage, row in rows]
        if params is not None:
            updated = _checks.parameters(params, self._parameters)
            values = self.reals("params", _checks.flatten(updated))
            settings.append(Setting("set_parameters", None, values))
            self._parameters = updated
        return settings

    def reals(self, what: str, values: Array) -> NDArray[Any]:
        """In the controller's precision."""
        narrowed = narrow(values, self._problem.precision)
        if (np.isfinite(values) & ~np.isfinite(narrowed)).any():
            raise JaxilityError(f"{what} holds a number too large for {self._problem.precision}")
        return narrowed


def narrow(values: Array, precision: str) -> NDArray[Any]:
    with np.errstate(over="ignore"):
        return values.astype(precision, order="C")
