"""What the filter adds to a step, and MHE against acados's.

uv run python packages/jaxility/benchmarks/estimation.py [filter[:TARGET] | mhe[:ROBOT]] ...

The race needs acados, set up as docs/jaxility/acados.md says, with its `lib` in LD_LIBRARY_PATH.
"""

import contextlib
import io
import itertools
import sys
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import casadi as ca
import counts
import numpy as np

import jaxility
from jaxility import Estimator, Robot, Scenario
from jaxility._loops import find_station
from jaxility._loops._connection import connect
from jaxility._problem import sample
from jaxility.backends.acados._installation import check_renderer, find_acados

HORIZON, PASSES = 20, 10
TOLERANCE = 0.02
"""Between the two estimates, in standard deviations."""
_SETTLING = 5
"""Samples, since acados's first window starts from another guess."""


def least_times(*entries: tuple[jaxility.Artifact, Any, jaxility.Simulation]) -> list[Any]:
    """Of each step in µs, or under QEMU in thousands of instructions. The builds take turns."""
    station, passes = find_station(entries[0][0].manifest.target.profile, None, None, 1, 120), []
    for _ in range(1 if station.emulator else PASSES):
        for artifact, measured, run in entries:
            with connect(artifact, station) as remote:
                steps = remote.run(list(zip(measured, run._demands, strict=True)), restart=True)
            passes.append([(step.prepare_ns + step.feedback_ns) / 1000 for step in steps])
    return list(np.reshape(passes, (-1, len(entries), len(passes[0]))).min(axis=0))


def the_filter(target: str, out: Path) -> None:
    """The controller alone is given the estimates, so that it does the same work."""
    robot = jaxility.zoo.load("quadrotor")
    estimator = Estimator(
        robot.state_names[:7], noise=1e-5, process_noise=np.repeat([0, 1e-5], 6), covariance=0.01
    )
    both, alone = (
        jaxility.build(robot, target=target, template_options={"iterations": 1}, estimator=e, out=o)
        for e, o in ((estimator, out / "both"), (None, out / "alone"))
    )
    run = jaxility.simulate(both, replace(robot.scenario("TrackingMPC"), noise=1e-5))
    assert run.ok
    entries = (alone, np.array([e.x for e in run.estimates]), run), (both, run.y, run)
    unit = "µs" if target == "host" else "thousand instructions"
    rows = {unit: [np.median(times) for times in least_times(*entries)]}
    if target == "host":
        counted = (counts.instructions(a, replace(run, x=given))[0] for a, given, _ in entries)
        rows["thousand instructions"] = [count / 1000 for count in counted]
    rows["KB of RAM"] = [a.manifest.binaries.footprint.ram / 1000 for a in (alone, both)]
    for unit, (without, with_it) in rows.items():
        print(f"| {target}, {unit} | {without:.1f} | {with_it:.1f} | {with_it / without - 1:.0%} |")


def window_problem(name: str) -> tuple[Robot, int, Scenario]:
    """The zoo's dynamics with a stop that the plant comes to rest on, and how many of the states
    are measured. A quaternion is four plain states, as it is to acados."""
    zoo, time = jaxility.zoo.load(name), np.arange(80)[:, None] / 20
    stop = np.full(zoo.nx, -np.inf)
    if name == "cartpole":
        stop[0], seen, x0, u = 0, 2, [0.2, 3, 0, 0], np.sin(2 * time) - 0.5
    else:
        stop[2], seen, x0 = 0, 7, np.eye(13)[3]
        u = 9.81 / 4 + 0.2 * np.sin(2 * time) + 0.01 * np.cos(5 * time) * [1, -1, 0.5, -0.5] - 0.1
    robot = Robot(name, zoo.dynamics, nx=zoo.nx, nu=zoo.nu, dt=zoo.dt, x_min=stop, substeps=1)
    plant = lambda x, u: np.maximum(robot.step(x, u), stop)
    return robot, seen, Scenario(x0, len(u), u_ref=u, plant=plant, noise=1e-3)


