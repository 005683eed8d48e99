"""Follow shapes through a definition, and learn from its layers what its inputs must be.

An input starts with no axes and any width. When a layer needs more of it, the input is given
that, and the pass starts again.
"""

from dataclasses import replace

from jixp import _model as m
from jixp._errors import JixpError
from jixp._inference.layers import leaf
from jixp._inference.place import Bound, Learned, Place, gives_note, lined_up, merge

MAX_VISITS = 2_000_000


class Inference:
    def __init__(self, model: m.Model) -> None:
        self._model = model
        self._flows: dict[tuple[object, ...], m.Flow] = {}
        self._inputs: dict[str, m.Shape] = {}
        self._visits = 0

    def definition(self, block: m.Block) -> tuple[m.Flow, dict[str, m.Shape]]:
        names = ("x", *block.inputs)
        self._inputs = inputs = {name: m.Shape(sources=frozenset([name])) for name in names}
        while True:
            try:
                flow = self._flow(block, inputs["x"], None, inputs)
            except Learned:
                continue
            return flow, {name: inputs[name] for name in names[not block.reads_x :]}

    def _flow(self, block: m.Block, shape: m.Shape, before: m.Block | None, bound: Bound) -> m.Flow:
        """`before` is the block that gives `shape`, for messages."""
        self._visits += 1
        if self._visits > MAX_VISITS:
            raise JixpError(f"checking shapes takes more than {MAX_VISITS:,} steps", block.span)
        key = (block, shape, *(bound[name] for name in block.inputs))
        if key not in self._flows:
            place = Place(self._inputs, block, shape, before)
            try:
                if isinstance(block, m.Group | m.Wrapper):
                    gives, children = self._composite(block, place, bound)
                else:
                    gives, children = leaf(block, place, bound), []
            except JixpError as error:
                raise (
                    error.within("in this call", block.call.span) if block.call else error
                ) from None
            self._flows[key] = m.Flow(block, shape, gives, tuple(children))
        return self._flows[key]

    def _composite(
        self, block: m.Group | m.Wrapper, place: Place, bound: Bound
    ) -> tuple[m.Shape, list[m.Flow]]:
        shape, before = place.shape, place.before
        match block:
            case m.Chain():
                flows = []
                for part in block.blocks:
                    flows.append(self._flow(part, shape, before, bound))
                    shape, before = flows[-1].gives, part
                return shape, flows
            case m.Let(blocks=(value, body)):
                first = self._flow(value, shape, before, bound)
                flow = self._flow(body, shape, before, {**bound, block.name: first.gives})
                return flow.gives, [first, flow]
            case m.Group():
                flows = [self._flow(part, shape, before, bound) for part in block.blocks]
                if isinstance(block, m.Outputs):
                    shapes = (flow.gives for flow in flows)
                    return m.Shape(outputs=tuple(zip(block.names, shapes, strict=True))), flows
                branches = [place.other(flow.gives, flow.block) for flow in flows]
                return merge(branches, join=isinstance(block, m.Concat)), flows
            case m.Reference():
                flow = self._reference(block, place, bound)
                return flow.gives, [flow]
            case m.Recur():
                place.need(("seq",))
                place.mask(block.mask, bound)
                memory = {**bound, block.name: m.Shape(width=block.width)}
                flow = self._one_position(block, place, memory)
                place.other(flow.gives, _last(block.body)).need((), block.width)
                return replace(shape, width=block.width), [flow]
            case m.Experts():
                place.need((), block.width)
                flow = self._one_position(block, place, bound)
                return replace(shape, width=flow.gives.width), [flow]
        flow = self._flow(block.body, shape, before, bound)
        return _preserved(place, flow), [flow]

    def _reference(self, block: m.Reference, place: Place, bound: Bound) -> m.Flow:
        # What its definition is known to take is checked here, so that the error is too.
        if takes := self._model.definitions[block.name].inputs.get("x"):
            roles = () if takes.width == m.IDS else tuple(axis.role for axis in takes.axes)
            place.need(roles, takes.width)
        try:
            return self._flow(block.body, place.shape, place.before, bound)
        except JixpError as error:
            raise error.within(f"`{block.name}` is used here", block.span) from None

    def _one_position(self, block: m.Wrapper, place: Place, bound: Bound) -> m.Flow:
        one = replace(place.shape, axes=(), single=True)
        flow = self._flow(block.body, one, place.before, bound)
        if flow.gives.axes or flow.gives.outputs:
            message = f"the body of `{block.kind}` must give one vector, but gives {flow.gives}"
            if flow.gives.axes and isinstance(block, m.Recur):
                message += "; to step through another sequence, `concat` it before the `recur`"
            raise JixpError(f"shape mismatch: {message}", block.span)
        return flow


def _last(block: m.Block) -> m.Block:
    return block.blocks[-1] if isinstance(block, m.Chain) else block


def _preserved(place: Place, body: m.Flow) -> m.Shape:
    """A residual's or a repeat's."""
    block, takes, gives = place.block, place.shape, body.gives
    first = body.block.blocks[0] if isinstance(body.block, m.Chain) else body.block
    if takes.width == m.IDS:
        raise JixpError(
            f"`{first.label}` takes token ids, so it is only valid at the start of a model, "
            f"outside any `{block.kind}`",
            first.span,
        )
    place.need(())
    if takes.width == m.ANY and gives.width > 0:
        place.need((), gives.width)
    fewer = len(takes.axes) - len(gives.axes)
    same_rank = fewer == 0 or (fewer > 0 and isinstance(block, m.Residual))
    if takes.width != gives.width and min(takes.width, gives.width) > 0:
        fault = f"width, but takes {takes.width} and gives {gives.width}"
    elif takes.width > 0 and gives.width == m.ANY and not gives.outputs:
        place.other(gives).need((), takes.width)
    elif takes.width != gives.width or gives.outputs or not same_rank:
        fault = f"shape, but takes {takes} and gives {gives}"
    elif not lined_up(takes.axes, gives.axes):
        fault = f"size, but takes {takes} and gives {gives}"
    else:
        return takes
    raise JixpError(
        f"shape mismatch: the body of a `{block.kind}` must preserve its {fault}",
        block.span,
        (gives_note(first, takes)[0].replace("` gives", "` takes"), first.span),
        gives_note(_last(body.block), gives),
    )
