# Written by jixp, checksum fa779899aed15a5c.
"""Compiled from gpt2.jixp. Edit that file, not this one."""

import jax
import jax.ad_checkpoint
import jax.numpy as jnp

__all__ = ["block", "decode_gpt2", "gpt2", "init_block", "init_gpt2", "init_gpt2_cache"]

DIMS = {"vocab": 50257, "d": 768, "heads": 12, "layers": 12, "context": 1024}


def _check_input(x, width, min_rank=1):
    if x.ndim < min_rank or x.shape[-1] != width:
        axes = "..., seq" if min_rank == 2 else "..."
        raise ValueError(f"expected an input of shape ({axes}, {width}), got {x.shape}")


def _check_mask(mask, shape):
    """`mask` as booleans. A float mask may be additive, where 0 means the opposite."""
    if mask.shape != shape or jnp.issubdtype(mask.dtype, jnp.floating):
        got = f"{mask.dtype} of shape {mask.shape}"
        raise ValueError(f"expected a boolean mask of shape {shape}, got {got}")
    return jax.lax.stop_gradient(mask != 0)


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


def _init_affine(key, shape):
    weight = jax.random.normal(key, shape) * shape[0] ** -0.5
    return {"w": weight, "b": jnp.zeros(shape[1])}


def _init_layernorm(width):
    return {"scale": jnp.ones(width), "shift": jnp.zeros(width)}


def _embed(table, x, mask=None):
    """A row for each id: NaN for an unknown one, and zeros for any that is masked."""
    x, unknown = _known_ids(x, table.shape[0])
    rows = jnp.where(unknown[..., None], jnp.nan, table[x])
    if mask is None:
        return rows
    return jnp.where(_check_mask(mask, x.shape)[..., None], rows, 0)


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


def _causal(queries, keys, start=0):
    return jnp.arange(keys) <= start + jnp.arange(queries)[:, None]


def _attend(q, k, v, visible=True):
    """Each query averages the values that are `visible`, (..., queries, keys), to it.

    One that sees none gives zeros. A hidden key has no effect, even if it is NaN.
    """
    *batch, heads, seq, width = q.shape
    if k.shape[:-3] not in (q.shape[:-3], ()):
        raise ValueError(f"expected keys of the batch {batch}, got {[*k.shape[:-3]]}")
    visible = jnp.atleast_2d(jnp.asarray(visible))[..., None, None, :, :]
    finite = jnp.isfinite(v).all(axis=-1, keepdims=True)
    k, v = jnp.where(finite, k, jnp.nan), jnp.where(finite, v, 0)
    # The query heads that share a key-value head go through one product.
    q = q.reshape(*batch, k.shape[-3], -1, width) * width**-0.5
    scores = (q @ k.swapaxes(-1, -2)).reshape(*q.shape[:-2], -1, seq, k.shape[-2])
    scores = jnp.where(visible, scores, jnp.finfo(scores.dtype).min)
    weights = jnp.where(visible, jax.nn.softmax(scores, axis=-1), 0)
    x = weights.reshape(*q.shape[:-1], -1) @ v
    return _merge_heads(x.reshape(*batch, heads, seq, width))


def _init_keys(shape, heads, width, dtype, masked=False):
    *batch, length = shape
    cache = {name: jnp.zeros((*batch, heads, length, width), dtype) for name in "kv"}
    if masked:
        cache["mask"] = jnp.zeros((*batch, length, 1), jnp.bool_)
    return cache


def _attend_cached(q, k, v, cache, position, mask=None):
    """Store `k` and `v` from `position` on, and attend to all that is stored."""
    seq, length = q.shape[-2], cache["k"].shape[-2]
    new = {"k": k, "v": v} | ({} if mask is None else {"mask": mask[..., None]})
    cache = {name: _store(cache[name], new[name], position) for name in new}
    visible = _causal(seq, length, position)
    if mask is not None:
        visible = visible & cache["mask"].swapaxes(-1, -2)
    x = _attend(q, cache["k"], cache["v"], visible).astype(q.dtype)
    # Compiled code cannot raise on a value, so a full cache gives NaN.
    return jnp.where(position + seq <= length, x, jnp.nan), cache


def _store(rows, new, position):
    room = (*rows.shape[:-2], new.shape[-2], rows.shape[-1])
    if new.shape != room or new.shape[-2] > rows.shape[-2]:
        raise ValueError(f"a cache of shape {rows.shape} cannot hold {new.shape}")
    start = jnp.minimum(position, rows.shape[-2] - new.shape[-2])
    new = new.astype(rows.dtype)
    return jax.lax.dynamic_update_slice_in_dim(rows, new, start, axis=-2)


def _add_positions(table, x, position):
    positions = position + jnp.arange(x.shape[-2])
    rows = table[jnp.minimum(positions, table.shape[0] - 1)]
    return x + jnp.where(positions[:, None] < table.shape[0], rows, jnp.nan)


