"""HierarchicalWBC's cascade, with null spaces by SVD and QPs by qpOASES."""

import contextlib
import io

import casadi as ca
import numpy as np
from scipy.linalg import null_space

from jaxility._base import checks
from jaxility._problem import Rows


def _solver(variables, rows):
    """A new one each time: hot from another problem, it can report a wrong answer as solved."""
    shapes = {"h": ca.Sparsity.dense(variables, variables), "a": ca.Sparsity.dense(rows, variables)}
    options = {"printLevel": "none", "error_on_fail": False, "terminationTolerance": 1e-14}
    with contextlib.redirect_stdout(io.StringIO()):
        return ca.conic("qp", "qpoases", shapes, options)


def least_squares(A, b, C, lower, upper):
    """The t of least |A t - b| with lower <= C t <= upper, or None."""
    Q, R = np.linalg.qr(A)
    inverse, solver = np.linalg.inv(R), _solver(A.shape[1], len(C))
    G = C @ inverse
    G[np.abs(C).max(axis=1) < 1e-12] = 0
    y = solver(h=np.eye(len(R)), g=-Q.T @ b, a=G, lba=lower - 1e-11, uba=upper + 1e-11)["x"]
    return inverse @ y.full().ravel() if solver.stats()["success"] else None


def acceleration_limits(problem, x):
    h = problem.hierarchy
    n, (rate, of_speed) = len(h.braking), h.limit_rates
    joints = np.r_[problem.nx - h.accelerations - n : problem.nx - h.accelerations]
    q, v = x[joints], x[-n:]

    def allowed(gap):
        return np.sign(gap) * (
            np.sqrt(2 * h.braking * np.abs(gap) + (h.braking / rate) ** 2) - h.braking / rate
        )

    def most(gap, speed):
        slope = h.braking / (np.abs(allowed(gap)) + h.braking / rate)
        return rate * (allowed(gap) - speed) - slope * speed

    upper, lower = most(problem.x_max[joints] - q, v), -most(q - problem.x_min[joints], -v)
    upper, lower = (
        np.where(lower > upper, np.where(v > 0, upper, lower), s) for s in (upper, lower)
    )
    return np.clip(
        [lower, upper], *(of_speed * (box[-n:] - v) for box in (problem.x_min, problem.x_max))
    )


def cascade(problem, x, params):
    """The efforts, or None if qpOASES fails, and whether the contacts and limits can be met."""
    h, nu = problem.hierarchy, problem.nu
    nv, count, units = h.accelerations, len(h.variable_units), h.variable_units
    p = checks.flatten(problem.parameters | {n: np.asarray(v, float) for n, v in params.items()})
    rows = Rows(*(part.full().ravel() for part in h.model.function(x, problem.x_ref, p)))
    A, c, w = rows.entries.reshape(-1, count), rows.offsets, rows.weights
    edges = np.cumsum([0, count + nu + h.cone_rows, nv - nu, count - nv, *h.level_sizes])
    limited, undriven, contacts, *levels = map(np.arange, edges[:-1], edges[1:])

    bounds = np.outer([-np.inf, np.inf], np.ones(count))
    bounds[:, nv - len(h.braking) : nv] = acceleration_limits(problem, x)
    efforts = np.array([problem.u_min, problem.u_max]) / h.effort_units
    lower, upper = np.hstack(
        [bounds / units, efforts, np.outer([-np.inf, 0], np.ones(h.cone_rows))]
    )
    physics = np.append(undriven, nv + np.flatnonzero(w[contacts] == 0))
    standing = contacts[w[contacts] > 0]

    reluctance = np.zeros(count)

    def start(held):
        return np.linalg.lstsq(A[held], -c[held])[0], null_space(A[held], 1e-11)

    def solve(z, N, level, damping, kept=limited, slack=False):
        root = np.sqrt(
            h.least_damping + damping * np.where(np.arange(count) < nv, 1, h.least_damping)
        )
        weighted = np.sqrt(w[level])
        left = (
            np.vstack([weighted[:, None] * A[level], np.diag(root), np.diag(reluctance**0.5)]) @ N
        )
        right = np.hstack([-weighted * (A[level] @ z + c[level]), root * (rows.centre - z), 0 * z])
        C, at = A[kept] @ N, A[kept] @ z + c[kept]
        if slack:
            left = np.block(
                [[left, np.zeros((len(left), count))], [np.zeros(N.shape), np.eye(count)]]
            )
            right, C = np.pad(right, (0, count)), np.hstack([C, np.eye(len(C), count)])
        t = least_squares(left, right, C, lower[kept] - at, upper[kept] - at)
        return None if t is None else z + N @ t[: N.shape[1]]

    def guard(z, N, level, damping):
        movable = np.linalg.norm(A[level] @ N, axis=1) > 1e-10
        missed = (movable * w[level]) @ (A[level] @ z + c[level]) ** 2
        effort = np.sum((z - rows.centre)[:nv] ** 2) + 1e-12
        return damping * missed / (damping**2 * effort + 1e-6 * missed) * w[level] @ A[level] ** 2

    def hold(N, level):
        _, values, directions = np.linalg.svd(A[level[w[level] > 0]] @ N)
        return N @ directions[np.sum(values > 1e-10) :].T

    z, N = start(np.append(physics, standing))
    if not (feasible := solve(z, N, limited[:0], 1) is not None):
        z, N = start(physics)
        z, N = solve(z, N, standing, 0, limited[count:]), hold(N, standing)
        if z is None or (z := solve(z, N, limited[:0], 0, slack=True)) is None:
            return None, feasible
        lower[:count], upper[:count] = np.minimum(lower[:count], z), np.maximum(upper[:count], z)
    for level, damping in zip(levels, rows.dampings, strict=True):
        if N.size and (z := solve(z, N, level, damping)) is None:
            return None, feasible
        reluctance += guard(z, N, level, h.least_damping + damping) * (damping > 0)
        N = hold(N, level)
    level, joints, lead, width = h.friction
    dry = level * np.tanh((x[-nv:][joints] + lead * (z * units)[joints]) / width)
    u = (A @ z + c)[count : count + nu] * h.effort_units + dry
    return np.clip(u, problem.u_min, problem.u_max), feasible
