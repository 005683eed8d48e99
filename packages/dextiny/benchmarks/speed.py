"""What `report` costs next to tracing alone, and how `diff` grows with depth."""

import gc
import statistics
import time
from collections.abc import Callable

import jax
import llama

FAULTS: dict[str, Callable[[int], bool]] = {
    "one fault": lambda layer: layer == 24,
    "a fault in every layer": lambda _: True,
}


def seconds(action: Callable[[], object]) -> float:
    gc.collect()
    start = time.process_time()
    action()
    return time.process_time() - start


def report_against_tracing(jit: bool, layers: int = 48, rounds: int = 21) -> None:
    compiled, weights, tokens = (
        llama.contract(layers),
        llama.shapes(layers),
        llama.TOKENS.resolve(llama.SIZES),
    )
    compiled.assert_matches(llama.model(jit=jit), weights)
    tracing, reporting = [], []
    for _ in range(rounds):  # A new function each time, or JAX would answer from its cache.
        tracing.append(seconds(lambda: jax.make_jaxpr(llama.model(jit=jit))(tokens, weights)))
        reporting.append(seconds(lambda: compiled.report(llama.model(jit=jit), weights).valid))
    ratio = statistics.median(a / b for a, b in zip(reporting, tracing, strict=True))
    print(
        f"{layers} {'jitted ' * jit}layers, {len(compiled.operations)} operations: make_jaxpr "
        f"{statistics.median(tracing):.3f} s, report {statistics.median(reporting):.3f} s, "
        f"ratio {ratio:.2f}"
    )


def diff_growth(depths: tuple[int, ...] = (48, 120, 240, 480), rounds: int = 5) -> None:
    for name, faulty in FAULTS.items():
        print(f"diff with {name}:")
        per_layer = []
        for layers in depths:
            compiled, weights, times = llama.contract(layers), llama.shapes(layers), []
            for _ in range(rounds):
                report = compiled.report(llama.model(faulty), weights)
                times.append(seconds(report.diff))
            per_layer.append(min(times) / layers)
            print(
                f"  {layers:3} layers: {len(report.diff()):3} found in {min(times):.3f} s, "
                f"time per layer x{per_layer[-1] / per_layer[0]:.2f}"
            )


if __name__ == "__main__":
    print(f"JAX {jax.__version__}")
    report_against_tracing(jit=False)
    report_against_tracing(jit=True)
    diff_growth()
