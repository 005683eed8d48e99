# Written by jixp, checksum 0dacdb0b00d47741.
"""Compiled from smollm2.jixp. Edit that file, not this one."""

import jax
import jax.ad_checkpoint
import jax.numpy as jnp

__all__ = [
    "block",
    "decode_smollm2",
    "export_smollm2",
    "import_smollm2",
    "init_block",
    "init_smollm2",
    "init_smollm2_cache",
    "smollm2",
]

DIMS = {"vocab": 49152, "d": 576, "heads": 9, "kv_heads": 3, "ffn": 1536, "layers": 30}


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


def _init_linear(key, shape):
    return {"w": jax.random.normal(key, shape) * shape[0] ** -0.5}


def _embed(table, x, mask=None):
    """A row for each id: NaN for an unknown one, and zeros for any that is masked."""
    x, unknown = _known_ids(x, table.shape[0])
    rows = jnp.where(unknown[..., None], jnp.nan, table[x])
    if mask is None:
        return rows
    return jnp.where(_check_mask(mask, x.shape)[..., None], rows, 0)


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


def _tensor_name(prefix, field):
    """PyTorch's name for an entry of a layer."""
    names = {"w": "weight", "b": "bias", "scale": "weight", "shift": "bias"}
    return prefix + names.get(field, f"running_{field}")


def _export(names, tree, index=()):
    """`names` mirrors `tree` down to its layers. "*" lists the copies of a stack."""
    match names, tree:
        case _, {} | None if not tree:
            return {}
        case {"*": each}, _:
            parts = [_export(each[i], tree, (*index, i)) for i in range(len(each))]
        case [*_], _:
            parts = [_export(names[i], tree[i], index) for i in range(len(names))]
        case {}, _:
            parts = [_export(names[k], tree[k], index) for k in names if k in tree]
        case _, {}:
            layer = {k: jnp.asarray(tree[k][index]) for k in tree}
            if "w" in layer:  # (*window, in, out) -> (out, in, *window)
                last = layer["w"].ndim - 1
                layer["w"] = layer["w"].transpose(last, last - 1, *range(last - 1))
            return {_tensor_name(names, k): jnp.asarray(layer[k]) for k in layer}
        case _:
            return {names: jnp.asarray(jnp.asarray(tree[index]))}
    return {name: part[name] for part in parts for name in part}


def _import(left, names, like, depth=0):
    """A tree `like` a model's own, of tensors that it takes out of `left`."""
    match names, like:
        case {}, _ if not names:
            return like
        case _, {} if not like:
            return {}
        case {"*": each}, _:
            return _stack([_import(left, copy, like, depth + 1) for copy in each])
        case [*_], _:
            return [_import(left, names[i], like[i], depth) for i in range(len(like))]
        case {}, {"balance": balance} if "balance" not in names:
            return {"balance": jnp.zeros(balance.shape[depth:])}
        case {}, _:
            return {k: _import(left, names[k], like[k], depth) for k in like}
        case _, {}:
            left.pop(f"{names}num_batches_tracked", None)
            layer = {}
            for k in like:
                name, shape = _tensor_name(names, k), like[k].shape[depth:]
                if k == "w":
                    w = _take(left, name, (shape[-1], shape[-2], *shape[:-2]))
                    layer[k] = w.transpose(*range(2, w.ndim), 1, 0)
                else:
                    layer[k] = _take(left, name, shape)
            return layer
    return _take(left, names, like.shape[depth:])


def _take(left, name, shape):
    if name not in left:
        raise ValueError(f"the tensors lack {name!r}; among them are {[*left][:3]}")
    tensor = jnp.asarray(left.pop(name))
    if tensor.shape != (1,) * (tensor.ndim - len(shape)) + shape:
        raise ValueError(f"expected {name!r} to be {shape}, got {tensor.shape}")
    return tensor.reshape(shape)


def _import_all(tensors, names, init, *state):
    left = {**tensors}
    like = jax.eval_shape(lambda: init(jax.random.key(0)))
    trees = [_import(left, names, tree) for tree in (like, *state)]
    if left:
        raise ValueError(f"{len(left)} tensor(s) have no place, such as {[*left][:3]}")
    return trees


def _init_block_attention(key):
    keys = jax.random.split(key, 4)
    return {
        "q": _init_linear(keys[0], (576, 576)),
        "k": _init_linear(keys[1], (576, 192)),
        "v": _init_linear(keys[2], (576, 192)),
        "o": _init_linear(keys[3], (576, 576)),
    }


