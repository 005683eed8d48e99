"""The names of a model's tensors in a checkpoint."""

from jixp import _model as m
from jixp._errors import JixpError

MAX_NAMED = 100_000


def prefixes(group: m.Group) -> list[str]:
    """What goes before the names in each block of `group`, and before the block's own.

    A block without any `#:name` is known by its place, as in PyTorch's `Sequential`.
    """
    outputs = isinstance(group, m.Outputs)
    return [
        ""
        if (block.prefix or block.renamed if outputs else m.Trait.NAMED in block.traits)
        else f"{key}."
        for key, block in zip(group.keys, group.blocks, strict=True)
    ]


def parts(block: m.Block) -> tuple[str, ...]:
    return block.renamed or block.parts


def check_tensor_names(root: m.Block) -> None:
    owners: dict[str, m.Block] = {}
    pending = [("", root)]
    while pending:
        at, block = pending.pop()
        if not block.params:
            continue
        at += block.prefix
        if len(owners) + len(pending) + getattr(block, "count", 0) > MAX_NAMED:
            raise JixpError(f"`#:export` names at most {MAX_NAMED:,} layers", root.span)
        inner, own = _contents(block)
        pending += reversed([(at + prefix, child) for prefix, child in inner])
        for name in (at + suffix for suffix in own):
            if name in owners:
                raise JixpError(
                    f"two tensors are called `{name}`; tell them apart with #:name",
                    block.span,
                    ("the other is here", owners[name].span),
                )
            owners[name] = block


def _contents(block: m.Block) -> tuple[list[tuple[str, m.Block]], list[str]]:
    """The blocks in `block` with their prefixes, and the names of its own tensors."""
    match block:
        case m.Group():
            return list(zip(prefixes(block), block.blocks, strict=True)), []
        case m.Repeat():
            return [(f"{block.first + i}.", block.body) for i in range(block.count)], []
        case m.Experts():
            router, experts = parts(block)
            copies = [(f"{experts}.{i}.", block.body) for i in range(block.count)]
            return copies, [f"{router}.weight"]
        case m.Wrapper():
            return [("", block.body)], []
        case m.Embedding() | m.PosEmbedding() | m.Custom():
            return [], list(parts(block))
    fields = ["weight"]
    if getattr(block, "bias", not isinstance(block, m.RmsNorm)):
        fields.append("bias")
    if isinstance(block, m.BatchNorm):
        fields += ["running_mean", "running_var"]
    stems = [f"{part}." for part in parts(block)] or [""]
    return [], [stem + field for stem in stems for field in fields]
