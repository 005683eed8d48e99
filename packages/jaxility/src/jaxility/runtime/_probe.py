"""A compiled controller's model, at points and settings of the caller's choosing."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxility._base import Array, checks
from jaxility.runtime._controller import Controller
from jaxility.runtime._library import ALL_STAGES
from jaxility.runtime._settings import narrow


class Probe:
    """It changes its controller's settings. An answer is NaN where C refuses the point."""

    def __init__(self, controller: Controller) -> None:
        self._c, self._problem = controller._c, controller.manifest.problem
        self._linear = self._problem.operating_point is not None
        self._told = b""

    @property
    def has_dynamics(self) -> bool:
        """The nonlinear ones. LQR has them where it linearises, if that follows the references."""
        follows = {"x_op", "u_op"} <= set(self._problem.following)
        predicts = not self._problem.instantaneous and (follows or not self._linear)
        return predicts or self._problem.estimator is not None

    def holding(self, x_ref: Array) -> Array:
        """The input reference that follows this one."""
        u_ref = self._empty(self._problem.nu)
        self._c.call("set_state_reference", ALL_STAGES, self._reals(x_ref))
        self._c.call("get_reference", None, u_ref)
        return u_ref.astype(float)

    def next_state(self, x: Array, u: Array, params: Mapping[str, Array]) -> Array:
        self._tell(params)
        if estimator := self._problem.estimator:
            z = self._values(x, params)
            return self._ask("propagate", len(estimator.start), z, u)[: len(x)]
        if self._linear and not self._refer(x, u):
            return np.full(len(x), np.nan)
        return self._ask("predict", len(x), x, u, slopes=2)

    def measure(self, x: Array, params: Mapping[str, Array]) -> Array:
        assert self._problem.estimator is not None
        self._tell(params)
        return self._ask("measure", len(self._problem.estimator.noise), self._values(x, params))

    def evaluate(
        self,
        x: Array,
        u: Array,
        last_u: Array,
        x_ref: Array,
        u_ref: Array,
        params: Mapping[str, Array],
    ) -> Array:
        """The first stage's cost for each unit of time, and then its constraints."""
        self._refer(x_ref, u_ref)
        self._tell(params)
        self._c.attempt("set_applied_input", self._reals(last_u))
        rows = sum(len(constraint.lower) for constraint in self._problem.constraints)
        values = self._ask("evaluate", 1 + rows, x, u)
        values[0] /= self._problem.grid.time_steps[0]
        return values

    def _refer(self, x_ref: Array, u_ref: Array) -> bool:
        references = ("set_state_reference", x_ref), ("set_input_reference", u_ref)
        return all(self._c.attempt(n, ALL_STAGES, self._reals(v)) == "ok" for n, v in references)

    def _tell(self, params: Mapping[str, Array]) -> None:
        if (values := self._reals(checks.flatten(params)).tobytes()) != self._told:
            self._c.call("set_parameters", ALL_STAGES, values)
            self._told = values

    def _values(self, x: Array, params: Mapping[str, Array]) -> Array:
        return np.append(x, checks.flatten({n: params[n] for n in self._problem.estimated}))

    def _ask(self, name: str, size: int, *point: Array, slopes: int = 1) -> Array:
        answer = self._empty(size)
        status = self._c.attempt(name, *map(self._reals, point), answer, *[None] * slopes)
        return answer.astype(float) if status == "ok" else np.full(size, np.nan)

    def _reals(self, values: Array) -> NDArray[Any]:
        return narrow(values, self._problem.precision)

    def _empty(self, size: int) -> NDArray[Any]:
        return np.zeros(size, self._problem.precision)
