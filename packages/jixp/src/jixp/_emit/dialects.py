"""All that differs between the targets."""

from dataclasses import dataclass
from string import Template


@dataclass(frozen=True)
class Dialect:
    name: str
    imports: dict[str, str]
    """The statement that provides each name. Only those in use are written."""
    words: dict[str, str]
    """What `$word` stands for in the code that the emitter writes."""
    activations: dict[str, str]
    """The function for each."""
    has_scan: bool
    has_names: bool

    def spell(self, code: str) -> str:
        return Template(code).substitute(self.words)

    def activate(self, function: str, argument: str) -> str:
        return argument if function == "identity" else f"{self.activations[function]}({argument})"


DIALECTS = {
    "jax": Dialect(
        name="jax",
        imports={
            "jax": "import jax",
            "_named": "import jax.ad_checkpoint",
            "jnp": "import jax.numpy as jnp",
        },
        words={
            "np": "jnp",
            "jit": "jax.jit",
            "jit_with_flag": 'jax.jit(static_argnames="train")',
            "tree_map": "jax.tree.map",
            "detach": "jax.lax.stop_gradient",
            "bernoulli": "jax.random.bernoulli(key, 1 - rate, x.shape)",
            "gelu": "jax.nn.gelu(x, approximate=False)",
            "relu": "jax.nn.relu",
            "array": "jnp.asarray",
            "dense": "jnp.asarray",
            "update": "jax.lax.dynamic_update_slice_in_dim(rows, new, start, axis=-2)",
            "blank_params": "jax.eval_shape(lambda: init(jax.random.key(0)))",
            "checkpoint": "jax.checkpoint",
            "split": "jax.random.split",
            "normal": "jax.random.normal(key, shape)",
            "rsqrt": "jax.lax.rsqrt",
            "softmax": "jax.nn.softmax",
            "bool": "jnp.bool_",
            "expect": (
                "params, expected = jax.eval_shape(lambda: (params, init(jax.random.key(0))))"
            ),
            "forward": "apply.lower, apply.trace = model.lower, model.trace",
        },
        activations={
            "relu": "jax.nn.relu",
            "relu2": "_relu2",
            "leaky-relu": "jax.nn.leaky_relu",
            "elu": "jax.nn.elu",
            "gelu-exact": "_gelu_exact",
            "softplus": "jax.nn.softplus",
            "softmax": "jax.nn.softmax",
            "gelu": "jax.nn.gelu",
            "silu": "jax.nn.silu",
            "sigmoid": "jax.nn.sigmoid",
            "tanh": "jnp.tanh",
        },
        has_scan=True,
        has_names=True,
    ),
    "mlx": Dialect(
        name="mlx",
        imports={
            "mx": "import mlx.core as mx",
            "nn": "from mlx import nn",
            "tree_map": "from mlx.utils import tree_map",
        },
        words={
            "np": "mx",
            "jit": "mx.compile",
            "jit_with_flag": "mx.compile",
            "tree_map": "tree_map",
            "detach": "mx.stop_gradient",
            "bernoulli": "mx.stop_gradient(mx.random.bernoulli(1 - rate, x.shape, key=key))",
            "gelu": "nn.gelu(x)",
            "relu": "nn.relu",
            "array": "mx.array",
            "dense": "mx.contiguous",
            "update": "mx.slice_update(rows, new, start[None], axes=[rows.ndim - 2])",
            "blank_params": "init(mx.random.key(0))  # Never evaluated, so never drawn.",
            "checkpoint": "mx.checkpoint",
            "split": "mx.random.split",
            "normal": "mx.random.normal(shape, key=key)",
            "rsqrt": "mx.rsqrt",
            "softmax": "mx.softmax",
            "bool": "mx.bool_",
            "expect": "expected = init(mx.random.key(0))  # Never evaluated, so never drawn.",
            "forward": "apply.__module__ = model.__module__",
        },
        activations={
            "relu": "nn.relu",
            "relu2": "_relu2",
            "leaky-relu": "nn.leaky_relu",
            "elu": "nn.elu",
            "gelu-exact": "_gelu_exact",
            "softplus": "nn.softplus",
            "softmax": "nn.softmax",
            "gelu": "nn.gelu_approx",
            "silu": "nn.silu",
            "sigmoid": "mx.sigmoid",
            "tanh": "mx.tanh",
        },
        has_scan=False,
        has_names=False,
    ),
}
