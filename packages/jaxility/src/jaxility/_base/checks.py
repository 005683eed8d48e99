"""Turn what users pass into clean values, or say exactly what is wrong with it."""

import numbers
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxility._base._errors import JaxilityError

type Array = NDArray[np.float64]

UNLIMITED = 2**31 - 1
_FLOAT64 = np.dtype(np.float64)


def integer(what: str, value: object, least: int, most: int) -> int:
    whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not whole or not least <= int(value) <= most:  # type: ignore[call-overload]
        raise JaxilityError(f"{what} must be a whole number from {least} to {most}; got {value!r}")
    return int(value)  # type: ignore[call-overload, no-any-return]


def budget(what: str, value: object) -> int | None:
    """A count of iterations. `None`, for which infinity also stands, is no limit."""
    unlimited = value is None or (isinstance(value, float) and value == np.inf)
    return None if unlimited else integer(what, value, 1, UNLIMITED)


def flag(what: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise JaxilityError(f"{what} must be true or false; got {value!r}")
    return bool(value)


def positive(what: str, value: object) -> float:
    number = array(what, value)
    if number.ndim or not number > 0:
        raise JaxilityError(f"{what} must be one positive number; got {value!r}")
    return float(number)


def array(what: str, value: object, *, finite: bool = True) -> Array:
    """A read-only float64 copy."""
    result = _reals(what, value, finite).copy()
    result.setflags(write=False)
    return result


def _reals(what: str, value: object, finite: bool) -> Array:
    """Perhaps the caller's own array. This runs in every control step, so it avoids reductions."""
    try:
        given = np.asarray(value)
    except (TypeError, ValueError):
        given = np.asarray(None)
    if given.dtype is not _FLOAT64:
        flags = given.dtype.kind == "b" and not what.startswith("parameter ")  # which may be a mask
        if flags or not np.can_cast(given.dtype, np.float64, "same_kind"):
            raise JaxilityError(f"{what} must be real numbers in a regular array; got {value!r}")
        given = given.astype(np.float64)
    if finite and not all_finite(given):
        place = np.argwhere(~np.isfinite(given))[0].tolist()
        found = given.tolist() if given.size <= 32 else f"{given[*place]} at index {place}"
        raise JaxilityError(f"{what} must be finite; got {found}")
    return given


def all_finite(values: NDArray[Any]) -> bool:
    return 0 not in np.isfinite(values).tobytes()


def vector(what: str, value: object, size: int, *, finite: bool = True) -> Array:
    return array(what, borrowed_vector(what, value, size, finite=finite), finite=False)


def borrowed_vector(what: str, value: object, size: int, *, finite: bool = True) -> Array:
    """The same without the copy, for a caller that keeps nothing."""
    result = _reals(what, value, finite)
    if result.shape == (size,):
        return result
    if size != 1 or result.ndim:
        raise JaxilityError(f"{what} must have shape ({size},); got shape {result.shape}")
    return result.reshape(size)


def reference(what: str, value: object, stages: int, size: int) -> Array:
    """One vector, or one for each stage."""
    result = array(what, value)
    if result.shape in ((stages, size), (size,)):
        return result
    if size != 1 or result.ndim:
        raise JaxilityError(
            f"{what} must have shape ({size},), or ({stages}, {size}) for one row per stage; "
            f"got shape {result.shape}"
        )
    return result.reshape(size)


def attitudes(what: str, states: Array, starts: Iterable[int]) -> None:
    for start in starts:
        w = states[..., start]  # seldom zero, and quick to look at
        if np.count_nonzero(w) < w.size and not states[..., start : start + 4].any(axis=-1).all():
            raise JaxilityError(
                f"{what} has a quaternion of zeros from entry {start}; no turn is (1, 0, 0, 0)"
            )


def broadcast(what: str, value: object, size: int) -> Array:
    """A vector, or one number for all. It may hold infinities."""
    given = array(what, value, finite=False)
    return vector(what, np.full(size, given) if given.ndim == 0 else given, size, finite=False)


def box(
    name: str | tuple[str, str], lower: object, upper: object, size: int
) -> tuple[Array, Array]:
    """`name`_min and `name`_max, each a vector, one number for all, or `None` for no limit."""
    names, sides = (f"{name}_min", f"{name}_max") if isinstance(name, str) else name, []
    for what, value, open_end in zip(names, (lower, upper), (-np.inf, np.inf), strict=True):
        side = broadcast(what, open_end if value is None else value, size)
        if np.isnan(side).any() or (side == -open_end).any():
            raise JaxilityError(f"{what} must hold numbers, or {open_end} for no limit; got {side}")
        sides.append(side)
    low, high = sides
    if (low > high).any():
        i = int(np.argmax(low > high))
        raise JaxilityError(
            f"the bounds are crossed: {names[0]}[{i}] = {low[i]:g} is above "
            f"{names[1]}[{i}] = {high[i]:g}"
        )
    return low, high


def _is_by_stage(what: str, given: Array, size: int, rank: int, stages: int) -> bool:
    """Whether it has an entry of this rank for each stage. Lone numbers may come in a list."""
    if given.ndim != rank + 1 and not (size == 1 and given.ndim == 1 and len(given) > 1):
        return False
    if len(given) != stages:
        raise JaxilityError(
            f"{what} must be one value for all stages, or {stages} for one each; got shape "
            f"{given.shape}"
        )
    return True


def boxes(
    names: tuple[str, str], lower: object, upper: object, size: int, stages: int
) -> tuple[Array, Array]:
    """The same with a row for each stage. Either side may be given so."""
    sides: list[Any] = []
    for what, value in zip(names, (lower, upper), strict=True):
        given = None if value is None else array(what, value, finite=False)
        sides.append(
            given if given is not None and _is_by_stage(what, given, size, 1, stages) else [given]
        )
    count, rows = max(map(len, sides)), []
    for k in range(count):
        named = (f"{names[0]}[{k}]", f"{names[1]}[{k}]") if count > 1 else names
        rows.append(box(named, sides[0][k % len(sides[0])], sides[1][k % len(sides[1])], size))
    low, high = np.broadcast_to(np.swapaxes(rows, 0, 1), (2, stages, size))
    return low, high


def penalties(names: tuple[str, str], l1: object, l2: object, size: int) -> tuple[Array, Array]:
    """An infinite l1 is a hard bound, which is what giving neither means."""
    linear = broadcast(names[0], (np.inf if l2 is None else 0) if l1 is None else l1, size)
    quadratic = broadcast(names[1], 0 if l2 is None else l2, size)
    if not (
        (linear >= 0) & (quadratic >= 0) & (linear + quadratic > 0) & (quadratic < np.inf)
    ).all():
        raise JaxilityError(
            f"{names[0]} and {names[1]} must not be negative or both zero, and only the first may "
            f"be infinite; got {linear.tolist()} and {quadratic.tolist()}"
        )
    return linear, quadratic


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


def covariance(
    what: str, value: object, sizes: Mapping[str, int], *, definite: bool = False
) -> Array:
    """As a weight over blocks of these sizes, or as a mapping from each block's name to its own."""
    total = sum(sizes.values())
    if not isinstance(value, Mapping):
        try:
            return weight(what, value, total, definite=definite)
        except JaxilityError as error:
            parts = ", ".join(f"{size} for {name}" for name, size in sizes.items())
            raise JaxilityError(f"{error}. Its rows are {parts}.") from None
    if value.keys() != sizes.keys():
        raise JaxilityError(f"{what} must have a block for each of {[*sizes]}; got {[*value]}")
    matrix, start = np.zeros((total, total)), 0
    for name, size in sizes.items():
        own = slice(start, start := start + size)
        matrix[own, own] = weight(f"{what}[{name!r}]", value[name], size, definite=definite)
    return matrix


def weights(what: str, value: object, size: int, stages: int, *, definite: bool = False) -> Array:
    """A matrix for each stage, from one weight or from a whole matrix for each."""
    given = array(what, value)
    if _is_by_stage(what, given, size, 2, stages):
        each = (weight(f"{what}[{k}]", w, size, definite=definite) for k, w in enumerate(given))
        return np.stack(list(each))
    return np.broadcast_to(weight(what, given, size, definite=definite), (stages, size, size))


def prices(what: str, value: object, stages: int) -> Array:
    """An objective's weights, which have either sign, in the same form."""
    given = array(what, value)
    if given.size == 1 or not _is_by_stage(what, given, 1, 0, stages):
        given = vector(what, given, 1)
    return np.broadcast_to(given.reshape(-1, 1, 1), (stages, 1, 1))


def named_arrays(params: object) -> dict[str, Array]:
    if not isinstance(params, Mapping) or not all(isinstance(name, str) for name in params):
        raise JaxilityError(f"params must map names to numbers or arrays; got {params!r}")
    return {name: array(f"parameter {name!r}", value) for name, value in params.items()}


def flatten(values: Mapping[str, Array]) -> Array:
    return np.concatenate([np.zeros(0), *(value.ravel() for value in values.values())])


def unflatten(flat: Any, like: Mapping[str, Array]) -> dict[str, Any]:
    values, start = {}, 0
    for name, value in like.items():
        values[name] = flat[start : start + value.size].reshape(value.shape)
        start += value.size
    return values
