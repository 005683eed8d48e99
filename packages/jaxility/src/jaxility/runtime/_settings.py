"""References and parameters from a user, as calls to the C interface's setters."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxility._base import Array, JaxilityError, checks, unknown
from jaxility.manifest import Manifest, System
from jaxility.runtime._library import ALL_STAGES
from jaxility.runtime._tuning import Call


class Setting(NamedTuple):
    setter: str
    stage: int
    values: NDArray[Any]


def _parameters_of(system: System) -> dict[str, Array]:
    return {p.name: np.reshape(np.array(p.value, float), p.shape) for p in system.parameters}


class Settings:
    """Remembers the parameters, since C takes them all at once and users name only some."""

    def __init__(self, manifest: Manifest) -> None:
        self._problem, self._quaternions = manifest.problem, manifest.robot.quaternions
        self._defaults = _parameters_of(manifest.problem)
        self._parameters = {name: value.reshape(1, -1) for name, value in self._defaults.items()}

    def change(self, x_ref: object, u_ref: object, params: object) -> list[Setting]:
        """Checks all three first, so that an error changes nothing."""
        problem, changes = self._problem, {}
        if x_ref is not None:
            states = checks.reference("x_ref", x_ref, problem.horizon + 1, problem.nx)
            checks.attitudes("x_ref", states, self._quaternions)
            changes["set_state_reference"] = self.reals("x_ref", states)
        if u_ref is not None:
            inputs = checks.reference("u_ref", u_ref, problem.horizon, problem.nu)
            changes["set_input_reference"] = self.reals("u_ref", inputs)
        if params is not None and (updated := self._parameters | self._by_stage(params)):
            stages = max(map(len, updated.values()))
            columns = [np.broadcast_to(rows, (stages, rows.shape[1])) for rows in updated.values()]
            changes["set_parameters"] = self.reals("params", np.hstack(columns))
            self._parameters = updated
        return [
            Setting(setter, stage if values.size > row.size else ALL_STAGES, row)
            for setter, values in changes.items()
            for stage, row in enumerate(np.atleast_2d(values))
        ]

    def change_each(self, x_ref: object, u_ref: object, params: object) -> Sequence[Call]:
        """The same, but beside a network's weights each parameter is set by itself."""
        if params is None or not self._problem.shared_parameters:
            return self.change(x_ref, u_ref, params)
        starts = accumulate((value.size for value in self._defaults.values()), initial=0)
        offsets = dict(zip(self._defaults, starts, strict=False))
        return [
            ("set_parameter", stage if len(rows) > 1 else ALL_STAGES, offsets[name], row)
            for name, rows in self._by_stage(params).items()
            for stage, row in enumerate(self.reals("params", rows))
            if row.size
        ] + list[Call](self.change(x_ref, u_ref, None))

    def guess(self, x: object, u: object) -> list[NDArray[Any] | None]:
        if x is None and u is None:
            raise JaxilityError("a guess needs x, u or both")
        problem, rows = self._problem, list[NDArray[Any] | None]()
        shapes = (problem.horizon + 1, problem.nx), (problem.horizon, problem.nu)
        for name, given, shape in zip("xu", (x, u), shapes, strict=True):
            what = f"the guess's {name}"
            if given is None:
                rows.append(None)
                continue
            values = np.broadcast_to(checks.reference(what, given, *shape), shape)
            checks.attitudes(what, values, self._quaternions if name == "x" else ())
            rows.append(self.reals(what, values))
        return rows

    def _by_stage(self, params: object) -> dict[str, Array]:
        if not isinstance(params, Mapping):
            raise JaxilityError(f"params must map names to values; got {params!r}")
        rows, stages = {}, self._problem.horizon + 1
        for name, given in params.items():
            if name not in self._defaults:
                raise unknown("parameter", name, self._defaults)
            shape, value = self._defaults[name].shape, checks.array(f"parameter {name!r}", given)
            if name in self._problem.shared_parameters and value.shape != shape:
                raise JaxilityError(
                    f"parameter {name!r} has one value for all stages, so it must have shape "
                    f"{shape}; got shape {value.shape}. For one value per stage, build with a list "
                    "in the option shared_params that leaves it out."
                )
            if value.shape not in (shape, (stages, *shape)):
                raise JaxilityError(
                    f"parameter {name!r} must have shape {shape}, or {(stages, *shape)} for one "
                    f"value per stage; got shape {value.shape}"
                )
            if name in self._problem.following_targets and np.all(value == self._defaults[name]):
                # C takes the built value to mean "not given", so give the nearest other one.
                real = np.dtype(self._problem.precision).type
                value = np.nextafter(value.astype(real), real(np.inf)).astype(np.float64)
            rows[name] = value.reshape(1 if value.shape == shape else stages, -1)
        return rows

    def reals(self, what: str, values: Array) -> NDArray[Any]:
        """In the controller's precision."""
        narrowed = narrow(values, self._problem.precision)
        if (np.isfinite(values) & ~np.isfinite(narrowed)).any():
            raise JaxilityError(f"{what} holds a number too large for {self._problem.precision}")
        return narrowed


def narrow(values: Array, precision: str) -> NDArray[Any]:
    with np.errstate(over="ignore"):
        return values.astype(precision, order="C")
