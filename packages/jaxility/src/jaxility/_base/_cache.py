"""Results kept from earlier builds, each under a digest of all that it was made from."""

import contextlib
import hashlib
import json
import sqlite3

import diskcache

from jaxility._base._home import cache_folder

_MOST_BYTES = 2**28
# A cache that cannot be read or written only makes the build slower.
_UNUSABLE = OSError, sqlite3.Error, diskcache.Timeout


def digest(*parts: object) -> bytes:
    """Of plain data, in which bytes may stand."""
    text = json.dumps(parts, sort_keys=True, default=lambda b: {"": hashlib.sha256(b).hexdigest()})
    return hashlib.sha256(text.encode()).digest()


def recall(key: bytes) -> bytes | None:
    """`None` if it is absent, damaged, or another key's."""
    with contextlib.suppress(*_UNUSABLE, ValueError, TypeError), _open() as cache:
        stored = cache.get(key)
        if isinstance(stored, bytes) and stored[:32] == digest(key, stored[32:]):
            return stored[32:]
    return None


def remember(key: bytes, content: bytes) -> None:
    with contextlib.suppress(*_UNUSABLE), _open() as cache:
        cache.set(key, digest(key, content) + content)


def _open() -> diskcache.Cache:
    return diskcache.Cache(cache_folder() / "compiled", size_limit=_MOST_BYTES)