def _length(*inputs):
    """The one length of `inputs`, each an array and its sequence axis."""
    lengths = {x.shape[axis] for x, axis in inputs}
    if len(lengths) > 1 or 0 in lengths:
        raise ValueError(f"expected sequences of one length, from 1; got {lengths}")
    return lengths.pop()


def _named(name, layer, *args, **options):
    """Profilers, checkpoint policies and debugging tools find a layer by its name."""
    with jax.named_scope(name):
        y = layer(*args, **options)
    return jax.ad_checkpoint.checkpoint_name(y, name)


def _named_pair(name, layer, *args, **options):
    """Like `_named`, for a layer that also returns its state."""
    with jax.named_scope(name):
        y, state = layer(*args, **options)
    return jax.ad_checkpoint.checkpoint_name(y, name), state


def _scan(layer, params, x, count):
    # The carry keeps one dtype, so it starts in the one that a layer returns.
    first = jax.eval_shape(lambda: layer(jax.tree.map(lambda a: a[0], params), x))

    def step(x, p):
        return _named("layers", layer, p, x), None

    return jax.lax.scan(step, x.astype(first.dtype), params, length=count)[0]


def _scan_with(step, x, stacks, count):
    """`step(x, *slices)` gives the next `x`, and something to stack."""

    def body(x, slices):
        return step(x, *slices)

    first, _ = jax.eval_shape(lambda: body(x, jax.tree.map(lambda a: a[0], stacks)))
    return jax.lax.scan(body, x.astype(first.dtype), stacks, length=count)


def _stack(layers):
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *layers)


def _init_block_attention(key):
    keys = jax.random.split(key, 4)
    return {
        "q": _init_affine(keys[0], (768, 768)),
        "k": _init_affine(keys[1], (768, 768)),
        "v": _init_affine(keys[2], (768, 768)),
        "o": _init_affine(keys[3], (768, 768)),
    }


def _init_block_layer0(key):
    keys = jax.random.split(key, 2)
    return [
        _init_layernorm(768),
        _init_block_attention(keys[1]),
    ]


def _init_block_mlp(key):
    keys = jax.random.split(key, 2)
    return [
        _init_affine(keys[0], (768, 3072)),
        _init_affine(keys[1], (3072, 768)),
    ]


def _init_block_layer1(key):
    keys = jax.random.split(key, 2)
    return [
        _init_layernorm(768),
        _init_block_mlp(keys[1]),
    ]


def init_block(key):
    """Draw 7,087,872 parameters."""
    keys = jax.random.split(key, 2)
    return [
        _init_block_layer0(keys[0]),
        _init_block_layer1(keys[1]),
    ]


def _block_attention(params, x):
    """(attention 768 12 #:causal #:bias)"""
    q = _split_heads(x @ params["q"]["w"] + params["q"]["b"], 12)
    k = _split_heads(x @ params["k"]["w"] + params["k"]["b"], 12)
    v = _split_heads(x @ params["v"]["w"] + params["v"]["b"], 12)
    scores = (q * 64**-0.5) @ k.swapaxes(-1, -2)
    scores, v = _hide_future(scores, v)
    x = _merge_heads(jax.nn.softmax(scores, axis=-1) @ v)
    return x @ params["o"]["w"] + params["o"]["b"]


def _block_layer0(params, x):
    """(residual layernorm attention)"""
    y = _named("layernorm", _layernorm, params[0], x, eps=1e-05)
    y = _named("attention", _block_attention, params[1], y)
    return x + y


def _block_mlp(params, x):
    """(mlp 768 [3072] 768 #:activation gelu #:bias)"""
    x = jax.nn.gelu(x @ params[0]["w"] + params[0]["b"])
    return x @ params[1]["w"] + params[1]["b"]


def _block_layer1(params, x):
    """(residual layernorm mlp)"""
    y = _named("layernorm", _layernorm, params[0], x, eps=1e-05)
    y = _named("mlp", _block_mlp, params[1], y)
    return x + y


@jax.jit
def block(params, x):
    """(..., seq, 768) -> (..., seq, 768)"""
    _check_params(params, init_block)
    _check_input(x, 768, min_rank=2)
    x = _named("residual_0", _block_layer0, params[0], x)
    return _named("residual_1", _block_layer1, params[1], x)


def _init_gpt2_layer2(key):
    keys = jax.random.split(key, 12)
    return jax.vmap(init_block)(keys)


def init_gpt2(key):
    """Draw 124,439,808 parameters."""
    keys = jax.random.split(key, 5)
    return [
        _init_table(keys[0], (50257, 768)),
        _init_table(keys[1], (1024, 768)),
        _init_gpt2_layer2(keys[2]),
        _init_layernorm(768),
        {},
    ]


def _gpt2_layer0(params, x):
    """(embedding 50257 768)"""
    return params[x]


def _gpt2_layer1(params, x):
    """(pos-embedding 1024 768)"""
    seq = x.shape[-2]
    if seq > 1024:
        raise ValueError(f"got {seq} positions, but the table has 1024")
    return x + params[:seq]


