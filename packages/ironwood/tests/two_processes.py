"""One of the two workers that test_devices.py starts, each with two devices."""

import functools
import sys
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType
from jaxlib import _jax
from jaxtyping import Array, Float, Key
from numpy.testing import assert_allclose

from ironwood import IronwoodError, Split, distribute, vectorize

X = np.linspace(-1, 1, 72, dtype=np.float32).reshape(8, 3, 3)
W = np.float32([1, 2, 3])


@dataclass
class Batch:
    x: Float[Array, "*batch d"]
    gain: Float[Array, "*#batch"]
    w: Float[Array, "d"]


@vectorize(shard_axis="data", chunk_size=4)
def score(batch: Batch, key: Key[Array, "*batch"]):
    return batch.gain * jnp.sin(batch.x @ batch.w) + jax.random.uniform(key)


@vectorize(shard_axis="data", axis_name="cases")
def centred(x: Float[Array, "*batch d"], key: Split[Array]):
    return x.sum() - jax.lax.pmean(x.sum(), "cases") + jax.random.uniform(key)


def check(process, keys, noise):
    mine = slice(4 * process, 4 * process + 4)
    local = Batch(X[mine], W, W)
    batch, key = distribute(score, local, key=keys)
    made_here = distribute(score, jax.tree.map(jnp.asarray, local), keys)[0]
    assert jnp.array_equal(made_here.x, batch.x)
    assert (batch.x.shape, batch.gain.shape, key.shape) == ((8, 3, 3), (3,), (8, 3))
    for out in (score(batch, key), jax.jit(score)(batch, key)):
        assert len(out.addressable_shards) == 2
        for shard in out.addressable_shards:
            assert shard.data.shape == (2, 3)
            assert_allclose(shard.data, (W * np.sin(X @ W) + noise)[shard.index], atol=1e-5)
    gradient = jax.jit(jax.grad(lambda batch, key: score(batch, key).sum()))(batch, key)
    assert_allclose(gradient.w, np.einsum("ab,abd->d", W * np.cos(X @ W), X), atol=1e-4)
    out = jax.jit(centred)(*distribute(centred, X[mine], jax.random.key(0)))
    for shard in out.addressable_shards:
        assert_allclose(shard.data, (X.sum(2) - X.sum(2).mean() + noise)[shard.index], atol=1e-5)

    with pytest.raises(IronwoodError, match=r"`batch.w`.*differs between processes.*shared"):
        distribute(score, replace(local, w=W + process), keys)
    with pytest.raises(IronwoodError, match=r"`batch.x`.*same number of cases"):
        distribute(score, replace(local, x=X[: 2 + 2 * process]), keys[: 2 + 2 * process])
    with pytest.raises(IronwoodError, match=r"`batch.x`.*ironwood.distribute"):
        score(local, keys)
    with pytest.raises(IronwoodError, match="already a global array"):
        distribute(score, batch, key)


def main(address, process):
    jax.config.update("jax_disable_most_optimizations", True)
    # Gloo would listen on whatever address the machine's name has, and JAX has no option for it.
    gloo = functools.partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")
    _jax.make_gloo_tcp_collectives = gloo
    jax.distributed.initialize(
        address,
        num_processes=2,
        process_id=process,
        coordinator_bind_address=address,
        cluster_detection_method="deactivate",
        initialization_timeout=120,
    )
    keys = jax.random.split(jax.random.key(0), (8, 3))
    noise = np.asarray(jax.vmap(jax.vmap(jax.random.uniform))(keys))
    keys = keys[4 * process : 4 * process + 4]
    for kind in (AxisType.Explicit, AxisType.Auto):
        with jax.set_mesh(jax.make_mesh((4,), ("data",), (kind,))):
            check(process, keys, noise)
        print("checked", kind.name)
    jax.distributed.shutdown()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
