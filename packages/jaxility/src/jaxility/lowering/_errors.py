from jaxility._base import JaxilityError
from jaxpr_core import Source


class LoweringError(JaxilityError):
    """A function cannot be lowered. `source` is the user's line, when it is known."""

    def __init__(self, message: str, source: Source | None = None) -> None:
        super().__init__(message)
        self.source = source

    def __str__(self) -> str:
        return f"{self.source}: {self.args[0]}" if self.source else str(self.args[0])


class BitsError(LoweringError):
    """An operation needs the bits of a number. JAX can still evaluate a call on constants."""


class TooLargeError(LoweringError):
    """A function, or its derivative, is past a size limit."""

    @classmethod
    def needing(cls, amount: str) -> "TooLargeError":
        return cls(
            f"the function is too large to lower: it needs {amount}. Use fewer steps or smaller "
            "arrays, and compute what is constant outside the function."
        )
