"""Whether a model can take its sequence a piece at a time, and give what the whole would."""

from jixp import _model as m
from jixp._errors import JixpError, Span


def _places(flow: m.Flow) -> list[m.Flow]:
    seen: dict[m.Flow, None] = {}
    pending = [flow]
    while pending:
        if (each := pending.pop()) not in seen:
            seen[each] = None
            pending += reversed(each.children)
    return list(seen)


def in_pieces(flow: m.Flow) -> set[str]:
    """The values that decoding has a piece at a time. A context comes whole to every step."""
    names = {"x"}
    for block in (each.block for each in _places(flow)):
        if isinstance(block, m.Input | m.Let):
            names.add(block.name)
        elif isinstance(block, m.Custom):
            names.update(block.inputs)
    return names


def check_decodable(flow: m.Flow, asked: Span) -> None:
    pieces = in_pieces(flow)
    for each in _places(flow):
        block = each.block
        if objection := _objection(each):
            raise _refusal(block, objection, asked)
        if isinstance(block, m.Attention) and block.context in pieces:
            advice = "put #:decode on a definition that only attends to it, such as the decoder"
            raise _refusal(block, f"needs all of `{block.context}` at each step; {advice}", asked)
    if not flow.block.traits & (m.Trait.CACHED | m.Trait.POSITIONAL):
        raise JixpError("`#:decode` needs causal attention, a causal conv or a recur", asked)


def _objection(flow: m.Flow) -> str | None:
    block = flow.block
    if isinstance(block, m.BatchNorm):
        return "has a state of its own; use another norm"
    # The axes of an image lie within one position of a sequence of images.
    along_seq = bool(flow.takes.axes) and flow.takes.axes[-1].role == "seq"
    along_seq |= isinstance(block, m.Patches) or (
        isinstance(block, m.Custom) and len(block.takes) > 3
    )
    if along_seq and m.Trait.LOOKS_AHEAD in block.own_traits:
        curable = block.kind in ("attention", "conv") and not block.options.get("causal")
        return "looks at later positions" + "; add #:causal" * curable
    if isinstance(block, m.Declaration | m.Input) and len(block.sizes) in (2, 4) and block.sizes[0]:
        return "fixes the length of the sequence; write _ for it"
    return None


def _refusal(block: m.Block, objection: str, asked: Span) -> JixpError:
    message = f"this model cannot be decoded in steps: `{block.label}` {objection}"
    return JixpError(message, block.span, ("decoding is asked for here", asked))
