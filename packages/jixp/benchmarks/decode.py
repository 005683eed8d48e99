"""Time for each new token of SmolLM2: with its cache, and by running the whole sequence again."""

import argparse
import runpy
import statistics
import sys
import time
from pathlib import Path

import jax
import numpy as np

EXAMPLE = Path(__file__).parents[3] / "examples/jixp/smollm2"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--context", type=int, default=256)
    parser.add_argument("--tokens", type=int, default=16)
    args = parser.parse_args()
    sys.path.insert(0, str(EXAMPLE))
    script = runpy.run_path(str(EXAMPLE / "generate.py"))
    model, params = script["smollm2"], script["load"]()
    tokenizer = script["pretrained"].Tokenizer.from_file(
        str(script["pretrained"].find(script["REPO"], "tokenizer.json"))
    )
    # The run ends at the context's length, so the full pass never has more to do than that.
    start = args.context - args.tokens
    tokens = np.zeros(args.context, np.int32)
    tokens[:start] = np.resize(tokenizer.encode(Path(__file__).read_text()).ids, start)

    @jax.jit
    def full(params, tokens, last):
        return model.smollm2(params, tokens)[last].argmax()

    @jax.jit
    def cached(params, new, cache):
        logits, cache = model.decode_smollm2(params, new, cache)
        return logits[-1].argmax(), cache

    def timed(function, *arguments):
        wall, cpu = time.perf_counter(), time.process_time()
        result = jax.block_until_ready(function(params, *arguments))
        return result, (time.perf_counter() - wall, time.process_time() - cpu)

    _, cache = cached(params, tokens[: start - 1], model.init_smollm2_cache(tokens.shape))
    jax.block_until_ready((full(params, tokens, 0), cached(params, tokens[:1], cache)))
    times = []
    for i in range(start, args.context):
        expected, slow = timed(full, tokens, i - 1)
        (token, cache), fast = timed(cached, tokens[i - 1 : i], cache)
        if token != expected:
            sys.exit(f"token {i} is {token} with the cache, and {expected} without")
        tokens[i] = token
        times.append((*slow, *fast))
    medians = [statistics.median(column) for column in zip(*times, strict=True)]
    print(f"the same {args.tokens} tokens, up to a context of {args.context}")
    for clock, slow, fast in zip(("wall", "CPU"), medians[:2], medians[2:], strict=True):
        print(
            f"{clock:4}  full {1e3 * slow:.0f} ms  cached {1e3 * fast:.0f} ms  {slow / fast:.1f}x"
        )


if __name__ == "__main__":
    main()
