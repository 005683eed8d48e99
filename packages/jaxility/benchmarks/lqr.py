"""The quadrotor's LQR build beside OSQP's generated code, in instructions on an emulated Cortex-M4.

uv run --with osqp python packages/jaxility/benchmarks/lqr.py

Both solve the same QPs in float32. OSQP gets the condensed and the sparse form, each with the
settings that take the fewest iterations while its inputs stay within 0.1% of their range of ours.
"""

import itertools
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import osqp
from problems import CASES
from scipy import linalg, sparse

import jaxility
from jaxility.targets import CORTEX_M4

ALLOWED = 1e-3
# The board's SysTick counts down once in 40 instructions.
DRIVER = """
#include <stdio.h>
#include "osqp.h"
#include "workspace.h"
#include "data.h"

void _start(void);
static volatile unsigned *const systick = (unsigned *)0xE000E010;

static void reset(void) {
    *(volatile unsigned *)0xE000ED88 = 0xF << 20; /* the floating-point unit */
    _start();
}
__attribute__((section(".vectors"), used)) static void *const table[] = {(void *)0x400000, reset};

int main(void) {
    static float vectors[sizeof constant / sizeof(float)];
    systick[1] = 0xFFFFFF, systick[0] = 5;
    for (unsigned k = 0; k < sizeof given / sizeof given[0]; ++k) {
        const unsigned before = systick[2];
        for (unsigned i = 0; i < sizeof constant / sizeof(float); ++i) {
            vectors[i] = constant[i];
            for (int e = starts[i]; e < starts[i + 1]; ++e) {
                vectors[i] += entries[e] * given[k][columns[e]];
            }
        }
        osqp_update_data_vec(&solver, vectors, vectors + N, vectors + N + M);
        osqp_solve(&solver);
        const unsigned ticks = (before - systick[2]) & 0xFFFFFF;
        const float *u = solver.solution->x;
        printf("%u %f %f %f %f\\n", 40 * ticks, u[0], u[1], u[2], u[3]);
    }
    return 0;
}
"""


class Form(NamedTuple):
    """The first variables are the first input. (q, l, u) is `constant + linear @ (x, x_ref)`."""

    P: np.ndarray
    A: np.ndarray
    constant: np.ndarray
    linear: np.ndarray


def forms(artifact: jaxility.Artifact) -> dict[str, Form]:
    """In departures from hovering, which is an equilibrium wherever it is."""
    p, controller = artifact._built.problem, artifact.load()
    n, nx, nu = p.grid.horizon, p.nx, p.nu
    _, A, B = controller.predict(p.x_ref, p.u_ref)
    Q = linalg.block_diag(*[p.grid.dt * p.Q] * (n - 1), p.Q_terminal)
    R, stacked = np.kron(np.eye(n), p.grid.dt * p.R), np.tile(np.eye(nx), (n, 1))
    low, high = np.tile(p.u_min - p.u_ref, n), np.tile(p.u_max - p.u_ref, n)
    E, F = np.eye(n * nx) - np.kron(np.eye(n, k=-1), A), np.kron(np.eye(n), B)
    first = np.hstack([np.eye(n * nx, nx) @ A, 0 * stacked])
    target, none = np.hstack([0 * stacked, stacked]), np.zeros((n * nu, 2 * nx))
    G, free, zeros = np.linalg.solve(E, F), np.linalg.solve(E, first), np.zeros(n * nx)
    return {
        "condensed": Form(
            G.T @ Q @ G + R,
            np.eye(n * nu),
            np.concatenate([0 * low, low, high]),
            np.vstack([G.T @ Q @ (free - target), none, none]),
        ),
        "sparse": Form(
            linalg.block_diag(R, Q),
            np.vstack([np.hstack([-F, E]), np.eye(n * nu, n * (nu + nx))]),
            np.concatenate([0 * low, zeros, zeros, low, zeros, high]),
            np.vstack([none, -Q @ target, first, none, first, none]),
        ),
    }


def set_up(form: Form, **settings: float) -> osqp.OSQP:
    solver, vectors = osqp.OSQP(), np.split(form.constant, [len(form.P), -len(form.A)])
    P, A = sparse.csc_matrix(np.triu(form.P)), sparse.csc_matrix(form.A)
    solver.setup(
        P, vectors[0], A, *vectors[1:], verbose=False, adaptive_rho=False, max_iter=300, **settings
    )
    return solver


