"""Notices when the body changes an argument in place. It got a copy, so that would be lost."""

from collections.abc import Collection
from typing import Any

from ironwood._errors import IronwoodError
from ironwood._nodes import is_array, open_node


class Snapshot:
    """An argument before the body ran. `uncopied` holds the ids of the caller's own objects."""

    def __init__(self, path: str, value: Any, uncopied: Collection[int]) -> None:
        self.path, self.value = path, value
        self.node = None if is_array(value) or id(value) in uncopied else open_node(value)
        self.parts = {
            label: Snapshot(path + label, child, uncopied)
            for _, label, child in (self.node.children if self.node else ())
        }

    def require_no_lost_update(self, returned: Collection[int]) -> None:
        """`returned` holds the ids of the containers in the result, which keep their updates."""
        if path := self._changed(self.value, returned):
            raise IronwoodError(
                f"the body changed `{path}` in place, but it works on a copy, so the update would "
                f"be lost. Return `{self.path}` with the result, or leave it unchanged: for a "
                f"module, call `eval()` first, or pass each case a key of its own."
            )

    def require_no_draw(self) -> None:
        """This is a stream of keys that all cases share."""
        if self._changed(self.value, ()):
            raise IronwoodError(
                f"the body drew from `{self.path}`, which gave every case the same random numbers. "
                f"Pass each case a key of its own, as with `key: Split[PRNGKeyArray]`."
            )

    def _changed(self, value: Any, returned: Collection[int]) -> str | None:
        if self.node is None:
            return None if value is self.value else self.path
        if value is self.value and id(value) in returned:
            return None
        try:
            node = open_node(value)
        except ValueError:  # Equinox's `State` refuses all use once it has been succeeded
            return None
        if node is None or node.static != self.node.static:
            return self.path
        children = {label: child for _, label, child in node.children}
        if children.keys() != self.parts.keys():
            return self.path
        paths = (part._changed(children[label], returned) for label, part in self.parts.items())
        return next(filter(None, paths), None)
