"""What a user declares about a policy, and its record once it is checked against a problem."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from jaxility import _checks
from jaxility._errors import JaxilityError
from jaxility._files import PathLike, as_path
from jaxility._names import choose
from jaxility.manifest._records import CompositionRecord, File, PolicyRecord, System, limits_of

INPUTS = ("x", "x_ref", "u_controller", "u_last")
_MOST_SAMPLES = 1_000_000


@dataclass(frozen=True, eq=False, kw_only=True)
class Composition:
    """How a policy runs beside the controller, and the envelope in which it may act.

    Each limit is a vector or one number for all, and `None` leaves it open. The controller's own
    bounds and constraints always count as part of the envelope.
    """

    mode: Literal["replace", "residual"] = "replace"
    """Whether the action takes the place of the controller's input, or is added to it."""
    rate: float | None = None
    """In hertz: the controller's, which is the default, divided by a whole number."""
    inputs: Sequence[str] = ("x",)
    """The policy's arguments, in order, from "x", "x_ref", "u_controller" and "u_last"."""
    x_min: ArrayLike | None = None
    x_max: ArrayLike | None = None
    u_min: ArrayLike | None = None
    u_max: ArrayLike | None = None
    max_deviation: ArrayLike | None = None
    """The furthest that the input may be from the controller's."""
    hysteresis: int = 10
    """After a fallback, the steps in a row that the policy must pass before it acts again."""
    max_age: int | None = None
    """The age in samples past which an action is stale. By default, when the next is due."""
    files: Sequence[PathLike] = ()
    """Exported policies, which the build carries and signs."""

    def __post_init__(self) -> None:
        fields = vars(self)
        fields["mode"] = choose("mode", self.mode, ("replace", "residual"))
        fields["inputs"] = tuple(choose("input", name, INPUTS) for name in _several(self.inputs))
        if not self.inputs or len(set(self.inputs)) < len(self.inputs):
            raise JaxilityError(f"inputs must name one or more, each once; got {self.inputs}")
        fields["files"] = tuple(as_path("each of files", file) for file in _several(self.files))
        fields["hysteresis"] = _checks.integer("hysteresis", self.hysteresis, 0, _MOST_SAMPLES)
        if self.rate is not None:
            fields["rate"] = _checks.positive("rate", self.rate)
        if self.max_age is not None:
            fields["max_age"] = _checks.integer("max_age", self.max_age, 0, _MOST_SAMPLES)
        for name in ("x_min", "x_max", "u_min", "u_max", "max_deviation"):
            if fields[name] is not None:
                fields[name] = _checks.array(name, fields[name], finite=False)


def _several(given: Any) -> Sequence[Any]:
    return given if isinstance(given, list | tuple) else [given]


def describe(
    given: Composition, system: System, policy: PolicyRecord | None, files: tuple[File, ...]
) -> CompositionRecord:
    period = _period(given.rate, system.dt)
    max_age = period - 1 if given.max_age is None else given.max_age
    if max_age < period - 1:
        raise JaxilityError(
            f"at this rate each action is held until it is {period - 1} samples old, so max_age "
            f"must be at least that; got {max_age}"
        )
    reach = np.inf if given.max_deviation is None else given.max_deviation
    deviation = _checks.broadcast("max_deviation", reach, system.nu)
    if not (deviation >= 0).all():
        raise JaxilityError(f"max_deviation must be zero or more; got {deviation.tolist()}")
    return CompositionRecord(
        mode=given.mode,
        period=period,
        inputs=tuple(given.inputs),
        **_box("x", given, system),
        **_box("u", given, system),
        max_deviation=limits_of(deviation.tolist()),
        hysteresis=given.hysteresis,
        max_age=max_age,
        policy=policy,
        files=files,
    )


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


def _box(variable: Literal["x", "u"], given: Composition, system: System) -> dict[str, Any]:
    names, (low, high) = (f"{variable}_min", f"{variable}_max"), system.box(variable)
    sides = (getattr(given, name) for name in names)
    labels = f"the envelope's {names[0]}", f"the envelope's {names[1]}"
    lower, upper = _checks.box(labels, next(sides), next(sides), len(low))
    for i in np.flatnonzero((lower > high) | (upper < low))[:1]:
        raise JaxilityError(
            f"the policy could never act: the envelope keeps {variable}[{i}] from {lower[i]:g} to "
            f"{upper[i]:g}, and the controller's bounds from {low[i]:g} to {high[i]:g}"
        )
    return {names[0]: limits_of(lower.tolist()), names[1]: limits_of(upper.tolist())}
