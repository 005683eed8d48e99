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

    `measure(x)` or `measure(x, params)` returns what the sensors say; it may also be a list of the
    states' names. `noise` is the covariance of that, `process_noise` of what a sample adds to the
    state, and `covariance` of `x0`, which is by default the build's `x_ref`. Each is a number, a
    diagonal or a matrix. The last two also cover the parameters named in `params` and then, with
    `disturbance="input"`, a disturbance on each input; or they map "x" and those names to blocks.
    `bounds` maps the same names to (lower, upper).

    An entry more than `gate` standard deviations from its prediction is left out, until that has
    happened `patience` times. After `timeout` samples with no measurement, the estimate has
    diverged. `unseen` names states that need not be observable, and `quaternions` lists where each
    starts in the measurement, if the build cannot tell.

    MHE fits the last `horizon` intervals, until a step is within `tolerance` standard deviations or
    it has taken its `iterations`. `loss` is "squared", "huber" or "cauchy".
    """

    measure: Callable[..., ArrayLike] | Sequence[str]
    _: KW_ONLY
    noise: ArrayLike
    process_noise: Covariance
    x0: ArrayLike | None = None
    covariance: Covariance = 1
    method: str = "EKF"
    horizon: int | None = None
    params: Sequence[str] = ()
    disturbance: str | None = None
    bounds: Mapping[str, tuple[ArrayLike | None, ArrayLike | None]] | None = None
    gate: float = 5
    patience: int = 3
    timeout: float | None = None
    unseen: Sequence[str] = ()
    quaternions: Sequence[int] | None = None
    loss: str = "squared"
    loss_scale: float | None = None
    iterations: int | None = None
    tolerance: float | None = None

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
