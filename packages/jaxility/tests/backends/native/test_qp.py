from dataclasses import dataclass, replace

import numpy as np
import pytest

from . import floors
from .random_qps import HORIZON, INPUTS, NH, NX, NZ, ROWS, STRUCTURE, pressed_sequence, random_case

STATUSES = "solved", "max_iterations", "infeasible", "diverged", "not_convex", "unsolved"
METHODS = "input", "dual", "interior"
# Precision, lanes, whether blocks are unrolled, and whether stages have Hessians and limits apart.
BUILDS = [("float64", 4, True, True), ("float32", 8, False, True), ("float64", 1, False, False)]
SEEDS, ROOM, LONG = range(30), 48, 40


@dataclass
class Solution:
    status: str
    method: str
    iterations: int
    step: np.ndarray
    multipliers: np.ndarray
    costates: np.ndarray


class Solver:
    def __init__(self, folder, precision, lanes, small, by_stage, horizon=HORIZON):
        self.by_stage, self.tolerance = by_stage, 1e-6 if precision == "float64" else 5e-3
        sizes = {"HORIZON": horizon, "MAX_ACTIVE": ROOM, "STAGE_HESSIANS": int(by_stage)}
        sizes["BY_STAGE"] = int(by_stage)
        self._c = floors.Floor(
            folder,
            "qp_driver.c",
            kernels=floors.kernels(precision, lanes, small=small),
            qp=floors.qp(STRUCTURE, ROWS, range(NH), lanes, small=small, **sizes),
        )

    def cases(self, bounds, seeds=SEEDS):
        return [random_case(seed, bounds, by_stage=self.by_stage) for seed in seeds]

    def feasible_cases(self, bounds):
        cases = [case for case in self.cases(bounds) if case.least_violation < -0.01]
        assert len(cases) >= 15
        return cases

    def shift(self):
        self._c("shift")

    def __call__(self, case, first="input", budget=10**6):
        """From nothing and with this method first, or with None from the last solution."""
        if first:
            self._c("restart", int(first == "input"), int(first != "interior"))
        self._c("set_budget", budget)
        limits = (np.broadcast_to(side, case.z.shape) for side in (case.lower, case.upper))
        self._c("set_bounds", *limits, case.l1, case.l2)
        data = case.z, case.H, case.diagonal, case.gradient, case.AB, case.gap, case.C
        for k, stage in enumerate(zip(*data, strict=True)):
            self._c("set_stage", k, *stage)
        results = [np.full((len(case.z), n), np.nan) for n in (NZ + NH, NZ + NH, NX)]
        status = self._c("solve", case.x0, *results, how := np.empty(2))
        return Solution(STATUSES[status], METHODS[int(how[0])], how[1], *results)


@pytest.fixture(scope="module", params=BUILDS, ids=str)
def solve(request, tmp_path_factory):
    return Solver(tmp_path_factory.mktemp("c"), *request.param)


@pytest.fixture(scope="module", params=[("float64", 4, True), ("float32", 16, False)], ids=str)
def solve_long(request, tmp_path_factory):
    return Solver(tmp_path_factory.mktemp("c"), *request.param, by_stage=True, horizon=LONG)


def assert_optimal(case, found, expected, tolerance):
    """The step is the expected one, and the multipliers meet the KKT conditions with it."""
    assert found.status == "solved"
    np.testing.assert_allclose(found.step, expected, atol=tolerance, rtol=0)
    dz, y = found.step[:, :NZ], found.multipliers
    slope = np.einsum("kij,kj->ki", case.H, dz) + case.diagonal * dz + case.gradient
    slope += y[:, :NZ] + np.einsum("kij,ki->kj", case.C, y[:, NZ:])
    slope[:-1] += np.einsum("kij,ki->kj", case.AB[:-1], found.costates[1:])
    slope[:, :NX] -= found.costates
    tolerance *= 10 * max(np.abs(y).max(), 1)
    np.testing.assert_allclose(slope, 0, atol=tolerance)

    # A multiplier is zero inside its bounds, anything up to l1 on one, and the penalty's slope
    # beyond it.
    def penalty_slope(value):
        above, below = np.maximum(value - case.upper, 0), np.maximum(case.lower - value, 0)
        linear = np.where(above > 0, case.l1, 0) - np.where(below > 0, case.l1, 0)
        return np.where(case.applies, linear + case.l2 * (above - below), 0)

    value = case.z + found.step
    assert (y >= penalty_slope(value - tolerance) - tolerance).all()
    assert (y <= penalty_slope(value + tolerance) + tolerance).all()


