# Written by jixp, checksum 95b7e8e6c4733189.
"""Compiled from gpt.jixp. Edit that file, not this one."""

import jax
import jax.ad_checkpoint
import jax.numpy as jnp

__all__ = ["block", "gpt", "init_block", "init_gpt"]

DIMS = {"vocab": 256, "d": 128, "heads": 8, "layers": 4, "block_size": 512}


def _check_input(x, width, min_rank=1):
    if x.ndim < min_rank or x.shape[-1] != width:
        axes = "..., seq" if min_rank == 2 else "..."
        raise ValueError(f"expected an input of shape ({axes}, {width}), got {x.shape}")


def _check_params(params, init):
    params, expected = jax.eval_shape(lambda: (params, init(jax.random.key(0))))
    _check_layout(params, expected, "params")


def _check_layout(params, expected, path):
    match expected, params:
        case [*wanted], [*got] if len(got) == len(wanted):
            for i in range(len(wanted)):
                _check_layout(got[i], wanted[i], f"{path}[{i}]")
        case {**wanted}, {**got} if got.keys() == wanted.keys():
            for name in wanted:
                _check_layout(got[name], wanted[name], f"{path}[{name!r}]")
        case _ if _describe(params) != _describe(expected):
            got, wanted = _describe(params), _describe(expected)
            raise ValueError(f"expected {path} to be {wanted}, got {got}")


def _describe(params):
    match params:
        case [*_] if params.__class__.__module__ != "numpy":
            return f"a list of {len(params)} items"
        case {} | None:
            return f"a dict of {[*(params or ())]}"
    sizes = " x ".join(f"{size}" for size in params.shape)
    return f"an array of {sizes}" if sizes else "a scalar"


def _takes_numpy_ids(**places):
    """NumPy's ids have 64 bits. Cut to 32, one far out of range could name a token."""

    def narrow(x):
        if x.__class__.__module__ == "numpy" and x.dtype.kind in "iu":
            return jnp.array(x.astype("int64").clip(-1, 2**31 - 1).astype("int32"))
        return x

    def decorate(model):
        def apply(*args, **named):
            args = [*args]
            for name, i in places.items():
                if name in named:
                    named[name] = narrow(named[name])
                elif i < len(args):
                    args[i] = narrow(args[i])
            return model(*args, **named)

        apply.__name__ = apply.__qualname__ = model.__name__
        apply.__doc__, apply.__wrapped__ = model.__doc__, model
        apply.lower, apply.trace = model.lower, model.trace
        return apply

    return decorate


def _known_ids(x, vocab):
    """The ids, with 0 for each one outside the vocabulary, and where those were.

    The NaN that marks them is put in last, so that it spoils no gradient.
    """
    if not jnp.issubdtype(x.dtype, jnp.integer):
        raise ValueError(f"expected integer token ids, got {x.dtype}")
    ids = x.astype(jnp.int32)
    known = (ids >= 0) & (ids < vocab) & (ids.astype(x.dtype) == x)
    return jnp.where(known, ids, 0), ~known


def _init_table(key, shape):
    return 0.02 * jax.random.normal(key, shape)


def _init_linear(key, shape):
    return {"w": jax.random.normal(key, shape) * shape[0] ** -0.5}


def _init_affine(key, shape):
    weight = jax.random.normal(key, shape) * shape[0] ** -0.5
    return {"w": weight, "b": jnp.zeros(shape[1])}


def _init_layernorm(width):
    return {"scale": jnp.ones(width), "shift": jnp.zeros(width)}


def _layernorm(params, x, eps):
    x, dtype = _widen(x, params["scale"], params["shift"])
    x = _unit_rms(x - x.mean(axis=-1, keepdims=True), eps)
    return (x * params["scale"] + params["shift"]).astype(dtype)


def _widen(x, *weights):
    """`x` in float32 or wider for a norm to work on, and the dtype of its result."""
    dtype = jnp.result_type((1.0 * x).dtype, *weights)  # Integers become floats.
    return x.astype(jnp.result_type(dtype, jnp.float32)), dtype


def _unit_rms(x, eps):
    return x * jax.lax.rsqrt(jnp.square(x).mean(axis=-1, keepdims=True) + eps)


def _hide_future(scores, v):
    """Mask later positions. A zero weight would not hide a NaN in their values."""
    finite = jnp.isfinite(v).all(axis=-1)
    scores = jnp.where(finite[..., None, :], scores, jnp.nan)
    past = jnp.tril(jnp.ones(scores.shape[-2:], jnp.bool_))
    return jnp.where(past, scores, -jnp.inf), jnp.where(finite[..., None], v, 0)


