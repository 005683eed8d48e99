"""What a block can demand of an array, and how it says that the array falls short."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from jixp import _model as m
from jixp._errors import JixpError, Span

MAX_AXES = 6
_KINDS = {("seq",): "a sequence", ("height", "width"): "an image"}

type Bound = Mapping[str, m.Shape]


class Learned(Exception):
    """The inputs have changed."""


class Place:
    """A block, and one array that comes to it."""

    def __init__(
        self,
        inputs: dict[str, m.Shape],
        block: m.Block,
        shape: m.Shape,
        before: m.Block | None,
        name: str | None = None,
    ) -> None:
        self._inputs, self._name = inputs, name
        self.block, self.shape, self.before = block, shape, before

    def other(self, shape: m.Shape, before: m.Block | None = None) -> "Place":
        return Place(self._inputs, self.block, shape, before)

    def input(self, name: str, bound: Bound) -> "Place":
        return Place(self._inputs, self.block, bound[name], None, name)

    def mismatch(self, wanted: str, given: object, hint: str = "") -> JixpError:
        source = f"`{self._name}` is" if self._name else "it is given"
        if self.before:
            inside = self.block.span.start < self.before.span.start < self.block.span.end
            source = f"the `{self.before.label}` {'in' if inside else 'before'} it gives"
        message = f"shape mismatch: `{self.block.label}` takes {wanted}, but {source} {given}"
        notes = [gives_note(self.before, self.shape)] if self.before else []
        return JixpError(message + hint, self.block.span, *notes)

    def need(self, roles: Sequence[str], width: int | None = None) -> None:
        """Its last axes must be `roles`. A `width` of `None` is any features, and ANY anything."""
        if self.shape.outputs:
            raise self.mismatch("an array", "named outputs", "; `outputs` must come last")
        self._need_width(width)
        self._need_axes(tuple(roles))

    def _need_width(self, width: int | None) -> None:
        has = self.shape.width
        if width in (m.ANY, has) or (width is None and has not in (m.IDS, m.MASK)):
            return
        if width is not None and has == m.ANY:
            self._learn({n: replace(self._inputs[n], width=width) for n in self.shape.sources})
        if width is not None and self.shape.joined and width > self.shape.joined[1]:
            part, rest = self.shape.joined
            self.other(part).need((), width - rest)
        if width == m.IDS and self.before:
            raise JixpError(
                f"`{self.block.label}` takes token ids, so it is only valid at the start of a "
                "model, or after an `input`",
                self.block.span,
                gives_note(self.before, self.shape),
            )
        wanted = _width(width) if width else "features"
        if has == m.UNKNOWN:
            hint = "; declare the input, as (shape 28 28 1) or (input action 6) does"
            raise self.mismatch(wanted, "a width that is not known", hint)
        raise self.mismatch(wanted, has if has > 0 and wanted[0] == "w" else _width(has))

    def _need_axes(self, roles: tuple[str, ...]) -> None:
        shape = self.shape
        has = tuple(axis.role for axis in shape.axes)
        shared = min(len(has), len(roles))
        hint = ""
        if shared and has[-shared:] != roles[-shared:]:
            hint = "; `patches` makes a sequence of an image" * (roles == ("seq",))
        elif not (missing := roles[: len(roles) - shared]):
            return
        elif shape.single:
            hint = "; the body of `recur` or `experts` sees one position"
        elif not shape.sources:
            hint = "; a declared shape lists every axis but the batch, with _ for any size"
        elif all(len(self._inputs[name].axes) < MAX_AXES for name in shape.sources):
            self._learn({name: self._grown(name, missing) for name in shape.sources})
        raise self.mismatch(_KINDS.get(roles, f"the axes {', '.join(roles)}"), shape, hint)

    def _grown(self, name: str, roles: Sequence[str]) -> m.Shape:
        shape = self._inputs[name]
        first = -len(roles) - len(shape.axes)
        axes = (m.Axis(role, origin=(name, i)) for i, role in enumerate(roles, first))
        return replace(shape, axes=(*axes, *shape.axes))

    def _learn(self, shapes: Bound) -> None:
        if shapes:
            self._inputs.update(shapes)
            raise Learned

    def declared(self, sizes: m.Sizes) -> m.Shape:
        """Its shape, which must end in `sizes`."""
        self.need(m.ROLES[len(sizes) - 1], sizes[-1])
        axes = list(self.shape.axes)
        for i, size in enumerate(sizes[:-1], 1 - len(sizes)):
            axis = axes[i]
            if size is None or axis.size == size:
                continue
            if axis.size is not None:
                raise self.mismatch(f"[{' '.join(map(str, m.listed(sizes)))}]", self.shape)
            if axis.origin and (axis.offset, axis.stride) == (0, 1):
                name, index = axis.origin
                own = list(self._inputs[name].axes)
                own[index] = m.Axis(axis.role, size)
                self._learn({name: replace(self._inputs[name], axes=tuple(own))})
            axes[i] = m.Axis(axis.role, size)
        return replace(self.shape, axes=tuple(axes))

    def mask(self, name: str | None, bound: Bound) -> None:
        """The input `name` has a flag for each position of this array."""
        if name is None:
            return
        mask = self.input(name, bound)
        mask.need((), m.MASK)
        if _known(mask.shape) < _known(self.shape):
            axes = self.shape.axes
            self._learn({source: replace(mask.shape, axes=axes) for source in mask.shape.sources})
        if not all(map(m.Axis.may_equal, mask.shape.axes[-1:], self.shape.axes[-1:])):
            raise mask.mismatch(f"a mask for {self.shape}", mask.shape)


def _known(shape: m.Shape) -> tuple[int, int]:
    return len(shape.axes), sum(axis.size is not None for axis in shape.axes)


def _width(width: int) -> str:
    return {m.IDS: "token ids", m.MASK: "a mask"}.get(width, f"width {width}")


def gives_note(block: m.Block, shape: m.Shape) -> tuple[str, Span]:
    plain = shape.width > 0 and [axis.role for axis in shape.axes] in ([], ["seq"])
    plain = plain and all(str(axis) == "seq" for axis in shape.axes)
    place = block.call.span if block.call else block.span
    return f"`{block.label}` gives {_width(shape.width) if plain else shape}", place


def lined_up(axes: Sequence[m.Axis], others: Sequence[m.Axis]) -> bool:
    """Batch axes lead, so an array with fewer axes is copied along the later ones."""
    return all(map(m.Axis.may_equal, axes, others))


def merge(places: Sequence[Place], *, join: bool, widths: bool = True) -> m.Shape:
    """Arrays that are added or multiplied, or else joined along their features."""
    for place in places:
        place.need(())
    longest = max(places, key=lambda place: len(place.shape.axes))
    widest = max(places, key=lambda place: place.shape.width)
    for place in places:
        if widths and not join and place.shape.width <= 0 < widest.shape.width:
            place.need((), widest.shape.width)
        differs = widths and not join and place.shape.width != widest.shape.width > 0
        if differs or not lined_up(place.shape.axes, longest.shape.axes):
            pair = (widest if differs else longest), place
            raise JixpError(
                f"shape mismatch: `{place.block.label}` cannot join {pair[0].shape} "
                f"and {place.shape}",
                place.block.span,
                *(gives_note(each.before, each.shape) for each in pair if each.before),
            )
    shapes = [place.shape for place in places]
    width = min(shape.width for shape in shapes)
    joined = None
    if join:
        known = sum(shape.width for shape in shapes if shape.width > 0)
        unknown = [shape for shape in shapes if shape.width <= 0]
        width = m.UNKNOWN if unknown else known
        joined = (unknown[0], known) if len(unknown) == 1 else None
    sources = frozenset[str]().union(*(shape.sources for shape in shapes))
    single = any(shape.single for shape in shapes)
    return m.Shape(longest.shape.axes, width, sources, single, joined=joined)
