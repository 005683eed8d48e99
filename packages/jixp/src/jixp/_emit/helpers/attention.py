"""Helpers for attention, and for decoding with a cache."""

SHARED = '''
def _hide_future(scores, v):
    """Mask later positions. A zero weight would not hide a NaN in their values."""
    finite = $np.isfinite(v).all(axis=-1)
    scores = $np.where(finite[..., None, :], scores, $np.nan)
    past = $np.tril($np.ones(scores.shape[-2:], $bool))
    return $np.where(past, scores, -$np.inf), $np.where(finite[..., None], v, 0)


def _split_heads(x, heads):
    """(..., seq, width) -> (..., heads, seq, width / heads)"""
    return x.reshape(*x.shape[:-1], heads, x.shape[-1] // heads).swapaxes(-2, -3)


def _merge_heads(x):
    *batch, heads, seq, width = x.shape
    return x.swapaxes(-2, -3).reshape(*batch, seq, heads * width)


def _rope(x, theta, start=0):
    """Rotate features i and i + width / 2 by an angle that grows with position."""
    seq, half = x.shape[-2], x.shape[-1] // 2
    positions = start + $np.arange(seq)
    angles = positions[:, None] / theta ** ($np.arange(half) / half)
    cos, sin = $np.cos(angles).astype(x.dtype), $np.sin(angles).astype(x.dtype)
    a, b = x[..., :half], x[..., half:]
    return $np.concatenate([a * cos - b * sin, b * cos + a * sin], axis=-1)


def _causal(queries, keys, start=0):
    return $np.arange(keys) <= start + $np.arange(queries)[:, None]


def _attend(q, k, v, visible=True):
    """Each query averages the values that are `visible`, (..., queries, keys), to it.

    One that sees none gives zeros. A hidden key has no effect, even if it is NaN.
    """
    *batch, heads, seq, width = q.shape
    if k.shape[:-3] not in (q.shape[:-3], ()):
        raise ValueError(f"expected keys of the batch {batch}, got {[*k.shape[:-3]]}")
    visible = $np.atleast_2d($array(visible))[..., None, None, :, :]
    finite = $np.isfinite(v).all(axis=-1, keepdims=True)
    k, v = $np.where(finite, k, $np.nan), $np.where(finite, v, 0)
    # The query heads that share a key-value head go through one product.
    q = q.reshape(*batch, k.shape[-3], -1, width) * width**-0.5
    scores = (q @ k.swapaxes(-1, -2)).reshape(*q.shape[:-2], -1, seq, k.shape[-2])
    scores = $np.where(visible, scores, $np.finfo(scores.dtype).min)
    weights = $np.where(visible, $softmax(scores, axis=-1), 0)
    x = weights.reshape(*q.shape[:-1], -1) @ v
    return _merge_heads(x.reshape(*batch, heads, seq, width))


def _init_keys(shape, heads, width, dtype, masked=False):
    *batch, length = shape
    cache = {name: $np.zeros((*batch, heads, length, width), dtype) for name in "kv"}
    if masked:
        cache["mask"] = $np.zeros((*batch, length, 1), $bool)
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
    return $np.where(position + seq <= length, x, $np.nan), cache


def _store(rows, new, position):
    room = (*rows.shape[:-2], new.shape[-2], rows.shape[-1])
    if new.shape != room or new.shape[-2] > rows.shape[-2]:
        raise ValueError(f"a cache of shape {rows.shape} cannot hold {new.shape}")
    start = $np.minimum(position, rows.shape[-2] - new.shape[-2])
    new = new.astype(rows.dtype)
    return $update


def _add_positions(table, x, position):
    positions = position + $np.arange(x.shape[-2])
    rows = table[$np.minimum(positions, table.shape[0] - 1)]
    return x + $np.where(positions[:, None] < table.shape[0], rows, $np.nan)


def _length(*inputs):
    """The one length of `inputs`, each an array and its sequence axis."""
    lengths = {x.shape[axis] for x, axis in inputs}
    if len(lengths) > 1 or 0 in lengths:
        raise ValueError(f"expected sequences of one length, from 1; got {lengths}")
    return lengths.pop()
'''