class AcadosWindow:
    """Its inputs are the process noise. It is given our arrival cost and our guess at the newest
    state, and only its `solve` is timed, by itself."""

    def __init__(self, artifact: jaxility.Artifact, mode: str, out: Path) -> None:
        check_renderer(find_acados())  # or acados would download one
        from acados_template import AcadosOcp, AcadosOcpSolver

        problem, ocp = artifact._built.problem, AcadosOcp()
        self._own, nx = problem.estimation, problem.nx
        x, w, u = ca.SX.sym("x", nx), ca.SX.sym("w", nx), ca.SX.sym("u", problem.nu)
        following = sample(problem, x, u, ca.SX(0, 1))[0]
        self._step = ca.Function("step", [x, u], [following, ca.jacobian(following, x)])
        ocp.name = ocp.model.name = f"{problem.name}_{mode.lower()}"
        ocp.model.x, ocp.model.u, ocp.model.p, ocp.model.disc_dyn_expr = x, w, u, following + w
        ocp.parameter_values = np.zeros(problem.nu)

        ny, cost = len(self._own.noise), ocp.cost
        self._weights = [np.linalg.inv(self._own.noise), np.linalg.inv(self._own.process_noise)]
        rows = np.eye(2 * nx)[[*range(ny), *range(nx, 2 * nx), *range(nx)]]
        cost.cost_type = cost.cost_type_0 = cost.cost_type_e = "LINEAR_LS"
        (cost.Vx_0, cost.Vu_0), cost.W_0 = np.hsplit(rows, 2), self._first_weight(np.eye(nx))
        (cost.Vx, cost.Vu), cost.W = np.hsplit(rows[:-nx], 2), cost.W_0[:-nx, :-nx]
        cost.Vx_e, cost.W_e = rows[:ny, :nx], self._weights[0]
        cost.yref_0, cost.yref, cost.yref_e = (np.zeros(ny + n * nx) for n in (2, 1, 0))
        bounded = np.flatnonzero(np.isfinite(self._own.lower))
        for end in ("_0", "", "_e"):
            setattr(ocp.constraints, f"idxbx{end}", bounded)
            setattr(ocp.constraints, f"lbx{end}", self._own.lower[bounded])
            setattr(ocp.constraints, f"ubx{end}", np.full(len(bounded), 1e10))  # its infinity

        options = ocp.solver_options
        options.N_horizon, options.tf, options.integrator_type = HORIZON, HORIZON, "DISCRETE"
        options.nlp_solver_type, options.hpipm_mode = "SQP_RTI", mode
        options.qp_solver_tol_stat = options.qp_solver_tol_comp = 1e-4
        options.qp_solver_tol_eq = options.qp_solver_tol_ineq = 1e-6
        ocp.code_gen_options.ext_fun_compile_flags = "-O3 -march=native"
        ocp.code_gen_options.code_export_directory = str(out / ocp.name)
        with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            self._solver = AcadosOcpSolver(ocp, verbose=False)

    def _first_weight(self, prior: Any) -> Any:
        return ca.diagcat(*self._weights, np.linalg.inv((prior + prior.T) / 2)).full()

    def _prior(self, run: jaxility.Simulation, k: int) -> tuple[Any, Any]:
        mean, A = (part.full() for part in self._step(run.estimates[k - 1].x, run.u[k - 1]))
        return mean.ravel(), A @ run.estimates[k - 1].covariance @ A.T + self._own.process_noise

    def through(self, run: jaxility.Simulation, stages: int, warm: int) -> tuple[Any, Any]:
        """The time and the estimate of each sample, from the first with a full window."""
        solver, found, nx, ny = self._solver, [], len(self._own.start), len(self._own.noise)
        solver.update_qp_solver_cond_N(stages)
        solver.options_set("qp_warm_start", warm)
        solver.options_set("warm_start_first_qp", bool(warm))
        solver.reset()
        guess = np.array([estimate.x for estimate in run.estimates[1 : HORIZON + 2]])
        for first in range(1, len(run.y) - HORIZON):
            y, (mean, prior) = run.y[first : first + HORIZON + 1], self._prior(run, first)
            solver.cost_set(0, "W", self._first_weight(prior), api="new")
            for k in range(HORIZON + 1):
                rest = [np.zeros(nx)] * (k < HORIZON) + [mean] * (k == 0)
                solver.set(k, "yref", np.concatenate([y[k], *rest]))
            solver.set_flat("p", run.u[first : first + HORIZON + 1].ravel())
            mean, prior = self._prior(run, first + HORIZON)
            gain = prior[:, :ny] @ np.linalg.inv(prior[:ny, :ny] + self._own.noise)
            guess[-1] = np.maximum(mean + gain @ (y[-1] - mean[:ny]), self._own.lower)
            # Python has emptied the caches, so rehearse. A warm start would then know the answer.
            noises = solver.get_flat("u")
            for _ in range(1 if warm else 3):
                solver.set_flat("x", guess.ravel())
                solver.set_flat("u", noises)
                solver.solve()
            fitted = solver.get_flat("x").reshape(guess.shape)
            found.append([solver.get_stats("time_tot") * 1e6, *fitted[-1]])
            guess[:-1] = fitted[1:]
        return np.array(found)[:, 0], np.array(found)[:, 1:]


