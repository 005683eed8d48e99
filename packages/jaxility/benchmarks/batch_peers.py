"""Other ways to step a batch of controllers, for in_jax.py. Each takes one iteration a step."""

import contextlib
import io
import itertools
import os
import time
import warnings
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

import jaxility

TOLERANCE = 1e-4
"""Of the input's range."""


class AcadosBatch:
    """`AcadosOcpBatchSolver` on every core. Only its `solve` is timed, and not its setters."""

    def __init__(self, robot: Any, members: int, stages: int, mode: str, warm: int) -> None:
        from acados_template import AcadosOcpBatchSolver

        self.settings = f"cond_N={stages}, {mode}, warm_start={warm}"
        self._problem = jaxility.templates.tracking_mpc(robot, iterations=1)
        ocp = jaxility.lowering.build_ocp(self._problem)
        options, ocp.name = ocp.solver_options, f"batch_{members}_{stages}_{mode}_{warm}"
        options.qp_solver_cond_N, options.hpipm_mode = stages, mode
        options.qp_solver_warm_start, options.with_batch_functionality = warm, True
        options.nlp_solver_warm_start_first_qp = bool(warm)
        ocp.code_gen_options.ext_fun_compile_flags = "-O3 -march=native"
        ocp.code_gen_options.code_export_directory = os.path.abspath(ocp.name)  # noqa: PTH100
        with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            self._batch = AcadosOcpBatchSolver(ocp, members, os.cpu_count(), verbose=False)

    @classmethod
    def fastest(cls, robot: Any, states: Any, controls: Any) -> Self:
        """Among the settings that give our controls, as tried on a few members."""
        few, span, seconds = 40, (robot.u_max - robot.u_min).max(), {}
        for settings in itertools.product((2, 4, 5, 10), ("SPEED_ABS", "SPEED"), (0, 2)):
            trial = cls(robot, few, *settings)
            times, inputs = zip(*(trial.through(states[:, :few]) for _ in range(5)), strict=True)
            if np.abs(inputs[0] - controls[:, :few]).max() <= TOLERANCE * span:
                seconds[settings] = np.min(times, axis=0)[:, 0].sum()
        return cls(robot, states.shape[1], *min(seconds, key=seconds.__getitem__))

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