def _init_block_layer0(key):
    keys = jax.random.split(key, 2)
    return [
        {"scale": jnp.ones(576)},
        _init_block_attention(keys[1]),
    ]


def _init_block_swiglu(key):
    keys = jax.random.split(key, 3)
    return {
        "gate": _init_linear(keys[0], (576, 1536)),
        "up": _init_linear(keys[1], (576, 1536)),
        "down": _init_linear(keys[2], (1536, 576)),
    }


def _init_block_layer1(key):
    keys = jax.random.split(key, 2)
    return [
        {"scale": jnp.ones(576)},
        _init_block_swiglu(keys[1]),
    ]


def init_block(key):
    """Draw 3,540,096 parameters."""
    keys = jax.random.split(key, 2)
    return [
        _init_block_layer0(keys[0]),
        _init_block_layer1(keys[1]),
    ]


def _block_attention(params, x):
    """(attention 576 9 #:kv-heads 3 #:causal #:rope #:rope-theta 100000.0)"""
    q = _split_heads(x @ params["q"]["w"], 9)
    k = _split_heads(x @ params["k"]["w"], 3)
    v = _split_heads(x @ params["v"]["w"], 3)
    q = _rope(q, theta=100000.0)
    k = _rope(k, theta=100000.0)
    # Each key-value head serves 3 query heads.
    k = jnp.repeat(k, 3, axis=-3)
    v = jnp.repeat(v, 3, axis=-3)
    scores = (q * 64**-0.5) @ k.swapaxes(-1, -2)
    scores, v = _hide_future(scores, v)
    x = _merge_heads(jax.nn.softmax(scores, axis=-1) @ v)
    return x @ params["o"]["w"]


def _block_layer0(params, x):
    """(residual rmsnorm attention)"""
    y = _named("rmsnorm", _rmsnorm, params[0], x, eps=1e-05)
    y = _named("attention", _block_attention, params[1], y)
    return x + y


def _block_swiglu(params, x):
    """(swiglu 576 1536)"""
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
    """(..., seq, 576) -> (..., seq, 576)"""
    _check_params(params, init_block)
    _check_input(x, 576, min_rank=2)
    x = _named("residual_0", _block_layer0, params[0], x)
    return _named("residual_1", _block_layer1, params[1], x)


def _init_smollm2_layer1(key):
    keys = jax.random.split(key, 30)
    return jax.vmap(init_block)(keys)


def init_smollm2(key):
    """Draw 134,515,008 parameters."""
    keys = jax.random.split(key, 4)
    return [
        _init_table(keys[0], (49152, 576)),
        _init_smollm2_layer1(keys[1]),
        {"scale": jnp.ones(576)},
        {},
    ]


def _smollm2_layer0(params, x):
    """(embedding 49152 576)"""
    return params[x]


def _smollm2_layer1(params, x):
    """(repeat 30 block #:scan)"""
    # For gradients, store matrix products and redo the cheap steps between them.
    policy = jax.checkpoint_policies.dots_saveable
    layer = jax.checkpoint(block, prevent_cse=False, policy=policy)
    return _scan(layer, params, x, 30)


def _smollm2_layer2(params, x):
    """(rmsnorm 576 #:eps 1e-05)"""
    return _rmsnorm(params, x, eps=1e-05)


def _smollm2_layer3(params, x):
    """(tied-head)"""
    return x @ params.T


@_takes_numpy_ids(x=1)
@jax.jit
def smollm2(params, x):
    """Token ids (..., seq) -> (..., seq, 49152)"""
    _check_params(params, init_smollm2)
    x, unknown = _known_ids(x, 49152)
    x = _named("embedding", _smollm2_layer0, params[0], x)
    x = _named("repeat", _smollm2_layer1, params[1], x)
    x = _named("rmsnorm", _smollm2_layer2, params[2], x)
    x = _named("tied_head", _smollm2_layer3, params[0], x)
    unknown = unknown.cumsum(axis=-1) > 0
    return jnp.where(unknown[..., None], jnp.nan, x)


def _init_smollm2_chain_cache(shape, dtype):
    return [[{}, _init_keys(shape, 3, 64, dtype)], {}]


def _init_smollm2_layer1_cache(shape, dtype):
    copies = [_init_smollm2_chain_cache(shape, dtype) for _ in range(30)]
    return _stack(copies)


