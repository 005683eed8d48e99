"""An instant's problem of whole-body control, as plain data."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from jaxility._base import Array

if TYPE_CHECKING:
    from jaxility.lowering import Lowered


class Rows(NamedTuple):
    """Each row's value is entries . z + offset, where z is the accelerations and then the feet's
    wrenches, in their units.

    They are the variables, the efforts, the cones, the undriven joints' forces, the contacts, and
    then each level's.
    """

    entries: Any
    offsets: Any
    weights: Any
    drifts: Any
    """A task's acceleration when z is zero."""
    centre: Any
    """Towards which a level's damping pulls z."""
    dampings: Any
    """Of each level, beyond the least."""


class Friction(NamedTuple):
    """Each input gains `level * tanh((v + lead * a) / width)`, for the `v` and `a` of its joint."""

    levels: Array
    joints: Array
    leads: Array
    width: float


@dataclass(frozen=True, eq=False, kw_only=True)
class Hierarchy:
    """Levels of least squares, each solved within what the ones before it leave free."""

    model: "Lowered"
    """From x, x_ref and the parameters to `Rows`, each part flat."""
    accelerations: int
    cone_rows: int
    level_sizes: tuple[int, ...]
    feed_forward: tuple[str, ...]
    """For each row of a level, the parameter that is its acceleration, if any."""
    variable_units: Array
    effort_units: Array
    least_damping: float
    limit_rates: Array
    """At which each joint closes on a limit: a row for its position, and one for its speed."""
    friction: Friction
    braking: Array
    """The deceleration that each joint can count on."""
    next_state: Callable[[Any, Any, Any], Any]
    """Of x, u and the parameters, with each standing foot held."""
