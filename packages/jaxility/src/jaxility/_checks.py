"""Turn what users pass into clean values, or say exactly what is wrong with it."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxility._errors import JaxilityError
from jaxility._names import unknown

type Array = NDArray[np.float64]


def integer(what: str, value: object, least: int, most: int) -> int:
    whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not whole or not least <= int(value) <= most:  # type: ignore[call-overload]
        raise JaxilityError(f"{what} must be a whole number from {least} to {most}; got {value!r}")
    return int(value)  # type: ignore[call-overload, no-any-return]


def positive(what: str, value: object) -> float:
    number = array(what, value)
    if number.ndim or not number > 0:
        raise JaxilityError(f"{what} must be one positive number; got {value!r}")
    return float(number)


def array(what: str, value: object, *, finite: bool = True) -> Array:
    """A read-only float64 copy."""
    try:
        given = np.asarray(value)
    except (TypeError, ValueError):
        given = np.asarray(None)
    if given.dtype.kind == "b" or not np.can_cast(given.dtype, np.float64, "same_kind"):
        raise JaxilityError(f"{what} must be real numbers in a regular array; got {value!r}")
    result = given.astype(np.float64, order="C")
    if finite and not np.isfinite(result).all():
        raise JaxilityError(f"{what} must be finite; got {result.tolist()}")
    result.flags.writeable = False
    return result


def vector(what: str, value: object, size: int, *, finite: bool = True) -> Array:
    result = array(what, value, finite=finite)
    if result.shape != (size,) and not (size == 1 and result.ndim == 0):
        raise JaxilityError(f"{what} must have shape ({size},); got shape {result.shape}")
    return result.reshape(size)


def reference(what: str, value: object, stages: int, size: int) -> Array:
    """One vector, or one for each stage."""
    result = array(what, value)
    if result.shape == (stages, size):
        return result
    if result.shape != (size,) and not (size == 1 and result.ndim == 0):
        raise JaxilityError(
            f"{what} must have shape ({size},), or ({stages}, {size}) for one row per stage; "
            f"got shape {result.shape}"
        )
    return result.reshape(size)


def box(name: str, lower: object, upper: object, size: int) -> tuple[Array, Array]:
    """`name`_min and `name`_max, each a vector, one number for all, or `None` for no limit."""
    sides = []
    for what, value, open_end in ((f"{name}_min", lower, -np.inf), (f"{name}_max", upper, np.inf)):
        side = array(what, open_end if value is None else value, finite=False)
        side = vector(what, np.full(size, side) if side.ndim == 0 else side, size, finite=False)
        if np.isnan(side).any() or (side == -open_end).any():
            raise JaxilityError(f"{what} must hold numbers, or {open_end} for no limit; got {side}")
        sides.append(side)
    low, high = sides
    if (low > high).any():
        i = int(np.argmax(low > high))
        raise JaxilityError(
            f"the bounds are crossed: {name}_min[{i}] = {low[i]:g} is above "
            f"{name}_max[{i}] = {high[i]:g}"
        )
    return low, high


def inward(lower: Array, upper: Array, precision: str) -> tuple[Array, Array]:
    """The widest box in that precision which lies inside this one, if there is any."""
    with np.errstate(over="ignore"):
        low, high = lower.astype(precision), upper.astype(precision)
    inner_low = np.where(low < lower, np.nextafter(low, np.inf), low)
    inner_high = np.where(high > upper, np.nextafter(high, -np.inf), high)
    empty = inner_low > inner_high
    low, high = np.where(empty, low, inner_low), np.where(empty, high, inner_high)
    return low.astype(np.float64), high.astype(np.float64)


def weight(what: str, value: object, size: int, *, definite: bool = False) -> Array:
    """A scalar, a diagonal or a full matrix, as a symmetric matrix."""
    given = array(what, value)
    if given.shape not in ((), (size,), (size, size)):
        raise JaxilityError(
            f"{what} must be a scalar, a diagonal of shape ({size},) or a matrix of shape "
            f"({size}, {size}); got shape {given.shape}"
        )
    matrix = given if given.ndim == 2 else np.eye(size) * given
    # Scaled to a unit diagonal, so that a small block is judged as strictly as a large one.
    scale = np.sqrt(np.abs(np.diag(matrix)))
    scale[scale == 0] = max(np.sqrt(np.abs(matrix).max()) * 1e-6, 1e-150)
    scaled = matrix / np.outer(scale, scale)
    if np.abs(scaled - scaled.T).max() > 1e-5:
        raise JaxilityError(
            f"{what} must be symmetric; use ({what} + {what}.T) / 2 if that is meant"
        )
    matrix = (matrix + matrix.T) / 2
    least = np.linalg.eigvalsh((scaled + scaled.T) / 2)[0]
    if least < (1e-12 if definite else -1e-6):
        raise JaxilityError(
            f"{what} must be positive {'definite' if definite else 'semidefinite'}, but it is "
            f"{'indefinite' if least < -1e-6 else 'singular'}: its smallest eigenvalue is "
            f"{np.linalg.eigvalsh(matrix)[0]:.3g}"
        )
    return array(what, matrix)


def parameters(given: object, current: Mapping[str, Array]) -> dict[str, Array]:
    """`current`, with the entries that `given` names replaced."""
    if not isinstance(given, Mapping):
        raise JaxilityError(f"params must map names to values; got {given!r}")
    updated = dict(current)
    for name, value in given.items():
        if name not in current:
            raise unknown("parameter", name, current)
        updated[name] = array(f"parameter {name!r}", value)
        if updated[name].shape != current[name].shape:
            raise JaxilityError(
                f"parameter {name!r} must have shape {current[name].shape}; "
                f"got shape {updated[name].shape}"
            )
    return updated


def flatten(values: Mapping[str, Array]) -> Array:
    return np.concatenate([np.zeros(0), *(value.ravel() for value in values.values())])


def unflatten(flat: Any, like: Mapping[str, Array]) -> dict[str, Any]:
    values, start = {}, 0
    for name, value in like.items():
        values[name] = flat[start : start + value.size].reshape(value.shape)
        start += value.size
    return values
