"""Notices when the body changes an argument in place. It got a copy, so that would be lost."""

from collections.abc import Collection, Sequence
from typing import Any

from ironwood._errors import IronwoodError
from ironwood._nodes import Node, is_array, open_node
from ironwood._outline import Outline


class Snapshot:
    """The arguments before the body ran: the parts of `outline`, as `values` has them.

    Those at the places `uncopied` are the caller's own objects, which the body may change.
    """

    def __init__(self, outline: Outline, values: Sequence[Any], uncopied: Sequence[int]) -> None:
        self._outline, self._values = outline, values
        self._nodes: dict[int, Node | None] = {id(values[place]): None for place in uncopied}
        pending = [values[place] for place in outline.roots.values()]
        for value in pending:
            if not is_array(value) and id(value) not in self._nodes and (node := open_node(value)):
                self._nodes[id(value)] = node
                pending += [child for _, _, child in node.children]

    def require_no_lost_update(self, result: Outline) -> None:
        """The containers in `result` keep their updates."""
        returned = {id(part.value) for part in result.parts if part.node}
        for name, place in self._outline.roots.items():
            if path := self._changed(name, self._values[place], self._values[place], returned):
                raise IronwoodError(
                    f"the body changed `{path}` in place, but it works on a copy, so the update "
                    f"would be lost. Return `{name}` with the result, or leave it unchanged: for a "
                    f"module, call `eval()` first, or pass each case a key of its own."
                )

    def require_no_draw(self, streams: Sequence[int]) -> None:
        """These are the places of streams of keys that all cases share."""
        for place in streams:
            path, stream = self._outline.parts[place].path, self._values[place]
            if self._changed(path, stream, stream, ()):
                raise IronwoodError(
                    f"the body drew from `{path}`, which gave every case the same random numbers. "
                    f"Pass each case a key of its own, as with `key: Split[PRNGKeyArray]`."
                )

    def _changed(self, path: str, old: Any, new: Any, returned: Collection[int]) -> str | None:
        if (before := self._nodes.get(id(old))) is None:
            return None if new is old else path
        if new is old and id(new) in returned:
            return None
        try:
            after = open_node(new)
        except ValueError:  # Equinox's `State` refuses all use once it has been succeeded
            return None
        if after is None or after.static != before.static:
            return path
        children = {label: child for _, label, child in after.children}
        if len(children) != len(before.children):
            return path
        for _, label, child in before.children:
            if label not in children:
                return path
            if child is children[label] and id(child) not in self._nodes:
                continue
            if changed := self._changed(path + label, child, children[label], returned):
                return changed
        return None
