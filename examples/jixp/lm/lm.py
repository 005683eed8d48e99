# Written by jixp, checksum b2b96886c0916982.
"""Compiled from lm.jixp. Edit that file, not this one."""

import jax
import jax.ad_checkpoint
import jax.numpy as jnp

__all__ = ["block", "init_block", "init_lm", "lm"]

DIMS = {"vocab": 256, "d": 96, "heads": 4, "layers": 3}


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


def _rmsnorm(params, x, eps):
    x, dtype = _widen(x, params["scale"])
    return (_unit_rms(x, eps) * params["scale"]).astype(dtype)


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


def _rope(x, theta, start=0):
    """Rotate features i and i + width / 2 by an angle that grows with position."""
    seq, half = x.shape[-2], x.shape[-1] // 2
    positions = start + jnp.arange(seq)
    angles = positions[:, None] / theta ** (jnp.arange(half) / half)
    cos, sin = jnp.cos(angles).astype(x.dtype), jnp.sin(angles).astype(x.dtype)
    a, b = x[..., :half], x[..., half:]
    return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], axis=-1)


def _named(name, layer, *args, **options):
    """Profilers, checkpoint policies and debugging tools find a layer by its name."""
    with jax.named_scope(name):
        y = layer(*args, **options)
    return jax.ad_checkpoint.checkpoint_name(y, name)


def _scan(layer, params, x, count):
    # The carry keeps one dtype, so it starts in the one that a layer returns.
    first = jax.eval_shape(lambda: layer(jax.tree.map(lambda a: a[0], params), x))

    def step(x, p):
        return _named("layers", layer, p, x), None

    return jax.lax.scan(step, x.astype(first.dtype), params, length=count)[0]


def _init_block_attention(key):
    keys = jax.random.split(key, 4)
    return {
        "q": _init_linear(keys[0], (96, 96)),
        "k": _init_linear(keys[1], (96, 48)),
        "v": _init_linear(keys[2], (96, 48)),
        "o": _init_linear(keys[3], (96, 96)),
    }


def _init_block_layer0(key):
    keys = jax.random.split(key, 2)
    return [
        {"scale": jnp.ones(96)},
        _init_block_attention(keys[1]),
    ]


def _init_block_swiglu(key):
    keys = jax.random.split(key, 3)
    return {
        "gate": _init_linear(keys[0], (96, 256)),
        "up": _init_linear(keys[1], (96, 256)),
        "down": _init_linear(keys[2], (256, 96)),
    }


def _init_block_layer1(key):
    keys = jax.random.split(key, 2)
    return [
        {"scale": jnp.ones(96)},
        _init_block_swiglu(keys[1]),
    ]


def init_block(key):
    """Draw 101,568 parameters."""
    keys = jax.random.split(key, 2)
    return [
        _init_block_layer0(keys[0]),
        _init_block_layer1(keys[1]),
    ]


def _block_attention(params, x):
    """(attention 96 4 #:kv-heads 2 #:causal #:rope #:rope-theta 10000.0)"""
    q = _split_heads(x @ params["q"]["w"], 4)
    k = _split_heads(x @ params["k"]["w"], 2)
    v = _split_heads(x @ params["v"]["w"], 2)
    q = _rope(q, theta=10000.0)
    k = _rope(k, theta=10000.0)
    # Each key-value head serves 2 query heads.
    k = jnp.repeat(k, 2, axis=-3)
    v = jnp.repeat(v, 2, axis=-3)
    scores = (q * 24**-0.5) @ k.swapaxes(-1, -2)
    scores, v = _hide_future(scores, v)
    x = _merge_heads(jax.nn.softmax(scores, axis=-1) @ v)
    return x @ params["o"]["w"]


def _block_layer0(params, x):
    """(residual rmsnorm attention)"""
    y = _named("rmsnorm", _rmsnorm, params[0], x, eps=1e-05)
    y = _named("attention", _block_attention, params[1], y)
    return x + y


def _block_swiglu(params, x):
    """(swiglu 96 256)"""
    gate = jax.nn.silu(x @ params["gate"]["w"])
    x = gate * (x @ params["up"]["w"])
    return x @ params["down"]["w"]


def _block_layer1(params, x):
    """(residual rmsnorm swiglu)"""
    y = _named("rmsnorm", _rmsnorm, params[0], x, eps=1e-05)
    y = _named("swiglu", _block_swiglu, params[1], y)
    return x + y


@jax.jit
def block(params, x):
    """(..., seq, 96) -> (..., seq, 96)"""
    _check_params(params, init_block)
    _check_input(x, 96, min_rank=2)
    x = _named("residual_0", _block_layer0, params[0], x)
    return _named("residual_1", _block_layer1, params[1], x)


def _init_lm_layer1(key):
    keys = jax.random.split(key, 3)
    return jax.vmap(init_block)(keys)


def init_lm(key):
    """Draw 329,376 parameters."""
    keys = jax.random.split(key, 4)
    return [
        _init_table(keys[0], (256, 96)),
        _init_lm_layer1(keys[1]),
        {"scale": jnp.ones(96)},
        {},
    ]


def _lm_layer0(params, x):
    """(embedding 256 96)"""
    return params[x]


def _lm_layer1(params, x):
    """(repeat 3 block #:scan)"""
    # For gradients, store matrix products and redo the cheap steps between them.
    policy = jax.checkpoint_policies.dots_saveable
    layer = jax.checkpoint(block, prevent_cse=False, policy=policy)
    return _scan(layer, params, x, 3)


def _lm_layer2(params, x):
    """(rmsnorm 96 #:eps 1e-05)"""
    return _rmsnorm(params, x, eps=1e-05)


def _lm_layer3(params, x):
    """(tied-head)"""
    return x @ params.T


@_takes_numpy_ids(x=1)
@jax.jit
def lm(params, x):
    """Token ids (..., seq) -> (..., seq, 256)"""
    _check_params(params, init_lm)
    x, unknown = _known_ids(x, 256)
    x = _named("embedding", _lm_layer0, params[0], x)
    x = _named("repeat", _lm_layer1, params[1], x)
    x = _named("rmsnorm", _lm_layer2, params[2], x)
    x = _named("tied_head", _lm_layer3, params[0], x)
    unknown = unknown.cumsum(axis=-1) > 0
    return jnp.where(unknown[..., None], jnp.nan, x)
