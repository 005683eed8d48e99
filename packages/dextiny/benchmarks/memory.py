"""Peak memory while a 70-billion-parameter model is verified. Exits 1 at 1 GB or more."""

import resource
import sys
from pathlib import Path

import jax
import llama

LAYERS = 80


def peak_bytes() -> int:
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux that figure starts from the parent's peak.
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


if __name__ == "__main__":
    compiled, weights = llama.contract(LAYERS), llama.shapes(LAYERS)
    compiled.assert_matches(llama.model(), weights)
    differences = compiled.report(llama.model(lambda layer: layer == 40), weights).diff()
    peak = peak_bytes()
    print(f"parameters: {sum(weight.size for weight in jax.tree.leaves(weights)):,}")
    print(f"differences in a faulty copy: {len(differences)}")
    print(f"bytes in live JAX arrays: {sum(array.nbytes for array in jax.live_arrays())}")
    print(f"peak resident memory: {peak / 1e6:.0f} MB")
    sys.exit(peak >= 1e9)