def init_smollm2_cache(shape, dtype=jnp.float32):
    """An empty cache for sequences of `shape`, which is (*batch, length)."""
    return {
        "position": jnp.array(0, jnp.int32),
        "layers": [{}, _init_smollm2_layer1_cache(shape, dtype), {}, {}],
    }


def _decode_smollm2_layer0(params, x):
    """(embedding 49152 576)"""
    return _embed(params, x)


def _decode_block_attention(params, x, cache, position):
    """(attention 576 9 #:kv-heads 3 #:causal #:rope #:rope-theta 100000.0)"""
    q = _split_heads(x @ params["q"]["w"], 9)
    k = _split_heads(x @ params["k"]["w"], 3)
    v = _split_heads(x @ params["v"]["w"], 3)
    q = _rope(q, theta=100000.0, start=position)
    k = _rope(k, theta=100000.0, start=position)
    x, cache = _attend_cached(q, k, v, cache, position)
    return x @ params["o"]["w"], cache


def _decode_block_layer0(params, x, cache, position):
    """(residual rmsnorm attention)"""
    cache = [*cache]
    y = _named("rmsnorm", _rmsnorm, params[0], x, eps=1e-05)
    y, cache[1] = _named_pair(
        "attention",
        _decode_block_attention,
        params[1],
        y,
        cache[1],
        position,
    )
    return x + y, cache


def _smollm2_residual(params, x):
    """(residual rmsnorm swiglu)"""
    y = _named("rmsnorm", _rmsnorm, params[0], x, eps=1e-05)
    y = _named("swiglu", _block_swiglu, params[1], y)
    return x + y


def _decode_smollm2_chain(params, x, cache, position):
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
    x = _named("residual_1", _smollm2_residual, params[1], x)
    return x, cache


def _decode_smollm2_layer1(params, x, cache, position):
    """(repeat 30 block #:scan)"""

    def step(x, params, cache):
        return _named_pair("layers", _decode_smollm2_chain, params, x, cache, position)

    return _scan_with(step, x, [params, cache], 30)


def _decode_smollm2_chain_2(params, x, cache, position):
    """(chain embedding repeat rmsnorm tied-head)"""
    cache = [*cache]
    x = _named("embedding", _decode_smollm2_layer0, params[0], x)
    x, cache[1] = _named_pair(
        "repeat",
        _decode_smollm2_layer1,
        params[1],
        x,
        cache[1],
        position,
    )
    x = _named("rmsnorm", _smollm2_layer2, params[2], x)
    x = _named("tied_head", _smollm2_layer3, params[0], x)
    return x, cache


@_takes_numpy_ids(x=1)
@jax.jit
def decode_smollm2(params, x, cache):
    """The outputs for the next positions of a sequence, and the cache with them."""
    _check_params(params, init_smollm2)
    seq = _length((x, -1))
    position, cache = cache["position"], cache["layers"]
    x, cache = _decode_smollm2_chain_2(params, x, cache, position)
    return x, {"position": position + seq, "layers": cache}


def _smollm2_chain_names(at):
    return [
        [
            f"{at}input_layernorm.",
            {
                "q": f"{at}self_attn.q_proj.",
                "k": f"{at}self_attn.k_proj.",
                "v": f"{at}self_attn.v_proj.",
                "o": f"{at}self_attn.o_proj.",
            },
        ],
        [
            f"{at}post_attention_layernorm.",
            {
                "gate": f"{at}mlp.gate_proj.",
                "up": f"{at}mlp.up_proj.",
                "down": f"{at}mlp.down_proj.",
            },
        ],
    ]


def _smollm2_layer1_names(at):
    prefixes = [f"{at}model.layers.{i}." for i in range(30)]
    copies = [_smollm2_chain_names(at) for at in prefixes]
    return {"*": copies}


def _smollm2_chain_2_names(at):
    return [
        f"{at}model.embed_tokens.weight",
        _smollm2_layer1_names(at),
        f"{at}model.norm.",
        {},
    ]


def export_smollm2(params):
    """Each tensor by its name, laid out as PyTorch has it."""
    _check_params(params, init_smollm2)
    names = _smollm2_chain_2_names("")
    return _export(names, params)


def import_smollm2(tensors):
    """The params in a dict of tensors, which must hold no others."""
    names = _smollm2_chain_2_names("")
    [params] = _import_all(tensors, names, init_smollm2)
    return params
