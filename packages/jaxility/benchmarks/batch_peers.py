"""Other ways to step a batch of controllers, for in_jax.py. Each takes one iteration a step."""

import contextlib
import io
import itertools
import os
import time
import warnings
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

import jaxility
from jaxility.backends.acados._installation import check_renderer, find_acados

TOLERANCE = 1e-4
"""Of the input's range."""


class AcadosBatch:
    """`AcadosOcpBatchSolver` on every core. Only its `solve` is timed, and not its setters."""

    def __init__(self, robot: Any, members: int, mode: str) -> None:
        check_renderer(find_acados())  # or acados would download one
        from acados_template import AcadosOcpBatchSolver

        self._mode, self._problem = mode, jaxility.templates.tracking_mpc(robot, iterations=1)
        ocp, folder = jaxility.lowering.build_ocp(self._problem), Path(mode).absolute()
        ocp.name, ocp.solver_options.hpipm_mode = mode.lower(), mode
        ocp.solver_options.with_batch_functionality = True
        ocp.code_gen_options.ext_fun_compile_flags = "-O3 -march=native"
        ocp.code_gen_options.code_export_directory = str(folder)
        new = dict.fromkeys(("build", "generate"), not folder.exists())
        with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            self._batch = AcadosOcpBatchSolver(ocp, members, os.cpu_count(), verbose=False, **new)

    def tuned(self, stages: int, warm: int) -> Self:
        self.settings = f"cond_N={stages}, {self._mode}, warm_start={warm}"
        for solver in self._batch.ocp_solvers:
            solver.options_set("qp_warm_start", warm)
            solver.options_set("warm_start_first_qp", bool(warm))
            solver.update_qp_solver_cond_N(stages)
        return self

    @classmethod
    def fastest(cls, robot: Any, states: Any, controls: Any) -> Self:
        """Among the settings that give our controls, as tried on a few members."""
        few, span, seconds = 16, (robot.u_max - robot.u_min).max(), {}
        for mode in ("SPEED_ABS", "SPEED"):
            trial = cls(robot, few, mode)
            for tuning in itertools.product((2, 4, 5, 10), (0, 2)):
                trial.tuned(*tuning)
                passes = [trial.through(states[:, :few]) for _ in range(5)]
                if np.abs(passes[0][1] - controls[:, :few]).max() <= TOLERANCE * span:
                    least = np.min([times for times, _ in passes], axis=0)
                    seconds[mode, *tuning] = least[:, 1].sum()
        mode, *best = min(seconds, key=seconds.__getitem__)
        return cls(robot, states.shape[1], mode).tuned(*best)

    def through(self, states: Any) -> tuple[Any, Any]:
        times, inputs, problem = [], [], self._problem
        for solver, x in zip(self._batch.ocp_solvers, states[0], strict=True):
            solver.reset()
            solver.set_flat("x", np.tile(x, problem.grid.horizon + 1))
            solver.set_flat("u", np.tile(problem.u_ref, problem.grid.horizon))
        for x in states:
            for side in ("lbx", "ubx"):
                self._batch.constraints_set(0, side, x)
            wall, cpu = time.perf_counter(), time.process_time()
            self._batch.solve()
            times.append((time.perf_counter() - wall, time.process_time() - cpu))
            inputs.append(self._batch.get(0, "u").copy())
        return times, np.array(inputs)


def ilqr(robot: Any, problem: Any) -> tuple[Any, Any]:
    """The batched step, from the last inputs and a state to an input and the new ones, and the
    first guess. It clips its inputs where we solve for their bounds, and has no line search."""
    Q, R, Q_last = (
        problem.dt * np.array(problem.Q),
        problem.dt * np.array(problem.R),
        problem.Q_terminal,
    )
    x_ref, u_ref, Q_last = np.array(problem.x_ref), np.array(problem.u_ref), np.array(Q_last)

    def backward(to_go: Any, stage: Any) -> Any:
        (P, p), (x, u, (A, B)) = to_go, stage
        PA, slope = P @ A, R @ (u - u_ref) + B.T @ p
        factor, coupling = jax.scipy.linalg.cho_factor(R + B.T @ P @ B), B.T @ PA
        solved = -jax.scipy.linalg.cho_solve(factor, jnp.column_stack([coupling, slope]))
        K, k = solved[:, :-1], solved[:, -1]
        return (Q + A.T @ PA + coupling.T @ K, Q @ (x - x_ref) + A.T @ p + coupling.T @ k), (K, k)

    def forward(x: Any, stage: Any) -> Any:
        planned, u, K, k = stage
        u = jnp.clip(u + k + K @ (x - planned), robot.u_min, robot.u_max)
        return robot.step(x, u), u

    def step(U: Any, x: Any) -> Any:
        U = jnp.vstack([U[1:], U[-1:]])
        last, X = jax.lax.scan(lambda x, u: (robot.step(x, u), x), x, U)
        slopes = jax.vmap(jax.jacfwd(robot.step, (0, 1)))(X, U)
        at_end = Q_last, Q_last @ (last - x_ref)
        gains = jax.lax.scan(backward, at_end, (X, U, slopes), reverse=True)[1]
        U = jax.lax.scan(forward, x, (X, U, *gains))[1]
        return U[0], U

    return jax.jit(jax.vmap(step)), np.tile(u_ref, (problem.horizon, 1))
