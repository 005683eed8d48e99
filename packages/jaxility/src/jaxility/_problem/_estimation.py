"""An estimator as plain data."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp

from jaxility._base import Array
from jaxility.robot import quaternions

if TYPE_CHECKING:
    from jaxility.lowering import Lowered


@dataclass(frozen=True)
class Coordinates:
    """Of an estimate's error. Each of its values has one, but a quaternion has a turn about each of
    its own three axes. The values, z, are the state and then the estimated parameters."""

    names: tuple[str, ...]
    values: tuple[int, ...]
    """Where each one's value, or its quaternion, starts."""
    axes: tuple[int, ...]
    """Or -1, for one that is no turn."""

    def __len__(self) -> int:
        return len(self.names)

    @property
    def attitudes(self) -> tuple[int, ...]:
        return tuple(at for at, axis in zip(self.values, self.axes, strict=True) if axis == 0)

    def moved(self, z: Any, error: Any) -> Any:
        moved = z.at[jnp.array(self.values)].add(error)
        for at in self.attitudes:
            first = self.values.index(at)
            q = quaternions.multiply(z[at : at + 4], jnp.append(1, error[first : first + 3] / 2))
            moved = moved.at[at : at + 4].set(q / jnp.linalg.norm(q))
        return moved

    def error(self, z: Any, origin: Any) -> Any:
        """That which moves `origin` to `z`."""
        error = (z - origin)[jnp.array(self.values)]
        for at in self.attitudes:
            first = self.values.index(at)
            turn = quaternions.difference(z[at : at + 4], origin[at : at + 4])
            error = error.at[first : first + 3].set(2 * turn[1:] / turn[0])
        return error


@dataclass(frozen=True)
class Gate:
    """Which measurements to believe, and when the estimate is not to be."""

    gate: float | None
    patience: int
    timeout: int | None


@dataclass(frozen=True)
class Fit:
    loss: str
    loss_scale: float
    horizon: int
    """The intervals in MHE's window, or zero for the filter alone."""
    iterations: int
    tolerance: float


@dataclass(frozen=True, eq=False, kw_only=True)
class Estimation:
    alone: bool
    """Whether its problem is only a model, with no controller to be made of it."""
    estimated: tuple[str, ...]
    known: tuple[str, ...]
    """The other parameters that it reads."""
    coordinates: Coordinates

    motion: "Lowered"
    """`Problem.dynamics`, of its first argument, the estimated parameters, and the input followed
    by the known ones. If none are estimated, the second is one number that it ignores."""
    sensor: "Lowered"
    """The measurement, of the state and those two."""
    measure: Callable[[Any, Any], Any]
    """The same in JAX, of the state and all the problem's parameters."""
    measured_quaternions: tuple[int, ...]
    undisturbed: "Lowered"
    """The robot's own dynamics."""
    has_disturbance: bool
    """On the input. It is the last of the estimated parameters."""

    start: Array
    covariance: Array
    noise: Array
    process_noise: Array
    lower: Array
    """Of each coordinate."""
    upper: Array
    unseen: tuple[str, ...]
    """The coordinates that need not be observable."""
    gate: Gate
    fit: Fit
