"""All that differs between the targets, and the helper functions that modules share."""

from dataclasses import dataclass
from string import Template


@dataclass(frozen=True)
class Dialect:
    imports: dict[str, str]
    """The statement that provides each name. Only those in use are written."""
    words: dict[str, str]
    """What `$word` stands for in the code that the emitter writes."""
    activations: dict[str, str]
    lookup: list[str]
    has_scan: bool

    def spell(self, code: str) -> str:
        return Template(code).substitute(self.words)


DIALECTS = {
    "jax": Dialect(
        imports={"jax": "import jax", "jnp": "import jax.numpy as jnp"},
        words={
            "np": "jnp",
            "jit": "jax.jit",
            "checkpoint": "jax.checkpoint",
            "split": "jax.random.split",
            "normal": "jax.random.normal(key, shape)",
            "rsqrt": "jax.lax.rsqrt",
            "softmax": "jax.nn.softmax",
            "bool": "jnp.bool_",
        },
        activations={
            "relu": "jax.nn.relu({})",
            "relu2": "jnp.square(jax.nn.relu({}))",
            "gelu": "jax.nn.gelu({})",
            "silu": "jax.nn.silu({})",
            "sigmoid": "jax.nn.sigmoid({})",
            "tanh": "jnp.tanh({})",
        },
        lookup=[
            "# An id outside the vocabulary gives NaN, never another token's row.",
            'return params.at[x].get(mode="fill", wrap_negative_indices=False)',
        ],
        has_scan=True,
    ),
    "mlx": Dialect(
        imports={
            "mx": "import mlx.core as mx",
            "nn": "from mlx import nn",
            "tree_map": "from mlx.utils import tree_map",
        },
        words={
            "np": "mx",
            "jit": "mx.compile",
            "checkpoint": "mx.checkpoint",
            "split": "mx.random.split",
            "normal": "mx.random.normal(shape, key=key)",
            "rsqrt": "mx.rsqrt",
            "softmax": "mx.softmax",
            "bool": "mx.bool_",
        },
        activations={
            "relu": "nn.relu({})",
            "relu2": "mx.square(nn.relu({}))",
            "gelu": "nn.gelu_approx({})",
            "silu": "nn.silu({})",
            "sigmoid": "mx.sigmoid({})",
            "tanh": "mx.tanh({})",
        },
        lookup=[
            "# MLX does not check indices. An id outside the vocabulary gives NaN.",
            "ids = mx.clip(x.astype(mx.int32), 0, len(params) - 1)",
            "return mx.where((ids == x)[..., None], params[ids], mx.nan)",
        ],
        has_scan=False,
    ),
}

_HELPERS = '''
def _init_table(key, shape):
    return 0.02 * $normal


def _init_linear(key, shape):
    return {"w": $normal * shape[0] ** -0.5}


def _init_affine(key, shape):
    weight = $normal * shape[0] ** -0.5
    return {"w": weight, "b": $np.zeros(shape[1])}


def _init_layernorm(width):
    return {"scale": $np.ones(width), "shift": $np.zeros(width)}


def _check_input(x, width, min_rank=1):
    if x.ndim < min_rank or x.shape[-1] != width:
        axes = "..., seq" if min_rank == 2 else "..."
        raise ValueError(f"expected an input of shape ({axes}, {width}), got {x.shape}")


def _check_copies(params, count):
    if len(params) != count:
        raise ValueError(f"expected parameters for {count} layers, got {len(params)}")


def _layernorm(params, x, eps):
    x = x - x.mean(axis=-1, keepdims=True)
    return _normalize(x, eps) * params["scale"] + params["shift"]


def _rmsnorm(params, x, eps):
    return _normalize(x, eps) * params["scale"]


def _normalize(x, eps):
    """Scale the last axis to a root mean square of one."""
    dtype = (1.0 * x).dtype  # Integers come out as floats.
    x = x.astype($np.result_type(dtype, $np.float32))  # Squares overflow float16.
    mean_square = $np.square(x).mean(axis=-1, keepdims=True)
    return (x * $rsqrt(mean_square + eps)).astype(dtype)


def _split_heads(x, heads):
    """(..., seq, width) -> (..., heads, seq, width / heads)"""
    return x.reshape(*x.shape[:-1], heads, x.shape[-1] // heads).swapaxes(-2, -3)


def _merge_heads(x):
    *batch, heads, seq, width = x.shape
    return x.swapaxes(-2, -3).reshape(*batch, seq, heads * width)


def _rope(x, theta):
    """Rotate features i and i + width / 2 by an angle that grows with position."""
    seq, half = x.shape[-2], x.shape[-1] // 2
    angles = $np.arange(seq)[:, None] / theta ** ($np.arange(half) / half)
    cos, sin = $np.cos(angles).astype(x.dtype), $np.sin(angles).astype(x.dtype)
    a, b = x[..., :half], x[..., half:]
    return $np.concatenate([a * cos - b * sin, b * cos + a * sin], axis=-1)


def _stack(layers):
    return tree_map(lambda *leaves: $np.stack(leaves), *layers)


def _unstack(params, count):
    tree_map(lambda leaf: _check_copies(leaf, count), params)
    return [tree_map(lambda leaf, i=i: leaf[i], params) for i in range(count)]
'''

HELPERS = {text[4 : text.index("(")]: text for text in _HELPERS.strip().split("\n\n\n")}
