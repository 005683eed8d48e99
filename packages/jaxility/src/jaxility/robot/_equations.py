"""Lowered dynamics, evaluated in NumPy at many points. Each point is a row, (x, u)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy  # which imports each of its parts on first use

from jaxility._base import Array
from jaxility.lowering import Lowered
from jaxility.robot._integrator import Collocation
from jaxility.robot._newton import roots, solve_each


@dataclass(frozen=True)
class Equations:
    """The rate f(x, u, p)."""

    lowered: Lowered
    nx: int
    parameters: Array

    def evaluate(self, first: Array, inputs: Array) -> tuple[Array, Array]:
        """The function and its Jacobian, for each row of its first two arguments."""
        count, arguments = len(first), (first.T, inputs.T, self.parameters)
        values, slopes = (  # with one copy of the parameters for all the rows
            function.map(count, [False, False, True], [False])(*arguments).full()
            for function in (self.lowered.function, self.lowered.jacobian)
        )
        return values.T, slopes.reshape(len(slopes), count, -1).swapaxes(0, 1)

    def motion(self, points: Array) -> tuple[Array, Array]:
        """The state's rate, and its slopes by the state."""
        rates, slopes = self.evaluate(points[:, : self.nx], points[:, self.nx :])
        return rates, slopes[:, :, : self.nx]


@dataclass(frozen=True)
class Residual(Equations):
    """g((x, x_dot, z), u, p), which is zero along the motion. Its unknowns are (x_dot, z)."""

    z_guess: tuple[float, ...] = ()

    @property
    def unknowns(self) -> slice:
        return slice(self.nx, 2 * self.nx + len(self.z_guess))

    def guesses(self, count: int) -> Array:
        return np.tile(np.append(np.zeros(self.nx), self.z_guess), (count, 1))

    def at(self, points: Array, unknowns: Array) -> tuple[Array, Array]:
        return self.evaluate(np.hstack([points[:, : self.nx], unknowns]), points[:, self.nx :])

    def solve(self, points: Array) -> tuple[Array, int]:
        """The unknowns or NaN, and the most iterations that they took."""

        def linearise(unknowns: Array) -> tuple[Array, Array]:
            values, slopes = self.at(points, unknowns)
            return values, slopes[:, :, self.unknowns]

        guesses = self.guesses(len(points))
        return roots(linearise, guesses, 0 * guesses)

    def motion(self, points: Array) -> tuple[Array, Array]:
        unknowns, _ = self.solve(points)
        _, slopes = self.at(points, unknowns)
        by_state = -solve_each(slopes[:, :, self.unknowns], slopes[:, :, : self.nx])
        return unknowns[:, : self.nx], by_state[:, : self.nx]

    def follow(self, points: Array, method: Collocation, duration: float) -> Array:
        """The state that each point leads to, or NaN."""
        nx, nodes = self.nx, len(method.b)
        x, inputs = points[:, :nx], np.repeat(points[:, nx:], nodes, axis=0)
        guesses = self.guesses(len(points))
        differentiation = method.differentiation * method.substeps / duration
        shape = len(points), nodes, guesses.shape[1]

        def linearise(unknowns: Array) -> tuple[Array, Array]:
            moves, zs = np.split(unknowns.reshape(shape), [nx], axis=2)
            first = np.concatenate([x[:, None] + moves, differentiation @ moves, zs], axis=2)
            values, slopes = self.evaluate(first.reshape(len(inputs), -1), inputs)
            by_x, by_rate, by_z, _ = np.split(
                slopes.reshape(*shape, -1), [nx, 2 * nx, self.unknowns.stop], axis=3
            )
            matrices = np.einsum("ij,kirc->kirjc", np.eye(nodes), np.concatenate([by_x, by_z], 3))
            matrices[..., :nx] += np.einsum("ij,kirc->kirjc", differentiation, by_rate)
            return values.reshape(unknowns.shape), matrices.reshape(*unknowns.shape, -1)

        for _ in range(method.substeps):
            origins = np.tile(np.pad(x, [(0, 0), (0, len(self.z_guess))]), nodes)
            found = roots(linearise, np.tile(guesses, nodes), origins)[0].reshape(shape)
            x, guesses[:, nx:] = x + method.completion @ found[:, :, :nx], found[:, -1, nx:]
        return x


def pair_off(pattern: Array) -> Any:
    """For each unknown of a square system, an equation of its own that holds it, or -1."""
    return scipy.sparse.csgraph.maximum_bipartite_matching(
        scipy.sparse.csr_array(pattern), perm_type="row"
    )


def inverse_pattern(pattern: Array) -> Any:
    """For each unknown, which equations it may depend on. All must pair off."""
    rows = pair_off(pattern)
    depends = np.zeros(pattern.shape, bool)
    graph = scipy.sparse.csr_array(pattern[rows])
    depends[:, rows] = np.isfinite(scipy.sparse.csgraph.shortest_path(graph, unweighted=True))
    return depends