def the_window(name: str, out: Path) -> None:
    """One Gauss-Newton step a sample on each side."""
    robot, seen, scenario = window_problem(name)
    estimator = Estimator(
        robot.state_names[:seen],
        noise=1e-3,
        process_noise=1e-3,
        x0=scenario.x0,
        covariance=0.01,
        gate=np.inf,
        method="MHE",
        horizon=HORIZON,
        iterations=1,
    )
    artifact = jaxility.build(robot, template="Estimator", estimator=estimator, out=out / name)
    run, full = jaxility.simulate(artifact, scenario), slice(HORIZON + 1, None)
    ours = np.array([estimate.x for estimate in run.estimates[full]])
    deviations = np.sqrt([np.diag(estimate.covariance) for estimate in run.estimates[full]])

    trials, gaps = {}, {}
    for mode in ("SPEED_ABS", "SPEED", "BALANCE"):
        peer = AcadosWindow(artifact, mode, out)
        for tuning in itertools.product((2, 4, 7, 10, HORIZON), (0, 2)):
            passes = [peer.through(run, *tuning) for _ in range(2)]
            gaps[mode, *tuning] = gap = np.abs((passes[0][1] - ours) / deviations)[_SETTLING:].max()
            if gap <= TOLERANCE:
                trials[mode, *tuning] = np.median(np.minimum(*(p[0] for p in passes))), peer
    assert trials, f"the nearest of acados's estimates differ by {min(gaps.values()):.2g}"

    finalists = sorted(trials, key=lambda settings: trials[settings][0])[:3]
    own = least_times((artifact, run._measured, run))[0][full]
    times = {
        s: np.min([trials[s][1].through(run, *s[1:])[0] for _ in range(PASSES)], axis=0)
        for s in finalists
    }
    own = np.minimum(own, least_times((artifact, run._measured, run))[0][full])
    best = min(times, key=lambda settings: np.median(times[settings]))
    usual, theirs = np.median(own), np.median(times[best])
    worst = min(each.max() for each in times.values())
    print(
        f"| {name} | {usual:.1f} | {theirs:.1f} | {theirs / usual:.1f}× | {own.max():.1f} "
        f"| {worst:.1f} | {worst / own.max():.1f}× | {gaps[best]:.0e} | {best} |"
    )
    print(f"{np.mean((ours <= robot.x_min + 1e-9).any(axis=1)):.0%} of them are on the bound")


def main(names: list[str]) -> None:
    parts = {"filter": (the_filter, "host cortex-m4"), "mhe": (the_window, "cartpole quadrotor")}
    with tempfile.TemporaryDirectory() as out, contextlib.chdir(out):
        for kind, _, case in (name.partition(":") for name in names or parts):
            for each in (case or parts[kind][1]).split():
                parts[kind][0](each, Path(out))


if __name__ == "__main__":
    main(sys.argv[1:])
