"""Data from a local path, or downloaded once."""

import hashlib
import os
import sys
import urllib.request
from http.client import HTTPException
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "jixp-examples")


def is_url(source: str) -> bool:
    return source.startswith(("http://", "https://"))


def read(source: str) -> bytes:
    """The bytes of a file or URL. Exits with a message if they cannot be had."""
    try:
        return (_download(source) if is_url(source) else Path(source).expanduser()).read_bytes()
    except (OSError, HTTPException) as error:
        sys.exit(f"cannot read {source}: {error}\nName a local copy with --data.")


def _download(url: str) -> Path:
    path = CACHE / hashlib.sha256(url.encode()).hexdigest()[:16]
    if not path.exists():
        print(f"downloading {url}", file=sys.stderr)
        with urllib.request.urlopen(url, timeout=60) as response:
            content = response.read()
        CACHE.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}")
        draft.write_bytes(content)
        draft.replace(path)
    return path
