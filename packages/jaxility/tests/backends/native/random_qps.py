"""Seeded stage-wise QPs, and what dense solvers say of them."""

from dataclasses import dataclass, replace
from functools import cache, cached_property

import casadi as ca
import numpy as np
import scipy.linalg
import scipy.optimize

NX, NU, NH, HORIZON = 5, 3, 3, 9
NZ = NX + NU
STRUCTURE = np.tri(NX, NZ, 1, int) | (np.arange(NZ) >= NX) & (np.arange(NX)[:, None] != 1)
# A row for the last stage alone, one on the state, and one with the input.
ROWS = np.array([[1, 0, 1, 0, 1, 0, 0, 0], [0, 1, 0, 1, 0, 0, 0, 0], [1, 0, 0, 0, 0, 1, 0, 1]])
INPUTS = slice(NX, NZ)


def applies(horizon):
    """Where each state, input and row is bounded."""
    where = np.ones((horizon + 1, NZ + NH), bool)
    where[0, :NX] = where[-1, INPUTS] = False
    where[:-1, NZ] = where[0, NZ + 1] = where[-1, NZ + 2] = False
    return where


@dataclass
class Case:
    """Each array but the last three has an entry for each stage."""

    z: np.ndarray
    H: np.ndarray
    diagonal: np.ndarray
    gradient: np.ndarray
    AB: np.ndarray
    gap: np.ndarray
    C: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    l1: np.ndarray
    l2: np.ndarray
    x0: np.ndarray

    @property
    def horizon(self):
        return len(self.z) - 1

    @property
    def applies(self):
        return applies(self.horizon)

    @cached_property
    def condensed(self):
        """M and m, such that the steps of every variable and row are M du + m."""
        M, m = (
            np.zeros((self.horizon + 1, NZ + NH, self.horizon * NU)),
            np.zeros((self.horizon + 1, NZ + NH)),
        )
        m[0, :NX] = self.x0 - self.z[0, :NX]
        for k in range(self.horizon):
            M[k, INPUTS, k * NU : (k + 1) * NU] = np.eye(NU)
            M[k + 1, :NX] = self.AB[k] @ M[k, :NZ]
            m[k + 1, :NX] = self.AB[k] @ m[k, :NZ] + self.gap[k]
        M[:, NZ:], m[:, NZ:] = self.C @ M[:, :NZ], np.einsum("kij,kj->ki", self.C, m[:, :NZ])
        return M, m

    @cached_property
    def cost(self):
        """The Hessian and the gradient in du."""
        M, m = (part[:, :NZ] for part in self.condensed)
        H = self.H + self.diagonal[:, None] * np.eye(NZ)
        slope = np.einsum("kij,kj->ki", H, m) + self.gradient
        return (M.mT @ H @ M).sum(axis=0), np.einsum("kij,ki->j", M, slope)

    @cached_property
    def inequalities(self):
        """A and b of A du <= b, and which state, input or row each is of."""
        M, m = self.condensed
        A = np.concatenate([M[self.applies], -M[self.applies]])
        b = np.append(
            (self.upper - self.z - m)[self.applies], (self.z + m - self.lower)[self.applies]
        )
        finite = np.isfinite(b)
        return A[finite], b[finite], np.tile(np.nonzero(self.applies)[1], 2)[finite]

    def steps(self, du):
        M, m = self.condensed
        return M @ du + m

    @cached_property
    def least_violation(self):
        """How far the hard constraints must widen to be met, by an LP; may be negative."""
        A, b, of = self.inequalities
        hard, widens = np.isinf(self.l1[of]), (of < NX) | (of >= NZ)
        A = np.column_stack([A, -1.0 * widens])[hard]
        box = [(None, None)] * (self.horizon * NU) + [(-1, None)]
        return scipy.optimize.linprog(np.eye(len(box))[-1], A, b[hard], bounds=box).fun

    @cached_property
    def optimum(self):
        """qpOASES's steps, with a slack variable for each soft bound."""
        (H, g), (A, b, of) = self.cost, self.inequalities
        soft = np.isfinite(self.l1[of])
        H = ca.DM(scipy.linalg.block_diag(H, np.diag(self.l2[of][soft] + 1e-10)))
        A = ca.DM(np.hstack([A, -np.eye(len(b))[:, soft]]))
        shapes = {"h": H.sparsity(), "a": A.sparsity()}
        solver = ca.conic("reference", "qpoases", shapes, {"printLevel": "none"})
        floor = np.append(np.full(len(g), -np.inf), np.zeros(soft.sum()))
        found = solver(h=H, g=np.append(g, self.l1[of][soft]), a=A, uba=b, lbx=floor)
        return self.steps(found["x"].full()[: len(g), 0])