def _split_heads(x, heads):
    """(..., seq, width) -> (..., heads, seq, width / heads)"""
    return x.reshape(*x.shape[:-1], heads, x.shape[-1] // heads).swapaxes(-2, -3)


def _merge_heads(x):
    *batch, heads, seq, width = x.shape
    return x.swapaxes(-2, -3).reshape(*batch, seq, heads * width)


def _named(name, layer, *args, **options):
    """Profilers, checkpoint policies and debugging tools find a layer by its name."""
    with jax.named_scope(name):
        y = layer(*args, **options)
    return jax.ad_checkpoint.checkpoint_name(y, name)


def _init_block_attention(key):
    keys = jax.random.split(key, 4)
    return {
        "q": _init_linear(keys[0], (128, 128)),
        "k": _init_linear(keys[1], (128, 128)),
        "v": _init_linear(keys[2], (128, 128)),
        "o": _init_linear(keys[3], (128, 128)),
    }


def _init_block_layer0(key):
    keys = jax.random.split(key, 2)
    return [
        _init_layernorm(128),
        _init_block_attention(keys[1]),
    ]


def _init_block_mlp(key):
    keys = jax.random.split(key, 2)
    return [
        _init_affine(keys[0], (128, 512)),
        _init_affine(keys[1], (512, 128)),
    ]


def _init_block_layer1(key):
    keys = jax.random.split(key, 2)
    return [
        _init_layernorm(128),
        _init_block_mlp(keys[1]),
    ]


def init_block(key):
    """Draw 197,760 parameters."""
    keys = jax.random.split(key, 2)
    return [
        _init_block_layer0(keys[0]),
        _init_block_layer1(keys[1]),
    ]


def _block_attention(params, x):
    """(attention 128 8 #:causal)"""
    q = _split_heads(x @ params["q"]["w"], 8)
    k = _split_heads(x @ params["k"]["w"], 8)
    v = _split_heads(x @ params["v"]["w"], 8)
    scores = (q * 16**-0.5) @ k.swapaxes(-1, -2)
    scores, v = _hide_future(scores, v)
    x = _merge_heads(jax.nn.softmax(scores, axis=-1) @ v)
    return x @ params["o"]["w"]


def _block_layer0(params, x):
    """(residual layernorm attention)"""
    y = _named("layernorm", _layernorm, params[0], x, eps=1e-05)
    y = _named("attention", _block_attention, params[1], y)
    return x + y


def _block_mlp(params, x):
    """(mlp 128 [512] 128 #:activation gelu #:bias)"""
    x = jax.nn.gelu(x @ params[0]["w"] + params[0]["b"])
    return x @ params[1]["w"] + params[1]["b"]


def _block_layer1(params, x):
    """(residual layernorm mlp)"""
    y = _named("layernorm", _layernorm, params[0], x, eps=1e-05)
    y = _named("mlp", _block_mlp, params[1], y)
    return x + y


@jax.jit
def block(params, x):
    """(..., seq, 128) -> (..., seq, 128)"""
    _check_params(params, init_block)
    _check_input(x, 128, min_rank=2)
    x = _named("residual_0", _block_layer0, params[0], x)
    return _named("residual_1", _block_layer1, params[1], x)


def _init_gpt_layer2(key):
    keys = jax.random.split(key, 4)
    return [init_block(k) for k in keys]


def _init_gpt_layer4(key):
    return [_init_linear(key, (128, 256))]


def init_gpt(key):
    """Draw 922,368 parameters."""
    keys = jax.random.split(key, 5)
    return [
        _init_table(keys[0], (256, 128)),
        _init_table(keys[1], (512, 128)),
        _init_gpt_layer2(keys[2]),
        _init_layernorm(128),
        _init_gpt_layer4(keys[4]),
    ]


def _gpt_layer0(params, x):
    """(embedding 256 128)"""
    return params[x]


def _gpt_layer1(params, x):
    """(pos-embedding 512 128)"""
    seq = x.shape[-2]
    if seq > 512:
        raise ValueError(f"got {seq} positions, but the table has 512")
    return x + params[:seq]


def _gpt_layer2(params, x):
    """(repeat 4 block)"""
    for i in range(4):
        x = _named(f"{i}", block, params[i], x)
    return x


def _gpt_layer3(params, x):
    """(layernorm 128 #:eps 1e-05)"""
    return _layernorm(params, x, eps=1e-05)


def _gpt_layer4(params, x):
    """(mlp 128 [] 256)"""
    return x @ params[0]["w"]


@_takes_numpy_ids(x=1)
@jax.jit
def gpt(params, x):
    """Token ids (..., seq) -> (..., seq, 256)"""
    _check_params(params, init_gpt)
    x, unknown = _known_ids(x, 256)
    x = _named("embedding", _gpt_layer0, params[0], x)
    x = _named("pos_embedding", _gpt_layer1, params[1], x)
    x = _named("repeat", _gpt_layer2, params[2], x)
    x = _named("layernorm", _gpt_layer3, params[3], x)
    x = _named("mlp", _gpt_layer4, params[4], x)
    unknown = unknown.cumsum(axis=-1) > 0
    return jnp.where(unknown[..., None], jnp.nan, x)
