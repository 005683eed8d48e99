import difflib
from collections.abc import Iterable


class DextinyError(ValueError):
    """A contract, or a request to check one, is malformed. A mismatch is a report, not an error.

    It is a `ValueError`, and names the symbol, stage or argument at fault.
    """


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence naming the entry of `known` that `word` resembles, or nothing."""
    spellings = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower(), spellings, n=1)
    return f" Did you mean {spellings[close[0]]!r}?" if close else ""


def summary(error: BaseException) -> str:
    """The type and first paragraph of an error; JAX's go on for pages."""
    return f"{type(error).__name__}: {str(error).strip().split('\n\n')[0]}"
