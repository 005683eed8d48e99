"""Peak memory while a 70-billion-parameter model is verified. Exits 1 at 1 GB or more."""

import resource
import sys

import jax
import llama

LAYERS = 80

if __name__ == "__main__":
    compiled, weights = llama.contract(LAYERS), llama.shapes(LAYERS)
    compiled.assert_matches(llama.model(), weights)
    differences = compiled.report(llama.model(lambda layer: layer == 40), weights).diff()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak *= 1 if sys.platform == "darwin" else 1024
    print(f"parameters: {sum(weight.size for weight in jax.tree.leaves(weights)):,}")
    print(f"differences in a faulty copy: {len(differences)}")
    print(f"bytes in live JAX arrays: {sum(array.nbytes for array in jax.live_arrays())}")
    print(f"peak resident memory: {peak / 1e6:.0f} MB")
    sys.exit(peak >= 1e9)
