"""Helpers for dense layers, tables, norms and dropout."""

SHARED = '''
def _init_table(key, shape):
    return 0.02 * $normal


def _init_linear(key, shape):
    return {"w": $normal * shape[0] ** -0.5}


def _init_affine(key, shape):
    weight = $normal * shape[0] ** -0.5
    return {"w": weight, "b": $np.zeros(shape[1])}


def _init_layernorm(width):
    return {"scale": $np.ones(width), "shift": $np.zeros(width)}


def _init_statistics(width):
    return {"mean": $np.zeros(width), "var": $np.ones(width)}


def _draw(key, shape, std):
    return std * $normal


def _relu2(x):
    return $np.square($relu(x))


def _gelu_exact(x):
    return $gelu


def _embed(table, x, mask=None):
    """A row for each id: NaN for an unknown one, and zeros for any that is masked."""
    x, unknown = _known_ids(x, table.shape[0])
    rows = $np.where(unknown[..., None], $np.nan, table[x])
    if mask is None:
        return rows
    return $np.where(_check_mask(mask, x.shape)[..., None], rows, 0)


def _layernorm(params, x, eps):
    x, dtype = _widen(x, params["scale"], params["shift"])
    x = _unit_rms(x - x.mean(axis=-1, keepdims=True), eps)
    return (x * params["scale"] + params["shift"]).astype(dtype)


def _rmsnorm(params, x, eps):
    x, dtype = _widen(x, params["scale"])
    return (_unit_rms(x, eps) * params["scale"]).astype(dtype)


def _normalize(x, eps):
    x, dtype = _widen(x)
    return _unit_rms(x, eps).astype(dtype)


def _groupnorm(params, x, groups, axes, eps):
    x, dtype = _widen(x, params["scale"], params["shift"])
    grouped = x.reshape(*x.shape[: -axes - 1], -1, groups, x.shape[-1] // groups)
    centred = grouped - grouped.mean(axis=(-3, -1), keepdims=True)
    var = $np.square(centred).mean(axis=(-3, -1), keepdims=True)
    x = (centred * $rsqrt(var + eps)).reshape(x.shape)
    return (x * params["scale"] + params["shift"]).astype(dtype)


def _batchnorm(params, x, state, train, eps, momentum):
    x, dtype = _widen(x, params["scale"], params["shift"])
    mean, var = state["mean"].astype(x.dtype), state["var"].astype(x.dtype)
    if train:
        rows = x.reshape(-1, x.shape[-1])
        if (count := rows.shape[0]) < 2:
            raise ValueError(f"batchnorm cannot train on one example, of {x.shape}")
        mean, var = rows.mean(axis=0), rows.var(axis=0)
        seen = {"mean": $detach(mean), "var": $detach(var)}
        seen["var"] *= count / (count - 1)
        state = {k: state[k] + momentum * (seen[k] - state[k]) for k in seen}
    x = (x - mean) * $rsqrt(var + eps)
    return (x * params["scale"] + params["shift"]).astype(dtype), state


def _widen(x, *weights):
    """`x` in float32 or wider for a norm to work on, and the dtype of its result."""
    dtype = $np.result_type((1.0 * x).dtype, *weights)  # Integers become floats.
    return x.astype($np.result_type(dtype, $np.float32)), dtype


def _unit_rms(x, eps):
    return x * $rsqrt($np.square(x).mean(axis=-1, keepdims=True) + eps)


def _dropout(x, key, train, rate):
    if not train:
        return x
    if key is None:
        raise ValueError("dropout needs a key in training; pass key=... as well")
    keep = $bernoulli
    return $np.where(keep, x / (1 - rate), 0)


def _split_key(key, count):
    return [None] * count if key is None else $split(key, count)
'''
