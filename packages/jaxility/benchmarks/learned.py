"""The zoo's quadrotor with a learned residual: a network adds to its six accelerations.

uv run python packages/jaxility/benchmarks/learned.py

Run so, it times whole builds and steps, with the weights as constants and as a parameter.
"""

import itertools
import tempfile
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxility
from jaxility import zoo

type Race = tuple[jaxility.Robot, dict[str, Any], jaxility.Scenario]


def layers(width: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Two hidden layers, from the state and the input. Time does not depend on the training."""
    rng, sizes = np.random.default_rng(0), (17, width, width, 6)
    return [
        (rng.normal(size=(n, m)) / np.sqrt(n), rng.normal(size=m) / 10)
        for n, m in itertools.pairwise(sizes)
    ]


def learned(width: int, *, as_parameter: bool = False) -> Race:
    nominal, weights = zoo.quadrotor(), layers(width)
    options = nominal.options("TrackingMPC")
    hover = np.append(options["x_ref"], options["u_ref"])
    arrays = [array for layer in weights for array in layer]

    def dynamics(x: jax.Array, u: jax.Array, params: Any = None) -> jax.Array:
        own = arrays
        if params:
            parts = jnp.split(params["network"], np.cumsum([a.size for a in arrays])[:-1])
            own = [part.reshape(a.shape) for part, a in zip(parts, arrays, strict=True)]
        h = jnp.append(x, u) - hover
        for W, b in zip(own[:-2:2], own[1:-2:2], strict=True):
            h = jnp.tanh(h @ W + b)
        return nominal.dynamics(x, u).at[7:].add(h @ own[-2] + own[-1])

    robot = jaxility.Robot(
        f"learned {width}",
        dynamics,
        nx=nominal.nx,
        nu=nominal.nu,
        dt=nominal.dt,
        u_min=nominal.u_min,
        u_max=nominal.u_max,
        params={"network": np.concatenate([a.ravel() for a in arrays])} if as_parameter else None,
    )
    return robot, options, nominal.scenario("TrackingMPC")


def main(out: str) -> None:
    print("| width | weights | build, s | model's C, KB | workspace, KB | median, µs | worst |")
    print("|---" * 7 + "|")
    for width, as_parameter in itertools.product((64, 256), (False, True)):
        robot, options, scenario = learned(width, as_parameter=as_parameter)
        start = time.perf_counter()
        artifact = jaxility.build(robot, template_options=options | {"iterations": 1}, out=out)
        seconds, timing = time.perf_counter() - start, jaxility.benchmark(artifact, scenario)
        files = (f for f in artifact.path.glob("src/model_*.c") if f.stem != "model_tables")
        sizes = sum(f.stat().st_size for f in files), artifact.manifest.sources.workspace_size
        figures = seconds, *(size / 1000 for size in sizes), timing.median_us, timing.worst_us
        cells = width, "parameter" if as_parameter else "constant", *(f"{x:.0f}" for x in figures)
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
