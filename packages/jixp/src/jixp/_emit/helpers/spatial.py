"""Helpers for convolution and pooling."""

SHARED = '''
def _init_conv(key, shape, bias=False):
    weight = $normal
    params = {"w": weight * (weight.size // shape[-1]) ** -0.5}
    return params | ({"b": $np.zeros(shape[-1])} if bias else {})


def _conv(params, x, stride, padding, dilation=None, groups=1):
    w, axes = params["w"], len(stride)
    dtype, batch = $np.result_type(x, w), x.shape[: -axes - 1]
    x = x.reshape(-1, *x.shape[-axes - 1 :]).astype(dtype)
    y = _convolve(x, w.astype(dtype), stride, padding, dilation or (1,) * axes, groups)
    y = _check_window(y, x).reshape(*batch, *y.shape[1:])
    return y + params["b"] if "b" in params else y


def _check_window(y, x):
    if 0 in y.shape[1:]:
        raise ValueError(f"an input of {x.shape[1:]} is smaller than a window over it")
    return y


def _conv_cached(params, x, cache, dilation=None, groups=1):
    """A causal convolution, whose `cache` holds the inputs that it still reaches."""
    seq, x = x.shape[-2], $np.concatenate([cache.astype(x.dtype), x], axis=-2)
    y = _conv(params, x, (1,), ((0, 0),), dilation, groups)
    return y, x[..., seq:, :].astype(cache.dtype)


def _patches(params, x, size):
    sides = x.shape[-len(size) - 1 : -1]
    if [i for i in range(len(size)) if sides[i] % size[i]]:
        raise ValueError(f"{sides} does not divide into patches of {size}")
    y = _conv(params, x, size, ((0, 0),) * len(size))
    return y.reshape(*x.shape[: -len(size) - 1], -1, y.shape[-1])


def _pool(x, how, size, stride, padding):
    batch = x.shape[: -len(size) - 1]
    x = 1.0 * x.reshape(-1, *x.shape[-len(size) - 1 :])
    y = _check_window(_slide(x, how, size, stride, padding), x)
    return y.reshape(*batch, *y.shape[1:])


def _pool_all(x, how, axis):
    if how in ("first", "last"):
        return x[..., 0 if how == "first" else -1, :]
    return x.mean(axis=axis) if how == "mean" else x.max(axis=axis)


def _pool_masked(x, mask, how):
    """Over the positions that `mask` keeps. A sequence without any gives zeros."""
    keep = _check_mask(mask, x.shape[:-1])[..., None]
    count = keep.sum(axis=-2, keepdims=True)
    if how == "max":
        y = $np.where(keep, x, -$np.inf).max(axis=-2)
        return $np.where(count[..., 0, :] > 0, y, 0)
    x, dtype = _widen(x)
    if how == "mean":
        x = x / $np.maximum(count, 1)
    else:
        keep = keep & (keep.cumsum(axis=-2) == (1 if how == "first" else count))
    return $np.where(keep, x, 0).sum(axis=-2).astype(dtype)


def _flatten(x, axes):
    """Channel by channel, as PyTorch does."""
    return $np.moveaxis(x, -1, -axes - 1).reshape(*x.shape[: -axes - 1], -1)
'''

JAX = """
def _convolve(x, w, stride, padding, dilation, groups):
    axes = "HW"[: len(stride)]
    layout = (f"N{axes}C", f"{axes}IO", f"N{axes}C")
    convolve = jax.lax.conv_general_dilated
    return convolve(x, w, stride, padding, None, dilation, layout, groups)


def _slide(x, how, size, stride, padding):
    window = (1, *size, 1), (1, *stride, 1), ((0, 0), *padding, (0, 0))
    if how == "max":
        return jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, *window)
    area = size[0] * size[1] if len(size) == 2 else size[0]
    return jax.lax.reduce_window(x / area, 0.0, jax.lax.add, *window)
"""

MLX = """
def _convolve(x, w, stride, padding, dilation, groups):
    x, w = mx.pad(x, [(0, 0), *padding, (0, 0)]), mx.moveaxis(w, -1, 0)
    return mx.conv_general(x, w, stride, kernel_dilation=dilation, groups=groups)


def _slide(x, how, size, stride, padding):
    pools = {"max": (nn.MaxPool1d, nn.MaxPool2d), "mean": (nn.AvgPool1d, nn.AvgPool2d)}
    return pools[how][len(size) - 1](size, stride, [side for side, _ in padding])(x)
"""
