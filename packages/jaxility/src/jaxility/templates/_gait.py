"""When each foot is in the air."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxility._base import Array, JaxilityError, checks, choose, choose_keys

MAX_GAITS, MAX_PERIOD = 16, 100_000

# The period, in the time that a pendulum of the robot's height takes to swing through a radian; the
# duty; and the lift-offs, in the order front left, front right, hind left, hind right.
_NAMED: dict[int, dict[str, tuple[float, float, tuple[float, ...]]]] = {
    4: {
        "walk": (4.5, 0.8, (0.25, 0.75, 0, 0.5)),
        "trot": (2.4, 0.55, (0, 0.5, 0.5, 0)),
        "pace": (2.0, 0.6, (0, 0.5, 0, 0.5)),
        "bound": (2.0, 0.6, (0, 0, 0.5, 0.5)),
    },
    2: {"walk": (3.0, 0.62, (0, 0.5))},
}


@dataclass(frozen=True, eq=False)
class Gait:
    """A cycle of `period` seconds, in which each foot is lifted once.

    `duty` is the share of it that a foot is on the ground, for all or for each. `offsets` are the
    shares at which they leave it, in the order of the feet.
    """

    period: float
    duty: ArrayLike
    offsets: ArrayLike


def read_gaits(given: object, places: Array, pendulum: float, dt: float) -> dict[str, Array]:
    """One gait or a list, each in samples: its period, then the lift-offs, then the swings."""
    listed = given if isinstance(given, list | tuple) else [given]
    if not 0 < len(listed) <= MAX_GAITS:
        raise JaxilityError(f"gait must be one gait, or a list of 1 to {MAX_GAITS}; got {given!r}")
    gaits = {}
    for number, each in enumerate(listed):
        if isinstance(each, Mapping):
            fields: dict[str, Any] = dict.fromkeys(("period", "duty", "offsets"))
            each = Gait(**fields | choose_keys("key of a gait", each, fields))
        name, gait = (
            (f"own {number}", each) if isinstance(each, Gait) else _named(each, places, pendulum)
        )
        if name in gaits:
            raise JaxilityError(f"the gait {name!r} is listed twice")
        gaits[name] = _in_samples(gait, len(places), dt)
    return gaits


def _named(given: object, places: Array, pendulum: float) -> tuple[str, Gait]:
    count = len(places)
    named = {"stand": (2.0, 1.0, (0.0,) * count)} | _NAMED.get(count, {})
    name = choose(f"gait for {count} feet, other than a jaxility.Gait,", given, named)
    period, duty, offsets = named[name]
    ahead, left = (places[:, :2] > places[:, :2].mean(axis=0)).T
    order = 2 * ~ahead * (count == 4) + ~left
    if duty < 1 and len(set(order)) < count:
        raise JaxilityError(
            f"a {name} needs feet that stand left and right of each other, and if there are four, "
            "also ahead and behind. Give a jaxility.Gait of your own."
        )
    return name, Gait(period * pendulum, duty, np.take(offsets, order))


def _in_samples(gait: Gait, count: int, dt: float) -> Array:
    seconds = checks.positive("a gait's period", gait.period)
    duty = checks.broadcast("a gait's duty", gait.duty, count)
    offsets = checks.vector("a gait's offsets", gait.offsets, count)
    if not ((duty > 0) & (duty <= 1) & (offsets >= 0) & (offsets < 1)).all():
        raise JaxilityError(
            "a gait's duty must be above 0 and at most 1, and its offsets from 0 to below 1; got "
            f"{duty.tolist()} and {offsets.tolist()}"
        )
    period = 2 * round(min(seconds / dt, MAX_PERIOD) / 2)  # even, so that both sides step alike
    swings = np.round((1 - duty) * period)
    if ((duty < 1) & ((swings < 2) | (swings > period - 2))).any() or period >= MAX_PERIOD:
        raise JaxilityError(
            f"a gait of {seconds:.3g} s with a duty of {duty.tolist()} does not fit dt={dt}: a "
            f"swing and a stance each take at least 2 samples, and a cycle under {MAX_PERIOD:,}"
        )
    return np.concatenate([[max(period, 2)], np.round(offsets * period), swings])