@cache
def random_case(seed, bounds, *, by_stage=True, horizon=HORIZON):
    """`bounds` is "none", "inputs", "hard" or "soft". Without `by_stage`, all running stages have
    one Hessian, which does not couple states with inputs, and the same limits."""
    rng, stages = np.random.default_rng(seed), horizon + 1
    root = rng.normal(size=(stages, NZ, NZ))
    H = root @ root.mT / NZ + 0.1 * np.eye(NZ)
    if not by_stage:
        H[:-1] = scipy.linalg.block_diag(H[0, :NX, :NX], H[0, INPUTS, INPUTS])
    z, gradient = 0.1 * rng.normal(size=(stages, NZ + NH)), rng.normal(size=(stages, NZ))
    diagonal = rng.uniform(0, 0.5, (stages, NZ)) * (seed % 2)
    H[-1, INPUTS] = H[-1, :, INPUTS] = z[-1, INPUTS] = diagonal[-1, INPUTS] = 0
    gradient[-1, INPUTS] = 0
    C = ROWS * rng.normal(size=(stages, NH, NZ))
    C[-1, :, INPUTS] = 0

    is_input = np.isin(range(NZ + NH), range(NX, NZ))
    share = np.where(is_input, 0.8 * (bounds != "none"), 0.5 * (bounds in ("hard", "soft")))
    reach = rng.uniform(0.2, 1.2, (2, NZ + NH))
    lower, upper = np.where(rng.random((2, NZ + NH)) < share, reach, np.inf) * [[-1], [1]]
    if bounds != "none" and seed % 5 == 0:
        lower[NX] = upper[NX] = 0.1
    # Soft bounds take turns at both penalties, the linear one alone and the quadratic one alone.
    kind, soft = rng.integers(3, size=NZ + NH), ~is_input & (bounds == "soft")
    l1 = np.where(soft, rng.uniform(0.2, 2, NZ + NH) * (kind != 2), np.inf)
    l2 = soft * rng.uniform(1, 10, NZ + NH) * (kind != 1)
    AB = STRUCTURE * (0.8 * np.eye(NX, NZ) + 0.25 * rng.normal(size=(stages, NX, NZ)))
    gap, x0 = 0.1 * rng.normal(size=(stages, NX)), rng.uniform(-0.7, 0.7, NX)
    # Some seeds move each limit from stage to stage, and open it at a few.
    widths = np.where(
        rng.random((stages, NZ + NH)) < 0.8, rng.uniform(1, 1.5, (stages, NZ + NH)), np.inf
    )
    widths = np.where(by_stage and seed % 3 == 1, widths, np.ones_like(widths))
    lower, upper = (np.where(lower == upper, side, side * widths) for side in (lower, upper))
    return Case(z, H, diagonal, gradient, AB, gap, C, lower, upper, l1, l2, x0)


@cache
def pressed_sequence(seed, bounds, horizon, count):
    """Problems that hold most stages against their bounds, each a stage later than the last."""
    rng, long = np.random.default_rng(seed), random_case(seed, bounds, horizon=horizon + count)
    push = 4 * np.sin(np.arange(horizon + count + 1)[:, None] / 15 + rng.uniform(0, 6, NZ))
    long = replace(long, gradient=long.gradient / 4 + push, gap=long.gap / 4)
    cases, x0 = [], long.x0 / 4
    for first in range(count):
        names = "z", "H", "diagonal", "gradient", "AB", "gap", "C", "lower", "upper"
        own = {name: getattr(long, name)[first : first + horizon + 1].copy() for name in names}
        for name in ("z", "H", "diagonal", "gradient"):
            own[name][-1, INPUTS] = 0
        own["H"][-1, :, INPUTS] = own["C"][-1, :, INPUTS] = 0
        cases.append(case := replace(long, x0=x0, **own))
        if case.least_violation > -0.01:
            return cases[:-1]
        x0 = (case.z + case.optimum)[1, :NX] + 0.01 * rng.normal(size=NX)
    return cases