def ranked(form: Form, given: np.ndarray, inputs: np.ndarray, allowed: float) -> list[dict]:
    """The settings that are accurate enough in float64, by the iterations of their worst step."""
    found = []
    for rho, eps, check in itertools.product(np.logspace(-4, 0, 9), np.logspace(-6, -3, 7), (1, 5)):
        settings = {
            "rho": float(rho),
            "eps_abs": float(eps),
            "eps_rel": float(eps),
            "check_termination": check,
        }
        solver, counts, error = set_up(form, **settings), [], 0.0
        for row, u in zip(given, inputs, strict=True):
            q, low, high = np.split(form.constant + form.linear @ row, [len(form.P), -len(form.A)])
            solver.update(q=q, l=low, u=high)
            result = solver.solve(raise_error=False)
            counts.append(result.info.iter * (1 + 1 / check))  # a check costs about an iteration
            error = max(error, np.abs(result.x[: len(u)] - u).max())
            if error > allowed:
                break
        found += [(max(counts), settings)] * bool(error <= allowed)
    return [settings for _, settings in sorted(found, key=lambda pair: pair[0])]


def array(kind: str, name: str, values: np.ndarray) -> str:
    entries = str(values.tolist()).replace("[", "{").replace("]", "}")
    return f"static const {kind} {name}{''.join(f'[{n}]' for n in values.shape)} = {entries};\n"


def compile_image(form: Form, settings: dict, given: np.ndarray, folder: Path) -> Path:
    set_up(form, **settings).codegen(
        folder, use_float=True, extension_name=None, force_rewrite=True
    )
    linear = sparse.csr_matrix(form.linear)
    data = f"#define N {len(form.P)}\n#define M {len(form.A)}\n" + array("float", "given", given)
    data += array("float", "constant", form.constant) + array("float", "entries", linear.data)
    data += array("int", "starts", linear.indptr) + array("int", "columns", linear.indices)
    (folder / "data.h").write_text(data)
    (folder / "driver.c").write_text(DRIVER)
    flags = *CORTEX_M4.gcc_flags, "-O3", "-fno-math-errno", "-I.", "-Iinc/public", "-Iinc/private"
    link = "--specs=rdimon.specs", "-Wl,--section-start=.vectors=0", "-lm", "-o", "image"
    sources = "driver.c", "workspace.c", *map(str, folder.glob("src/*.c"))
    subprocess.run(["arm-none-eabi-gcc", *flags, *sources, *link], cwd=folder, check=True)
    return folder / "image"


def emulate(image: Path) -> np.ndarray:
    """Each step's instructions and input."""
    board = "-machine", CORTEX_M4.board.name, "-nographic", "-nic", "none", "-semihosting"
    command = "qemu-system-arm", *board, "-icount", "shift=0", "-kernel", image
    return np.loadtxt(subprocess.check_output(command, stdin=subprocess.DEVNULL).splitlines())


def main(folder: Path) -> None:
    case = CASES["quadrotor-lqr"]()
    artifact = case.build(folder / "build", "cortex-m4", iterations=1)
    ours, p = jaxility.benchmark(artifact, timeout=120), artifact._built.problem
    print("| solver | median | worst | settings |\n|---|---|---|---|")
    print(
        f"| jaxility | {ours.median_instructions:,} | {ours.worst_instructions:,} | |", flush=True
    )
    host = case.build(folder / "build", iterations=1)
    run = jaxility.simulate(host)
    given, inputs = np.hstack([run.x[:-1] - p.x_ref, run.x_ref - p.x_ref]), run.u - p.u_ref
    allowed = ALLOWED * (p.u_max - p.u_min).max()
    for name, form in forms(host).items():
        for settings in ranked(form, given, inputs, allowed)[:8]:
            found = emulate(compile_image(form, settings, given, folder / name))
            if np.abs(found[:, 1:] - inputs).max() <= allowed:
                steps = found[:, 0].astype(int)
                print(f"| OSQP, {name} | {np.median(steps):,.0f} | {steps.max():,} | {settings} |")
                break
        else:
            print(f"| OSQP, {name} | | | none is accurate enough |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
