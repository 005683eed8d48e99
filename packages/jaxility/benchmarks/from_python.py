"""What a call from Python costs over the same work done from C, as the least of many short runs.

uv run python packages/jaxility/benchmarks/from_python.py [PRECISION]
"""

import ctypes
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np

import jaxility

CALLS, ROUNDS = 20, 1000

# Each function repeats what the Python call of its name asks of the library.
DRIVER = """#include "ctl.h"
#define REPEAT for (int n = 0; n < calls; ++n)
typedef ctl_real rows[(CTL_HORIZON + 1) * (CTL_NX + CTL_NU + CTL_NH)];
static ctl_workspace w;
static rows out[4];

void start(void) { ctl_init(&w); }

void step(int calls, const ctl_real *x) { REPEAT ctl_step(&w, x, out[0]); }

void preview(int calls, const ctl_real *x, const ctl_real *x_ref) {
    REPEAT { ctl_set_state_preview(&w, x_ref); ctl_step(&w, x, out[0]); }
}

void plan(int calls) {
    int counts[3];
    REPEAT {
        ctl_get_plan(&w, out[0], out[1], out[2]);
        ctl_get_cost(&w, out[0]);
        ctl_get_violation(&w, out[0]);
        ctl_get_iterations(&w, &counts[0], &counts[1]);
        ctl_get_restarted(&w, &counts[2]);
        ctl_get_residual(&w, out[0]);
        ctl_get_plan_multipliers(&w, out[0], out[1], out[2], out[3]);
    }
}
"""


def driver_for(artifact: jaxility.Artifact) -> ctypes.CDLL:
    """Linked to the very library that Python runs."""
    prefix, build = artifact.manifest.sources.prefix, artifact.path
    source, driver = Path(f"{build}.c"), Path(f"{build}.so")
    source.write_text(DRIVER.replace("ctl", prefix).replace("CTL", prefix.upper()))
    library = build / artifact.manifest.binaries.library
    flags = "-O2", "-shared", f"-I{build}/include", f"-Wl,-rpath,{library.parent}"
    compiler = sys.executable, "-m", "ziglang", "cc"
    subprocess.run([*compiler, *flags, source, library, "-o", driver], check=True)
    return ctypes.CDLL(str(driver))


def least(in_python: Callable[[], object], in_c: Callable[[], object]) -> tuple[float, float]:
    """Microseconds a call. The two take turns, so that both see the machine's quiet moments."""
    python, c = timeit.Timer(in_python), timeit.Timer(in_c)
    seconds = np.min([(python.timeit(CALLS), c.timeit(1)) for _ in range(ROUNDS)], axis=0)
    return tuple(seconds / CALLS * 1e6)


def row(name: str, precision: str, out: str) -> str:
    artifact = jaxility.build(name, precision=precision, out=f"{out}/{name}")
    controller, c, problem = artifact.load(), driver_for(artifact), artifact.manifest.problem
    x_ref = np.tile(problem.x_ref, (problem.horizon + 1, 1))
    x = x_ref[0] + 0.01
    state, rows = (values.astype(precision).tobytes() for values in (x, x_ref))
    c.start()
    pairs = [
        least(lambda: controller.step(x), lambda: c.step(CALLS, state)),
        least(lambda: controller.step(x, x_ref=x_ref), lambda: c.preview(CALLS, state, rows)),
        least(controller.plan, lambda: c.plan(CALLS)),
    ]
    assert controller.step(x).status == "ok"
    cells = (f"{own:.1f} + {whole - own:.1f}" for whole, own in pairs)
    return f"| {name} | {' | '.join(cells)} |"


if __name__ == "__main__":
    print("| µs in C + µs more | `step` | with a preview | `plan()` |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for name in ("cartpole", "quadrotor", "arm6"):
            print(row(name, sys.argv[1] if sys.argv[1:] else "float64", scratch), flush=True)