def _gpt2_layer2(params, x):
    """(repeat 12 block #:scan)"""
    # For gradients, store matrix products and redo the cheap steps between them.
    policy = jax.checkpoint_policies.dots_saveable
    layer = jax.checkpoint(block, prevent_cse=False, policy=policy)
    return _scan(layer, params, x, 12)


def _gpt2_layer3(params, x):
    """(layernorm 768 #:eps 1e-05)"""
    return _layernorm(params, x, eps=1e-05)


def _gpt2_layer4(params, x):
    """(tied-head)"""
    return x @ params.T


@_takes_numpy_ids(x=1)
@jax.jit
def gpt2(params, x):
    """Token ids (..., seq) -> (..., seq, 50257)"""
    _check_params(params, init_gpt2)
    x, unknown = _known_ids(x, 50257)
    x = _named("embedding", _gpt2_layer0, params[0], x)
    x = _named("pos_embedding", _gpt2_layer1, params[1], x)
    x = _named("repeat", _gpt2_layer2, params[2], x)
    x = _named("layernorm", _gpt2_layer3, params[3], x)
    x = _named("tied_head", _gpt2_layer4, params[0], x)
    unknown = unknown.cumsum(axis=-1) > 0
    return jnp.where(unknown[..., None], jnp.nan, x)


def _init_gpt2_chain_cache(shape, dtype):
    return [[{}, _init_keys(shape, 12, 64, dtype)], {}]


def _init_gpt2_layer2_cache(shape, dtype):
    copies = [_init_gpt2_chain_cache(shape, dtype) for _ in range(12)]
    return _stack(copies)


def init_gpt2_cache(shape, dtype=jnp.float32):
    """An empty cache for sequences of `shape`, which is (*batch, length)."""
    return {
        "position": jnp.array(0, jnp.int32),
        "layers": [{}, {}, _init_gpt2_layer2_cache(shape, dtype), {}, {}],
    }


def _decode_gpt2_layer0(params, x):
    """(embedding 50257 768)"""
    return _embed(params, x)


def _decode_gpt2_layer1(params, x, position):
    """(pos-embedding 1024 768)"""
    return _add_positions(params, x, position)


def _decode_block_attention(params, x, cache, position):
    """(attention 768 12 #:causal #:bias)"""
    q = _split_heads(x @ params["q"]["w"] + params["q"]["b"], 12)
    k = _split_heads(x @ params["k"]["w"] + params["k"]["b"], 12)
    v = _split_heads(x @ params["v"]["w"] + params["v"]["b"], 12)
    x, cache = _attend_cached(q, k, v, cache, position)
    return x @ params["o"]["w"] + params["o"]["b"], cache


def _decode_block_layer0(params, x, cache, position):
    """(residual layernorm attention)"""
    cache = [*cache]
    y = _named("layernorm", _layernorm, params[0], x, eps=1e-05)
    y, cache[1] = _named_pair(
        "attention",
        _decode_block_attention,
        params[1],
        y,
        cache[1],
        position,
    )
    return x + y, cache


def _gpt2_residual(params, x):
    """(residual layernorm mlp)"""
    y = _named("layernorm", _layernorm, params[0], x, eps=1e-05)
    y = _named("mlp", _block_mlp, params[1], y)
    return x + y


def _decode_gpt2_chain(params, x, cache, position):
    """(chain residual residual)"""
    cache = [*cache]
    x, cache[0] = _named_pair(
        "residual_0",
        _decode_block_layer0,
        params[0],
        x,
        cache[0],
        position,
    )
    x = _named("residual_1", _gpt2_residual, params[1], x)
    return x, cache


def _decode_gpt2_layer2(params, x, cache, position):
    """(repeat 12 block #:scan)"""

    def step(x, params, cache):
        return _named_pair("layers", _decode_gpt2_chain, params, x, cache, position)

    return _scan_with(step, x, [params, cache], 12)


def _decode_gpt2_chain_2(params, x, cache, position):
    """(chain embedding pos-embedding repeat layernorm tied-head)"""
    cache = [*cache]
    x = _named("embedding", _decode_gpt2_layer0, params[0], x)
    x = _named("pos_embedding", _decode_gpt2_layer1, params[1], x, position)
    x, cache[2] = _named_pair(
        "repeat",
        _decode_gpt2_layer2,
        params[2],
        x,
        cache[2],
        position,
    )
    x = _named("layernorm", _gpt2_layer3, params[3], x)
    x = _named("tied_head", _gpt2_layer4, params[0], x)
    return x, cache


@_takes_numpy_ids(x=1)
@jax.jit
def decode_gpt2(params, x, cache):
    """The outputs for the next positions of a sequence, and the cache with them."""
    _check_params(params, init_gpt2)
    seq = _length((x, -1))
    position, cache = cache["position"], cache["layers"]
    x, cache = _decode_gpt2_chain_2(params, x, cache, position)
    return x, {"position": position + seq, "layers": cache}
