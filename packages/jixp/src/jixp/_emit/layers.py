"""The code of the blocks that hold no other block."""

from typing import NamedTuple

from jixp import _model as m
from jixp._emit.dialects import Dialect
from jixp._emit.layout import bracketed, literal


class Site(NamedTuple):
    """The expressions for what a block is given, in one place."""

    params: str = "params"
    x: str = "x"
    carry: str = "state"
    """Its state, or in decoding its cache."""
    key: str = "key"


def shape_text(sizes: m.Sizes) -> str:
    return str(tuple(m.listed(sizes))).replace("'", '"')


def helper_call(block: m.Block, site: Site, dialect: Dialect, decoding: bool) -> list[str] | None:
    """A shared function and its arguments, if `block` is no more than that."""
    params, x = site.params, site.x
    match block:
        case m.Activation():
            return [dialect.activations[block.function], x]
        case m.Declaration():
            return ["_check_shape", x, shape_text(block.sizes)]
        case m.Dropout():
            return ["_dropout", x, site.key, "train", f"rate={literal(block.rate)}"]
        case m.LayerNorm():
            return ["_layernorm", params, x, f"eps={literal(block.eps)}"]
        case m.RmsNorm():
            start = ["_rmsnorm", params] if block.scale else ["_normalize"]
            return [*start, x, f"eps={literal(block.eps)}"]
        case m.GroupNorm():
            sizes = f"groups={block.groups}", f"axes={m.RANKS[block.over]}"
            return ["_groupnorm", params, x, *sizes, f"eps={literal(block.eps)}"]
        case m.BatchNorm():
            rates = f"eps={literal(block.eps)}", f"momentum={literal(block.momentum)}"
            return ["_batchnorm", params, x, site.carry, "train", *rates]
        case m.PosEmbedding() if decoding:
            return ["_add_positions", params, x, "position"]
        case m.Patches():
            return ["_patches", params, x, f"size={block.window.size}"]
        case m.Conv(window=window):
            options = [f"dilation={window.dilation}"] * (max(window.dilation) > 1)
            options += [f"groups={block.groups}"] * (block.groups > 1)
            if decoding and m.Trait.CACHED in block.traits:
                return ["_conv_cached", params, x, site.carry, *options]
            steps = f"stride={window.stride}", f"padding={window.padding}"
            return ["_conv", params, x, *steps, *options]
        case m.Pool(window=window):
            steps = f"stride={window.stride}", f"padding={window.padding}"
            return ["_pool", x, f'"{block.how}"', f"size={window.size}", *steps]
        case m.GlobalPool(mask=str(mask)):
            return ["_pool_masked", x, mask, f'"{block.how}"']
        case m.GlobalPool():
            axis = -2 if block.over == "seq" else (-3, -2)
            return ["_pool_all", x, f'"{block.how}"', f"axis={axis}"]
        case m.Flatten():
            return ["_flatten", x, f"axes={m.RANKS[block.over]}"]
    return None


def apply_body(block: m.Block, dialect: Dialect, decoding: bool) -> list[str]:
    """The `params` of a tied head are those of its embedding."""
    match block:
        case m.Mlp():
            layers = [_dense(str(i), block.bias) for i in range(len(block.widths) - 1)]
            hidden = (f"x = {dialect.activate(block.activation, layer)}" for layer in layers[:-1])
            return [*hidden, f"return {layers[-1]}"]
        case m.SwiGlu():
            gate, up, down = (_dense(f'"{n}"', block.bias) for n in ("gate", "up", "down"))
            gate = dialect.activate("silu", gate)
            return [f"gate = {gate}", f"x = gate * ({up})", f"return {down}"]
        case m.Embedding():
            return ["return params[x]"]
        case m.TiedHead():
            return ["return x @ params.T"]
        case m.PosEmbedding(positions=limit):
            return [
                "seq = x.shape[-2]",
                f"if seq > {limit}:",
                f'    raise ValueError(f"got {{seq}} positions, but the table has {limit}")',
                "return x + params[:seq]",
            ]
        case m.Attention():
            return _attention(block, cached=decoding and block.causal)
    raise TypeError(f"{block.kind} is not a layer with a function of its own")


def attention_inputs(block: m.Attention) -> list[str]:
    """Its function has its own names for them, so the user's cannot clash with its variables."""
    return ["context"] * bool(block.context) + ["mask"] * bool(block.mask)


def _dense(index: str, bias: bool, x: str = "x") -> str:
    product = f'{x} @ params[{index}]["w"]'
    return f'{product} + params[{index}]["b"]' if bias else product


def _attention(block: m.Attention, *, cached: bool) -> list[str]:
    source, lines = "context" if block.context else "x", []
    if block.mask:
        lines.append(f"mask = _check_mask(mask, {source}.shape[:-1])")
    if block.mask and block.context:
        lines.append("context = $np.where(mask[..., None], context, 0)")
    for name, x, heads in zip(
        "qkv", ("x", source, source), (block.heads, block.kv_heads, block.kv_heads), strict=True
    ):
        projection = _dense(f'"{name}"', block.bias, x)
        lines += bracketed(f"{name} = _split_heads(", [projection, str(heads)], ")")
    if block.rope_theta:
        options = f"theta={literal(block.rope_theta)}" + ", start=position" * cached
        lines += [f"{a} = _rope({a}, {options})" for a in "qk"]
    out = "return " + _dense('"o"', block.bias)
    if cached:
        arguments = "q, k, v, cache, position" + ", mask" * bool(block.mask)
        return [*lines, f"x, cache = _attend_cached({arguments})", f"{out}, cache"]
    if block.mask:
        visible = "mask[..., None, :]" + " & _causal(x.shape[-2], x.shape[-2])" * block.causal
        return [*lines, f"x = _attend(q, k, v, {visible})", out]
    if block.context:
        return [*lines, "x = _attend(q, k, v)", out]
    if (group := block.heads // block.kv_heads) > 1:
        lines.append(f"# Each key-value head serves {group} query heads.")
        lines += [f"{a} = $np.repeat({a}, {group}, axis=-3)" for a in "kv"]
    lines.append(f"scores = (q * {block.head_width}**-0.5) @ k.swapaxes(-1, -2)")
    if block.causal:
        lines.append("scores, v = _hide_future(scores, v)")
    return [*lines, "x = _merge_heads($softmax(scores, axis=-1) @ v)", out]
