"""Helpers that check what a model is given."""

SHARED = '''
def _check_input(x, width, min_rank=1):
    if x.ndim < min_rank or x.shape[-1] != width:
        axes = "..., seq" if min_rank == 2 else "..."
        raise ValueError(f"expected an input of shape ({axes}, {width}), got {x.shape}")


def _check_shape(x, sizes):
    """`x`, which must end in `sizes`. There, "_" is any size."""
    ending = x.shape[-len(sizes) :]
    wrong = [i for i in range(len(ending)) if sizes[i] not in ("_", ending[i])]
    if wrong or x.ndim < len(sizes):
        wanted = ", ".join(f"{size}" for size in sizes)
        raise ValueError(f"expected an input of shape (..., {wanted}), got {x.shape}")
    return x


def _check_mask(mask, shape):
    """`mask` as booleans. A float mask may be additive, where 0 means the opposite."""
    if mask.shape != shape or $np.issubdtype(mask.dtype, $np.floating):
        got = f"{mask.dtype} of shape {mask.shape}"
        raise ValueError(f"expected a boolean mask of shape {shape}, got {got}")
    return $detach(mask != 0)


def _check_params(params, init):
    $expect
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
            return $np.array(x.astype("int64").clip(-1, 2**31 - 1).astype("int32"))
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
        $forward
        return apply

    return decorate


def _known_ids(x, vocab):
    """The ids, with 0 for each one outside the vocabulary, and where those were.

    The NaN that marks them is put in last, so that it spoils no gradient.
    """
    if not $np.issubdtype(x.dtype, $np.integer):
        raise ValueError(f"expected integer token ids, got {x.dtype}")
    ids = x.astype($np.int32)
    known = (ids >= 0) & (ids < vocab) & (ids.astype(x.dtype) == x)
    return $np.where(known, ids, 0), ~known
'''
