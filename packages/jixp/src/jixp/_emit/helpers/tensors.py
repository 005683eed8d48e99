"""Helpers that turn parameters into named tensors, and back."""

SHARED = '''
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
            layer = {k: $array(tree[k][index]) for k in tree}
            if "w" in layer:  # (*window, in, out) -> (out, in, *window)
                last = layer["w"].ndim - 1
                layer["w"] = layer["w"].transpose(last, last - 1, *range(last - 1))
            return {_tensor_name(names, k): $dense(layer[k]) for k in layer}
        case _:
            return {names: $dense($array(tree[index]))}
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
            return {"balance": $np.zeros(balance.shape[depth:])}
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
    tensor = $array(left.pop(name))
    if tensor.shape != (1,) * (tensor.ndim - len(shape)) + shape:
        raise ValueError(f"expected {name!r} to be {shape}, got {tensor.shape}")
    return tensor.reshape(shape)


def _import_all(tensors, names, init, *state):
    left = {**tensors}
    like = $blank_params
    trees = [_import(left, names, tree) for tree in (like, *state)]
    if left:
        raise ValueError(f"{len(left)} tensor(s) have no place, such as {[*left][:3]}")
    return trees
'''