def test_without_bounds_one_recursion_is_exact(solve):
    for case in solve.cases("none"):
        found, (H, g) = solve(case), case.cost
        assert_optimal(case, found, case.steps(np.linalg.solve(H, -g)), solve.tolerance / 100)
        assert (found.method, found.iterations) == ("input", 1)


@pytest.mark.parametrize(
    ("method", "bounds"),
    [("input", "inputs"), *((m, b) for m in METHODS[1:] for b in ("inputs", "hard", "soft"))],
)
def test_each_method_finds_the_optimum_and_its_multipliers(solve, method, bounds):
    alone = 0
    for case in solve.feasible_cases(bounds):
        found = solve(case, method)
        assert_optimal(case, found, case.optimum, solve.tolerance)
        pressed = found.multipliers if bounds == "inputs" else found.multipliers[:, NZ:]
        alone += found.method == method and np.abs(pressed).max() > 0.1
    assert alone >= 12


def test_any_last_solution_is_a_safe_start(solve):
    kinds = [solve.cases(bounds) for bounds in ("soft", "inputs", "hard", "none")]
    cases, methods = [case for group in zip(*kinds, strict=True) for case in group], set()
    solve(cases[-1])
    for case in cases:
        found = solve(case, None)
        if case.least_violation < -0.01:
            assert_optimal(case, found, case.optimum, solve.tolerance)
        methods.add(found.method)
    assert methods == set(METHODS)


@pytest.mark.parametrize("bounds", ["inputs", "hard", "soft"])
def test_the_same_problem_again_starts_at_its_solution(solve, bounds):
    counts = [
        (solve(c).iterations, solve(c, None).iterations) for c in solve.feasible_cases(bounds)
    ]
    cold, warm = np.median(counts, axis=0)
    # A bound beyond a penalty that is all L1 takes one more to settle.
    assert warm == (2 if bounds == "soft" else 1) < cold


@pytest.mark.parametrize("bounds", ["hard", "soft"])
def test_more_bounds_than_the_working_set_holds_are_folded(solve_long, bounds):
    crowded = []
    for seed in range(4):
        for n, case in enumerate(pressed_sequence(seed, bounds, LONG, 5)):
            found = solve_long(case, None if n else "input")
            solve_long.shift()
            assert_optimal(case, found, case.optimum, 2 * solve_long.tolerance)
            if n and found.method == "dual" and (np.abs(found.multipliers) > 0.01).sum() > ROOM:
                crowded.append(found.iterations)
    assert len(crowded) >= 5
    assert np.median(crowded) <= 8


@pytest.mark.parametrize("method", METHODS)
def test_a_solve_that_is_cut_short_follows_the_dynamics_within_the_inputs_bounds(solve, method):
    cut = 0
    for case in solve.feasible_cases("hard"):
        found = solve(case, method, budget=2)
        du = found.step[:-1, INPUTS]
        u, tolerance = case.z[:-1, INPUTS] + du, solve.tolerance
        kept = np.clip(u, case.lower[:-1, INPUTS], case.upper[:-1, INPUTS])
        np.testing.assert_allclose(u, kept, atol=tolerance)
        np.testing.assert_allclose(found.step, case.steps(du.ravel()), atol=tolerance)
        assert found.iterations <= 2
        cut += found.status == "max_iterations"
    assert cut >= 12


def test_infeasible_exactly_when_a_linear_program_says_so(solve):
    statuses = []
    for case in solve.cases("hard", range(100)):
        if abs(case.least_violation) > 0.01:
            found = solve(case)
            assert found.status == ("infeasible" if case.least_violation > 0 else "solved")
            u = (case.z + found.step)[:-1, INPUTS]
            kept = np.clip(u, case.lower[:-1, INPUTS], case.upper[:-1, INPUTS])
            np.testing.assert_allclose(u, kept, atol=solve.tolerance)
            statuses.append(found.status)
    assert min(statuses.count("infeasible"), statuses.count("solved")) >= 15


@pytest.mark.parametrize("first", METHODS)
def test_failures_are_named_and_leave_no_trace(solve, first):
    case = solve.feasible_cases("hard")[0]
    assert solve(replace(case, H=-case.H), first).status == "not_convex"
    assert solve(replace(case, gap=case.gap * np.nan), first).status in STATUSES[3:]
    assert_optimal(case, solve(case, first), case.optimum, solve.tolerance)
