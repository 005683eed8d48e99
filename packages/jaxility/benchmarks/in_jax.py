"""The controller inside JAX: a step, a reverse pass, a batch beside its peers, and the two loops.

uv run python packages/jaxility/benchmarks/in_jax.py [step] [batch] [tune] [campaign]

`batch` races acados if ACADOS_SOURCE_DIR is set. Build it with -DACADOS_WITH_OPENMP=ON and
-DACADOS_NUM_THREADS=1, and on a busy machine set OMP_WAIT_POLICY=passive.
"""

import contextlib
import ctypes
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from batch_peers import AcadosBatch, ilqr

import jaxility

HOVER, MEMBERS, BATCH_STEPS = np.eye(13)[3], 1000, 20

DRIVER = """#include "quadrotor.h"
void follow(int steps, const double *x, const double *x_ref, double *u) {
    static quadrotor_workspace w;
    quadrotor_init(&w);
    for (int k = 0; k < steps; ++k) {
        quadrotor_set_state_reference(&w, QUADROTOR_ALL_STAGES, &x_ref[13 * k]);
        quadrotor_step(&w, &x[13 * k], &u[4 * k]);
    }
}
"""


def timed(f: Callable[[], Any]) -> tuple[float, float]:
    """Seconds on the clock, and on all processors together."""
    wall, cpu = time.perf_counter(), time.process_time()
    jax.block_until_ready(f())
    return time.perf_counter() - wall, time.process_time() - cpu


def from_c(artifact: jaxility.Artifact) -> Any:
    source, driver = Path("driver.c"), Path(f"{artifact.path}.so")
    source.write_text(DRIVER)
    library = artifact.path / artifact.manifest.binaries.library
    flags = "-O2", "-shared", f"-I{artifact.path}/include", f"-Wl,-rpath,{library.parent}"
    compiler = sys.executable, "-m", "ziglang", "cc"
    subprocess.run([*compiler, *flags, source, library, "-o", driver], check=True)
    return ctypes.CDLL(str(driver)).follow


def step() -> None:
    """The states of the quadrotor's own scenario, five times over, fed to each in turn."""
    artifact = jaxility.build("quadrotor", out="default")
    run, mpc, follow = jaxility.simulate(artifact), artifact.as_jax(), from_c(artifact)
    x, x_ref, u = np.tile(run.x[:-1], (5, 1)), np.tile(run.x_ref, (5, 1)), np.zeros((1000, 4))
    Q, R = np.diag(artifact.manifest.problem.Q), np.diag(artifact.manifest.problem.R)

    def inputs(x: Any, x_ref: Any, weights: dict[str, Any]) -> Any:
        def advance(state: Any, given: Any) -> Any:
            step, state = mpc.step(state, given[0], x_ref=given[1])
            return state, step.u

        return jax.lax.scan(advance, mpc.init(**weights), (x, x_ref))[1]

    def reverse(*numbers: int) -> Any:
        return jax.jit(jax.grad(lambda *given: (inputs(*given) ** 2).sum(), numbers))

    arguments = jax.device_put((x, x_ref, {"Q": Q, "R": R}))
    pointers = [ctypes.c_void_p(rows.ctypes.data) for rows in (x, x_ref, u)]
    forward, by_x, by_all = jax.jit(inputs), reverse(0), reverse(0, 1, 2)
    rivals = {
        "the step, from C": lambda: follow(len(x), *pointers),
        "inside `scan`": lambda: forward(*arguments),
        "with a reverse pass, by `x`": lambda: by_x(*arguments),
        "by `x`, `x_ref`, `Q` and `R`": lambda: by_all(*arguments),
    }
    least = np.min([[timed(f)[1] for f in rivals.values()] for _ in range(30)], axis=0)
    np.testing.assert_array_equal(forward(*arguments), u)
    for name, seconds in zip(rivals, least, strict=True):
        print(f"| {name} | {1e6 * seconds / len(x):.1f} µs | {seconds / least[0]:.2f} |")


