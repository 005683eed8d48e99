"""Helpers for branches, repeats, recurrence and experts."""

SHARED = '''
def _align(*arrays):
    """Arrays on the same positions. One with fewer axes is copied along the rest."""
    positions = ()
    for x in arrays:
        shared = x.shape[:-1][: len(positions)]
        if shared != positions[: len(shared)]:
            raise ValueError(f"cannot join arrays of {[a.shape for a in arrays]}")
        positions += x.shape[len(shared) : -1]
    aligned = []
    for x in arrays:
        while x.ndim <= len(positions):
            x = x[..., None, :]
        aligned.append($np.broadcast_to(x, (*positions, x.shape[-1])))
    return aligned


def _join(*arrays, axis):
    """Concatenate along `axis`, and broadcast along the others."""
    arrays = [x.swapaxes(axis, -1) for x in arrays]
    rest = $np.broadcast_shapes(*[x.shape[:-1] for x in arrays])
    arrays = [$np.broadcast_to(x, (*rest, x.shape[-1])) for x in arrays]
    return $np.concatenate(arrays, axis=-1).swapaxes(axis, -1)


def _for_each_example(value, x):
    """`value`, with the leading axes that `x` has and it lacks."""
    value = $np.atleast_1d($array(value))
    return $np.broadcast_to(value, (*x.shape[: -value.ndim], *value.shape))


def _stack(layers):
    return $tree_map(lambda *leaves: $np.stack(leaves), *layers)


def _unstack(params, count):
    return [$tree_map(lambda leaf, i=i: leaf[i], params) for i in range(count)]


def _recur(cell, x, start, mask=None, reverse=False):
    """Each output of `cell(x, h)`, and the last. A masked position leaves `h` alone."""
    if start.shape[:-1] != x.shape[:-2]:
        raise ValueError(f"a state of shape {start.shape} does not fit {x.shape}")
    keep = $np.ones(x.shape[:-1], $bool) if mask is None else mask
    keep = _check_mask(keep, x.shape[:-1])[..., None]

    def step(h, x, keep):
        y = cell(x if mask is None else $np.where(keep, x, 0), h)
        if y.shape != h.shape:
            wanted = "the inputs in a recur must be one vector for each example"
            raise ValueError(f"{wanted}, but a step made {y.shape} of {h.shape}")
        return y if mask is None else $np.where(keep, y, h)

    x, keep = $np.moveaxis(x, -2, 0), $np.moveaxis(keep, -2, 0)
    y, last = _run_steps(step, start, x, keep, reverse)
    return $np.moveaxis(y, 0, -2), last.astype(start.dtype)


def _route(router, x, top):
    """The `top` experts of each token, their weights, and how uneven the load is."""
    logits, _ = _widen(x @ router["w"])
    chances, count = $softmax(logits, axis=-1), logits.shape[-1]
    choice = $np.argsort(-$detach(logits), axis=-1)[..., :top]
    weights = $np.take_along_axis(chances, choice, axis=-1)
    if top > 1:  # A lone weight would always be 1, and the router would not learn.
        weights = weights / weights.sum(axis=-1, keepdims=True)
    load = (choice.reshape(-1, 1) == $np.arange(count)).mean(axis=0)
    balance = count * (load * chances.reshape(-1, count).mean(axis=0)).sum()
    return choice, weights, balance


def _dispatch(expert, params, x, choice, weights, count):
    """Each token through its chosen experts. None is dropped.

    Shapes must be fixed, so the tokens of each expert fill tiles of one size.
    """
    tokens, chosen = x.reshape(-1, x.shape[-1]), choice.reshape(-1)
    jobs = $np.arange(chosen.size)
    size = chosen.size // (2 * count) or 1
    tiles = (chosen.size + count * (size - 1)) // size
    queue = (chosen[:, None] == $np.arange(count)).cumsum(axis=0)
    needed = (queue[-1] + size - 1) // size
    ends = needed.cumsum()
    slots = (ends - needed)[chosen] * size + queue[jobs, chosen] - 1
    owners = ($np.arange(tiles)[:, None] >= ends[:-1]).sum(axis=-1)
    rows = $np.zeros(tiles * size, jobs.dtype).at[slots].add(jobs // choice.shape[-1])
    own = $tree_map(lambda leaf: leaf[owners], params)
    y = _each_tile(expert, own, tokens[rows].reshape(tiles, size, -1))
    y = y.reshape(tiles * size, -1)[slots].reshape(*choice.shape, -1)
    return (y * weights[..., None]).sum(axis=-2).astype(y.dtype)
'''

JAX = '''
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


def _run_steps(step, h, x, keep, reverse):
    h = h.astype(jax.eval_shape(step, h, x[0], keep[0]).dtype)

    def body(h, inputs):
        h = step(h, *inputs)
        return h, h

    last, y = jax.lax.scan(body, h, (x, keep), reverse=reverse)
    return y, last


def _each_tile(expert, params, x):
    return jax.vmap(expert)(params, x)
'''

MLX = """
def _run_steps(step, h, x, keep, reverse):
    y = [None] * len(x)
    for i in range(len(x))[:: -1 if reverse else 1]:
        y[i] = h = step(h, x[i], keep[i])
    return mx.stack(y), h


def _each_tile(expert, params, x):
    params = _unstack(params, len(x))
    return mx.stack([expert(params[i], x[i]) for i in range(len(x))])
"""
