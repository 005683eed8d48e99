"""What a user says of an estimator."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxility._base import JaxilityError, checks, choose
from jaxility.templates._terms import argument_count

MAX_WINDOW = 500
LOSS_SCALES = {"squared": 1.0, "huber": 1.345, "cauchy": 2.385}
"""With these, a robust loss keeps 95% of least squares' efficiency under Gaussian noise."""

type Covariance = ArrayLike | Mapping[str, ArrayLike]


@dataclass(frozen=True, eq=False)
class Estimator:
    """From measurements to the state, by an extended Kalman filter or by moving-horizon estimation.

    A covariance is a number, a diagonal or a matrix. That of the estimate has rows for the states,
    with three for a quaternion, then for `params`, then for the disturbance. It may also map "x",
    those parameters' names and "disturbance" to blocks.
    """

    measure: Callable[..., ArrayLike] | Sequence[str]
    """What the sensors say: `h(x)` or `h(x, params)` in JAX, or a list of the states' names."""
    _: KW_ONLY
    noise: ArrayLike
    """The covariance of a measurement. It must be positive definite."""
    process_noise: Covariance
    """The covariance that one sample adds to the estimate's error. It may be singular."""
    x0: ArrayLike | None = None
    """The estimate before the first measurement. By default it is the build's `x_ref`."""
    covariance: Covariance | None = None
    """The covariance of that first estimate. It must be positive definite. By default a standard
    deviation is 1 for a state, 30% of a parameter's built value or else 1, and a quarter of an
    input's range or else 1 for its disturbance."""
    method: str = "EKF"
    """Either "EKF" or "MHE"."""
    horizon: int | None = None
    """The intervals that MHE fits: 10 by default, and at most 500."""
    params: Sequence[str] = ()
    """The names of the parameters to estimate. They start at their built values."""
    disturbance: str | None = None
    """With "input", a parameter named `disturbance` is added to the input and estimated."""
    bounds: Mapping[str, tuple[ArrayLike | None, ArrayLike | None]] | None = None
    """Maps "x" and estimated parameters' names to `(lower, upper)`. For MHE, "x" has the robot's
    hard limits by default. A parameter that the model divides by keeps its sign, and at least a
    twentieth of its built size. The filter only clips its estimate to them."""
    gate: float = 5
    """An entry more than this many standard deviations from its prediction is an outlier, and is
    left out. An infinite gate takes every finite entry."""
    patience: int = 3
    """Once an entry has been an outlier this many times more often than not, the change is taken
    to be real."""
    timeout: float | None = None
    """After this many samples with no entry taken, the estimate has diverged. The default is 100,
    or a second's worth if that is more. It may be infinite."""
    unseen: Sequence[str] = ()
    """The names of states and parameters that need not be observable."""
    quaternions: Sequence[int] | None = None
    """Where each quaternion starts in the measurement. By default the build finds them."""
    loss: str = "squared"
    """Or "huber" or "cauchy", under which a large residual counts for less."""
    loss_scale: float | None = None
    """Where a robust loss parts from the square, in standard deviations. The default is 1.345 for
    "huber" and 2.385 for "cauchy"."""
    iterations: int | None = None
    """The most Gauss-Newton steps that MHE takes in a sample: 20 by default. With 1, it does not
    check that they have settled."""
    tolerance: float | None = None
    """MHE stops when a step is within this many standard deviations: 0.01 by default."""

    def __post_init__(self) -> None:
        fields = vars(self)
        if not callable(self.measure):
            fields["measure"] = _names("measure, if it is not a function,", self.measure)
        elif not argument_count(self.measure, 1):
            raise JaxilityError(
                f"measure must be a function h(x) or h(x, params); got {self.measure!r}"
            )
        fields["params"] = _names("params", self.params)
        fields["unseen"] = _names("unseen", self.unseen)
        if len(set(self.params)) < len(self.params):
            raise JaxilityError(f"params names a parameter twice; got {self.params!r}")
        if self.disturbance is not None:
            fields["disturbance"] = choose("disturbance", self.disturbance, ["input"])
        if not isinstance(self.bounds, Mapping | None):
            raise JaxilityError(f"bounds must map names to (lower, upper); got {self.bounds!r}")
        if not isinstance(self.quaternions, Iterable | None):
            raise JaxilityError(
                f"quaternions must list where each starts; got {self.quaternions!r}"
            )

        if not is_infinite(self.gate):
            fields["gate"] = checks.positive("gate", self.gate)
        fields["patience"] = checks.integer("patience", self.patience, 0, 1_000_000)
        if self.timeout is not None and not is_infinite(self.timeout):
            fields["timeout"] = checks.integer("timeout", self.timeout, 1, checks.UNLIMITED)
        fields["loss"] = choose("loss", self.loss, LOSS_SCALES)
        for name in ("loss_scale", "tolerance"):
            if fields[name] is not None:
                fields[name] = checks.positive(name, fields[name])
        for name, most in (("horizon", MAX_WINDOW), ("iterations", 10_000)):
            if fields[name] is not None:
                fields[name] = checks.integer(name, fields[name], 1, most)
        fields["method"] = choose("method", self.method, ("EKF", "MHE"))
        for name in ("horizon", "iterations", "tolerance"):
            if self.method == "EKF" and fields[name] is not None:
                raise JaxilityError(f'the EKF has no {name}; leave it out, or give method="MHE"')


def is_infinite(value: object) -> bool:
    return isinstance(value, float) and value == np.inf


def _names(what: str, given: Any) -> tuple[str, ...]:
    names = (given,) if isinstance(given, str) or not isinstance(given, Iterable) else tuple(given)
    if isinstance(given, Mapping) or not all(isinstance(name, str) for name in names):
        raise JaxilityError(f"{what} must be a list of names; got {given!r}")
    return names