def batch() -> None:
    """Quadrotors come home from up to a metre away. Each solver is fed the same states."""
    artifact = jaxility.build("quadrotor", template_options={"iterations": 1}, out="single")
    robot, mpc = artifact.robot, artifact.as_jax()
    ours = jax.jit(jax.vmap(mpc.step), donate_argnums=0)
    start, plant = jax.jit(jax.vmap(lambda _: mpc.init())), jax.jit(jax.vmap(robot.step))
    x = np.tile(HOVER, (MEMBERS, 1))
    x[:, :3] = np.random.default_rng(0).uniform(-1, 1, (MEMBERS, 3))
    states, controls, state = [], [], start(x)
    for _ in range(BATCH_STEPS):
        step, state = ours(state, x)
        states.append(x)
        controls.append(np.asarray(step.u))
        x = np.asarray(plant(x, step.u))

    def through(advance: Any, state: Any) -> tuple[Any, Any]:
        times, inputs = [], []
        for x in jax.block_until_ready((jax.device_put(states), state))[0]:
            wall, cpu = time.perf_counter(), time.process_time()
            u, state = jax.block_until_ready(advance(state, x))
            times.append((time.perf_counter() - wall, time.process_time() - cpu))
            inputs.append(getattr(u, "u", u))
        return times, inputs

    plain, guess = ilqr(robot, artifact.manifest.problem)
    rivals = {"`as_jax`": lambda: through(ours, start(x))}
    if "ACADOS_SOURCE_DIR" in os.environ:
        peer = AcadosBatch.fastest(robot, np.array(states), np.array(controls))
        rivals[f"acados, {peer.settings}"] = lambda: peer.through(np.array(states))
    rivals["iLQR in plain JAX"] = lambda: through(plain, jnp.tile(guess, (MEMBERS, 1, 1)))
    rounds = [[race() for race in rivals.values()] for _ in range(3)]
    print("| ms a step | on the clock | on all cores | furthest from our input |")
    for name, passes in zip(rivals, zip(*rounds, strict=True), strict=True):
        wall, cpu = 1e3 * np.min([times for times, _ in passes], axis=0).mean(axis=0)
        gap = np.abs(np.array(passes[-1][1]) - controls).max()
        print(f"| {name} | {wall:.1f} | {cpu:.1f} | {gap:.0e} |")


def tune() -> None:
    artifact = jaxility.build("quadrotor", template_options={"Q": 1, "R": 10}, out="sluggish")

    def loss(run: Any) -> Any:
        missed = (run.x[1:] - run.x_ref)[:, :3]
        return (missed**2).sum(1).mean() + 0.01 * ((run.u - run.u_ref) ** 2).sum(1).mean()

    wall, cpu = timed(lambda: print(jaxility.tune(artifact, loss=loss, progress=None)))
    print(f"tune took {wall:.1f} s, and {cpu:.1f} s on all cores, compiling included")


def campaign() -> None:
    artifact = jaxility.build("cartpole", out="cartpole")

    def sampler(steps: int) -> Any:
        def sample(key: Any) -> jaxility.Scenario:
            place, angle, strength = jax.random.uniform(key, (3,), minval=-1)
            plant = lambda x, u: artifact.robot.step(x, (1 + 0.2 * strength) * u)
            return jaxility.Scenario([place, 0.5 * angle, 0, 0], steps, plant=plant, noise=1e-5)

        return sample

    for runs, steps in ((10_000, 200), (64, 200), (64, 20_000)):
        wall, cpu = timed(lambda n=runs, k=steps: print(jaxility.campaign(artifact, sampler(k), n)))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"{steps} steps each: {wall:.1f} s, {cpu:.1f} s on all cores, peak {peak:.0f} MiB")


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    parts = {part.__name__: part for part in (step, batch, tune, campaign)}
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for name in sys.argv[1:] or parts:
            parts[name]()
