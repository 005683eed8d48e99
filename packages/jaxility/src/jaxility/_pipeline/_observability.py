"""The errors of an estimate that no measurement shows, from linearisations along motions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxility._base import Array


class Blind(NamedTuple):
    """One direction of the error."""

    coordinates: list[int]
    fades: bool
    """Whether the dynamics bring it to zero."""


def blind_spots(
    motions: Sequence[tuple[Array, Array]], deviations: Array, epsilon: float
) -> list[Blind]:
    """Along the motion that leaves the fewest. Each has an A and an H for every step."""
    tolerance = max(1e-9, 10 * epsilon)
    found = []
    for A, H in motions:
        slopes = _cleaned(A * deviations / deviations[:, None], epsilon)
        found.append(_unseen(slopes, _cleaned(H * deviations, epsilon), tolerance))
        if not found[-1]:
            break
    return min(found, key=len)


def _cleaned(matrices: Array, epsilon: float) -> Array:
    """Of what terms that cancel have left."""
    largest = np.abs(matrices).max(axis=2, keepdims=True)
    return np.where(np.abs(matrices) > 100 * min(epsilon, 1e-15) * largest, matrices, 0)


def _unseen(A: Array, H: Array, tolerance: float) -> list[Blind]:
    """Each row of H that a remaining direction moves takes that one out, by elimination.

    A sum counts as zero only if its own terms cancel. So units do not matter, and a state may show
    as faintly as it does at the end of a chain of integrators.
    """

    def product(left: Array, right: Array) -> Array:
        result: Array = left @ right
        result[~(np.abs(result) > tolerance * (np.abs(left) @ np.abs(right)))] = 0
        return result

    first, now = np.eye(A.shape[1]), np.eye(A.shape[1])
    with np.errstate(all="ignore"):
        for slopes, rows in zip(A, H, strict=True):
            for row in rows:
                if not (seen := product(row, now)).any():
                    continue
                pivot = int(np.abs(seen).argmax())
                mixing = np.eye(len(seen))
                mixing[pivot] -= seen / seen[pivot]
                mixing = np.delete(mixing, pivot, axis=1)
                first, now = product(first, mixing), product(now, mixing)
            if not first.size or not np.abs(following := product(slopes, now)).max() < 1e100:
                break
            now = following
    if not first.size:
        return []
    growth = np.abs(np.linalg.eigvals(np.linalg.pinv(first) @ now)).max()
    lengths = np.linalg.norm(now, axis=0) / np.linalg.norm(first, axis=0)
    fades = bool(growth < 1 - 1e-6 and (lengths < 1 - 1e-6).any())
    parts = np.abs(first) > 1e-6 * np.abs(first).max(axis=0)
    return [Blind(np.flatnonzero(part).tolist(), fades) for part in parts.T]
