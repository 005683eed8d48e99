"""What a user declares about a policy, and the guard that it comes to for a problem."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from jaxility._base import Array, JaxilityError, PathLike, as_path, checks, choose

INPUTS = ("x", "x_ref", "u_controller", "u_last")
_MOST_SAMPLES = 1_000_000

type Box = tuple[Array, Array]


@dataclass(frozen=True, eq=False, kw_only=True)
class Composition:
    """How a policy runs beside the controller, and the envelope in which it may act.

    Each limit is a vector or one number for all, and `None` leaves it open. The controller's own
    bounds and constraints always count as part of the envelope.
    """

    mode: Literal["replace", "residual"] = "replace"
    """Whether the action takes the place of the controller's input, or is added to it."""
    rate: float | None = None
    """In hertz: the controller's, which is the default, divided by a whole number.

    An action is held until the next, and checked in every cycle.
    """
    inputs: Sequence[str] = ("x",)
    """The policy's arguments, in order, from "x", "x_ref", "u_controller" and "u_last".

    "x_ref" is that of stage 0, and "u_controller" is this cycle's. "u_last" is the input last
    returned, or zeros after a reset.
    """
    x_min: ArrayLike | None = None
    """With `x_max`, the states in which the policy may act."""
    x_max: ArrayLike | None = None
    u_min: ArrayLike | None = None
    """With `u_max`, the inputs that it may cause. In residual mode that is the sum."""
    u_max: ArrayLike | None = None
    max_deviation: ArrayLike | None = None
    """The furthest that the input may be from the controller's."""
    hysteresis: int = 10
    """After a fallback, the steps in a row that the policy must pass before it acts again."""
    max_age: int | None = None
    """The age in samples past which an action is stale: by default and at least, until the next."""
    files: Sequence[PathLike] = ()
    """Exported policies, which the build carries and signs."""

    def __post_init__(self) -> None:
        fields = vars(self)
        fields["mode"] = choose("mode", self.mode, ("replace", "residual"))
        fields["inputs"] = tuple(choose("input", name, INPUTS) for name in _several(self.inputs))
        if not self.inputs or len(set(self.inputs)) < len(self.inputs):
            raise JaxilityError(f"inputs must name one or more, each once; got {self.inputs}")
        fields["files"] = tuple(as_path("each of files", file) for file in _several(self.files))
        fields["hysteresis"] = checks.integer("hysteresis", self.hysteresis, 0, _MOST_SAMPLES)
        if self.rate is not None:
            fields["rate"] = checks.positive("rate", self.rate)
        if self.max_age is not None:
            fields["max_age"] = checks.integer("max_age", self.max_age, 0, _MOST_SAMPLES)
        for name in ("x_min", "x_max", "u_min", "u_max", "max_deviation"):
            if fields[name] is not None:
                fields[name] = checks.array(name, fields[name], finite=False)


@dataclass(frozen=True, eq=False, kw_only=True)
class Guard:
    """A composition, checked against a problem. An open limit is infinite."""

    mode: Literal["replace", "residual"]
    period: int
    """In samples, as is `max_age`."""
    inputs: tuple[str, ...]
    x_min: Array
    x_max: Array
    u_min: Array
    u_max: Array
    max_deviation: Array
    hysteresis: int
    max_age: int


def input_sizes(inputs: Iterable[str], nx: int, nu: int) -> dict[str, int]:
    """Of a policy's arguments."""
    return {name: nx if name.startswith("x") else nu for name in inputs}


def guard_for(given: Composition, dt: float, x: Box, u: Box) -> Guard:
    """`x` and `u` are the controller's own bounds."""
    period = _period(given.rate, dt)
    max_age = period - 1 if given.max_age is None else given.max_age
    if max_age < period - 1:
        raise JaxilityError(
            f"at this rate each action is held until it is {period - 1} samples old, so max_age "
            f"must be at least that; got {max_age}"
        )
    reach = np.inf if given.max_deviation is None else given.max_deviation
    deviation = checks.broadcast("max_deviation", reach, len(u[0]))
    if not (deviation >= 0).all():
        raise JaxilityError(f"max_deviation must be zero or more; got {deviation.tolist()}")
    return Guard(
        mode=given.mode,
        period=period,
        inputs=tuple(given.inputs),
        **_envelope("x", given.x_min, given.x_max, x),
        **_envelope("u", given.u_min, given.u_max, u),
        max_deviation=deviation,
        hysteresis=given.hysteresis,
        max_age=max_age,
    )


def _several(given: Any) -> Sequence[Any]:
    return given if isinstance(given, list | tuple) else [given]


def _period(rate: float | None, dt: float) -> int:
    samples = 1 if rate is None else min(1 / rate / dt, _MOST_SAMPLES + 1)
    if not 1 <= round(samples) <= _MOST_SAMPLES or abs(samples / round(samples) - 1) > 1e-3:
        near = sorted({max(math.floor(samples), 1), max(math.ceil(samples), 1)})
        near = near if samples <= _MOST_SAMPLES else [1]
        raise JaxilityError(
            f"the policy's rate must be the controller's {1 / dt:.6g} Hz divided by a whole "
            f"number, such as {' or '.join(f'{1 / (n * dt):.6g}' for n in near)}; got {rate:g}"
        )
    return round(samples)


def _envelope(variable: str, least: object, most: object, bounds: Box) -> dict[str, Array]:
    low, high = bounds
    labels = f"the envelope's {variable}_min", f"the envelope's {variable}_max"
    lower, upper = checks.box(labels, least, most, len(low))
    for i in np.flatnonzero((lower > high) | (upper < low))[:1]:
        raise JaxilityError(
            f"the policy could never act: the envelope keeps {variable}[{i}] from {lower[i]:g} to "
            f"{upper[i]:g}, and the controller's bounds from {low[i]:g} to {high[i]:g}"
        )
    return {f"{variable}_min": lower, f"{variable}_max": upper}
