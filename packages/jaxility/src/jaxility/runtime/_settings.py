"""References and parameters from a user, as calls to the C interface's setters."""

from collections.abc import Mapping
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxility._base import Array, JaxilityError, checks, unknown
from jaxility.manifest import Manifest, ProblemRecord
from jaxility.runtime._library import ALL_STAGES
from jaxility.runtime._tuning import Call

_ONE_PARAMETER = "set_parameter", ALL_STAGES


class Setting(NamedTuple):
    setter: str
    stage: int
    values: NDArray[Any]


class Settings:
    """Remembers what it was given: `change` sets all parameters at once, and users name only some,
    and a derivative is taken at the present values, which C cannot be asked for."""

    def __init__(self, manifest: Manifest) -> None:
        self._problem, self._quaternions = manifest.problem, manifest.robot.quaternions
        self._defaults = manifest.problem.defaults
        self.parameters = {name: value.reshape(1, -1) for name, value in self._defaults.items()}
        self.references, self.given_parameters = dict[str, NDArray[Any]](), set[str]()
        starts = accumulate((value.size for value in self._defaults.values()), initial=0)
        self._offsets = dict(zip(self._defaults, starts, strict=False))
        self._targets = {
            name: narrow(self._defaults[name], self._problem.precision).ravel().tolist()
            for name in self._problem.following_targets
        }

    def change(self, x_ref: object, u_ref: object, params: object) -> list[Setting]:
        """A stage at a time and all parameters together, as the protocol and ABI 1 take them.

        Checks all three first, so that an error changes nothing.
        """
        changes = {f"set_{kind}_reference": rows for kind, rows in self._references(x_ref, u_ref)}
        if params is not None and (updated := self.parameters | self._by_stage(params)):
            stages = max(map(len, updated.values()))
            columns = [np.broadcast_to(rows, (stages, rows.shape[1])) for rows in updated.values()]
            changes["set_parameters"] = self.reals("params", np.hstack(columns))
            self.parameters = updated
        return [
            Setting(setter, stage if values.size > row.size else ALL_STAGES, row)
            for setter, values in changes.items()
            for stage, row in enumerate(np.atleast_2d(values))
        ]

    def change_in_bulk(self, x_ref: object, u_ref: object, params: object) -> list[Call]:
        """The same in one call for each thing that is given."""
        references = self._references(x_ref, u_ref)
        calls: list[Call] = [
            (f"set_{kind}_preview", rows.tobytes())
            if rows.ndim == 2
            else (f"set_{kind}_reference", ALL_STAGES, rows.tobytes())
            for kind, rows in references
        ]
        if params is not None:
            for name, rows in (given := self._by_stage(params)).items():
                if self._problem.gaits:
                    refuse_the_gaits_own(name)
                refuse_the_estimators_own(self._problem, name)
                if values := self._narrowed("params", rows).tobytes():
                    setter = ("set_parameter_preview",) if len(rows) > 1 else _ONE_PARAMETER
                    calls.append((*setter, self._offsets[name], values))
            self.parameters.update(given)
            self.given_parameters.update(given)
        self.references.update(references)
        return calls

    def _references(self, x_ref: object, u_ref: object) -> list[tuple[str, NDArray[Any]]]:
        problem, given = self._problem, []
        if x_ref is not None:
            states = checks.reference("x_ref", x_ref, problem.horizon + 1, problem.nx)
            checks.attitudes("x_ref", states, self._quaternions)
            given.append(("state", self._narrowed("x_ref", states)))
        if u_ref is not None:
            inputs = checks.reference("u_ref", u_ref, problem.horizon, problem.nu)
            given.append(("input", self._narrowed("u_ref", inputs)))
        return given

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
        rows, stages = {}, self._problem.horizon + 1 if self._problem.controls else 1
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
            if self._problem.gaits:
                _check_command(name, value, len(self._problem.gaits))
            rows[name] = value.reshape(1 if value.shape == shape else stages, -1)
            if name in self._targets:
                rows[name] = self._as_given(rows[name], self._targets[name])
        return rows

    def _as_given(self, rows: Array, built: list[float]) -> Array:
        """C takes a target's built value to mean "not given", until it has seen another. So the
        first stage gets the nearest other one."""
        first = narrow(rows[0], self._problem.precision)
        if first.tolist() != built:
            return rows
        return np.vstack([np.nextafter(first, first.dtype.type(np.inf)), rows[1:]])

    def _narrowed(self, what: str, values: Array) -> NDArray[Any]:
        """`reals`, of what is finite and ours."""
        if self._problem.precision == "float64":
            return values
        narrowed = narrow(values, self._problem.precision)
        return narrowed if checks.all_finite(narrowed) else self.reals(what, values)

    def reals(self, what: str, values: Array) -> NDArray[Any]:
        """In the controller's precision."""
        narrowed = narrow(values, self._problem.precision)
        if (np.isfinite(values) & ~np.isfinite(narrowed)).any():
            raise JaxilityError(f"{what} holds a number too large for {self._problem.precision}")
        return narrowed


def _check_command(name: str, value: Array, gaits: int) -> None:
    if name == "gait" and float(value) not in range(gaits):
        raise JaxilityError(f"gait must be a whole number from 0 to {gaits - 1}; got {value:g}")
    if name == "friction" and (value < 0).any():
        raise JaxilityError(f"friction must not be negative; got {value.min():g}")


def refuse_the_gaits_own(parameter: str) -> None:
    if parameter in ("contact", "feet"):
        raise JaxilityError(
            f"the gait makes the parameter {parameter!r}. Command it with 'velocity' and 'gait', "
            "or build without one."
        )


def refuse_the_estimators_own(problem: ProblemRecord, parameter: str) -> None:
    if parameter in problem.estimated:
        raise JaxilityError(
            f"the parameter {parameter!r} is estimated. To say what it is, use `set_estimate`."
        )


@np.errstate(over="ignore")
def narrow(values: Array, precision: str) -> NDArray[Any]:
    return values.astype(precision, order="C")
