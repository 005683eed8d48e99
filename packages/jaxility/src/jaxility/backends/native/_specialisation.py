"""What the solver's C is specialised with, and how a generated function is put together."""

from dataclasses import dataclass, field
from typing import Any

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike

ALWAYS_ZERO, ALWAYS_ONE = -1, -2
"""In a table of places, an entry that is constant."""


@dataclass(frozen=True)
class Reals:
    """A table that is not of whole numbers."""

    values: ArrayLike


@dataclass
class Specialisation:
    """The generated functions, and the macros and tables of each floor's config.h."""

    functions: dict[str, ca.Function] = field(default_factory=dict)
    kernels: dict[str, Any] = field(default_factory=dict)
    qp: dict[str, Any] = field(default_factory=dict)
    nlp: dict[str, Any] = field(default_factory=dict)
    dynamics_hessian: np.ndarray = field(default_factory=lambda: np.zeros((0, 0), bool))
    """Which pairs of the model's (x, u) the dynamics' part of the exact Hessian may couple."""


def stacked(values: list[ca.SX]) -> ca.SX:
    return ca.vertcat(ca.SX(0, 1), *values)


def pattern_of(matrix: ca.SX) -> np.ndarray:
    """One where it has an entry."""
    return np.asarray(ca.DM(matrix.sparsity(), 1).full())


def places_of(matrix: ca.SX) -> np.ndarray:
    """Where each entry lies among its `nonzeros`."""
    return np.asarray(ca.DM(matrix.sparsity(), range(1, matrix.nnz() + 1)).full(), int) - 1


def in_slots(places: np.ndarray, slots: np.ndarray, padded: int) -> np.ndarray:
    """With its columns where the solver's vector has them."""
    table = np.full((len(places), padded), ALWAYS_ZERO)
    table[:, slots] = places
    return table


def named_function(name: str, inputs: dict[str, ca.SX], outputs: dict[str, ca.SX]) -> ca.Function:
    return ca.Function(name, [*inputs.values()], [*outputs.values()], [*inputs], [*outputs])


def bending(slopes: ca.SX, variables: ca.SX, slots: np.ndarray, padded: int) -> np.ndarray:
    """Which variables bend a function, in that its slopes depend on them."""
    table = np.zeros(padded, int)
    if slopes.nnz():
        table[slots] = ca.which_depends(stacked(slopes.nonzeros()), variables, 1)
    return table
