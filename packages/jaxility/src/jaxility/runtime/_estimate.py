"""An estimator's arguments and results, to and from the C interface."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxility._base import Array, JaxilityError, checks, unknown
from jaxility.manifest import EstimatorRecord, ProblemRecord
from jaxility.runtime._library import Instance
from jaxility.runtime._settings import narrow
from jaxility.runtime._tuning import Call

ESTIMATE_STATUSES = {
    0: "ok",
    1: "max_iterations",
    2: "outlier",
    3: "recovering",
    5: "diverged",
    8: "bad_argument",
}

type Reals = NDArray[Any] | None


@dataclass(frozen=True, eq=False)
class Estimate:
    """What `Controller.observe` and `Controller.estimate` return."""

    x: Array
    """The state. It is finite whatever the status, and each quaternion has unit length."""
    covariance: Array
    """Of the states, with three rows for a quaternion, and then of the estimated parameters."""
    params: dict[str, Array]
    """The estimated parameters by name, with any "disturbance"."""
    status: str
    """One of "ok"; "max_iterations", if it did not settle; "outlier", if an entry was left out;
    "recovering", while a lasting change is followed; or "diverged", if it is not to be used."""
    innovation: Array
    """How far each entry of the measurement lay from its prediction, in standard deviations.
    It is NaN for one that was not measured."""
    outliers: NDArray[np.bool_]
    """For each entry of the measurement, whether it was left out."""
    iterations: int
    """The Gauss-Newton steps that MHE took. It is 0 for the filter."""


def estimator_of(problem: ProblemRecord) -> EstimatorRecord:
    if problem.estimator is None:
        raise JaxilityError("this build has no estimator; give `build` a jaxility.Estimator")
    return problem.estimator


def estimated_parameters(problem: ProblemRecord) -> dict[str, Array]:
    """Zeros of their shapes, in their order."""
    shapes = {parameter.name: parameter.shape for parameter in problem.parameters}
    return {name: np.zeros(shapes[name]) for name in estimator_of(problem).estimated}


class Estimating:
    """Each method checks all that it is given, and changes nothing."""

    def __init__(
        self, c: Instance, problem: ProblemRecord, reals: Callable[[str, Array], NDArray[Any]]
    ) -> None:
        record, self._c, self._problem, self._reals = estimator_of(problem), c, problem, reals
        self._parameters, self._attitudes = estimated_parameters(problem), record.attitudes
        self._ny, self._n = ny, n = len(record.noise), len(record.coordinates)
        self._sizes = {"x": problem.nx - len(record.attitudes)}
        self._sizes |= {name: value.size for name, value in self._parameters.items()}

        shapes = problem.nx, len(record.start) - problem.nx, (n, n), ny
        self._results = [np.zeros(shape, problem.precision) for shape in shapes]
        self._counts = np.zeros(ny + 1, np.intc)
        self._get_estimate = c.bind("get_estimate", *self._results[:3])
        counts = self._counts[:-1], self._counts[-1:]
        self._get_innovation = c.bind("get_innovation", self._results[3], *counts)

    def read(self) -> Estimate:
        status = ESTIMATE_STATUSES[self._get_estimate()]
        self._get_innovation()
        x, values, covariance, innovation = (part.astype(float) for part in self._results)
        params, counts = checks.unflatten(values, self._parameters), self._counts
        return Estimate(x, covariance, params, status, innovation, counts[:-1] > 0, int(counts[-1]))

    def measurement(self, y: object, u: object) -> tuple[bytes, list[Call]]:
        """And the call that tells of `u`, if that is given."""
        y = y.astype(float).filled(np.nan) if isinstance(y, np.ma.MaskedArray) else y
        measured = checks.borrowed_vector("y", y, self._ny, finite=False)
        calls: list[Call] = []
        if u is not None:
            applied = self._reals("u", checks.borrowed_vector("u", u, self._problem.nu))
            calls.append(("set_applied_input", applied.tobytes()))
        return narrow(measured, self._problem.precision).tobytes(), calls

    def estimate(self, x: object, params: object, covariance: object) -> list[Reals]:
        state = None if x is None else checks.vector("x", x, self._problem.nx)
        if state is not None:
            checks.attitudes("x", state, self._attitudes)
        given = {
            "x": state,
            "params": None if params is None else self._values(params),
            "covariance": self._covariance("covariance", covariance, definite=True),
        }
        return self._narrowed(given)

    def noises(self, noise: object, process_noise: object) -> list[Reals]:
        R = None if noise is None else checks.weight("noise", noise, self._ny, definite=True)
        Q = self._covariance("process_noise", process_noise, definite=False)
        return self._narrowed({"noise": R, "process_noise": Q})

    def model(self, z: Array, u: Array) -> list[Array]:
        n, ny, precision = self._n, self._ny, self._problem.precision
        results = [np.zeros(shape, precision) for shape in (len(z), (n, n), ny, (ny, n))]
        self._c.call("propagate", narrow(z, precision), narrow(u, precision), *results[:2])
        self._c.call("measure", narrow(z, precision), *results[2:])
        return [result.astype(float) for result in results]

    def _narrowed(self, given: Mapping[str, Array | None]) -> list[Reals]:
        return [
            None if value is None else self._reals(what, value) for what, value in given.items()
        ]

    def _covariance(self, what: str, given: object, *, definite: bool) -> Array | None:
        if given is None:
            return None
        return checks.covariance(what, given, self._sizes, definite=definite)

    def _values(self, params: object) -> Array:
        values = self.read().params
        for name, value in checks.named_arrays(params).items():
            if name not in values:
                raise unknown("estimated parameter", name, values)
            if value.shape != values[name].shape:
                raise JaxilityError(
                    f"parameter {name!r} must have shape {values[name].shape}; got {value.shape}"
                )
            values[name] = value
        return checks.flatten(values)
