import warnings
from pathlib import Path


class JaxilityError(Exception):
    """The base of every error that jaxility raises for bad input or a failed check."""


class MissingToolError(JaxilityError):
    """A compiler, an emulator or a solver is not installed. The message says how to install it."""

    def __init__(self, need: str, install: str) -> None:
        super().__init__(need, install)
        self.need, self.install = need, install

    def __str__(self) -> str:
        return f"{self.need}, which is not installed. Install it with: {self.install}"


class ModelWarning(UserWarning):
    """The controller's model leaves out, or cannot follow, something about the robot."""


class VerificationError(JaxilityError):
    """A build is not what its manifest says, or nobody trusted signed that manifest.

    Its `link` names what broke: "signature", or a link of the manifest's chain.
    """

    def __init__(self, link: str, reason: str) -> None:
        super().__init__(link, reason)
        self.link = link
        """What broke: "signature", "robot", "problem", "sources", "target" or "binaries"."""
        self.reason = reason

    def __str__(self) -> str:
        return f"the {self.link} link is broken: {self.reason}"


def warn(text: str) -> None:
    """A `ModelWarning`, at the line of the user's call."""
    warnings.warn(text, ModelWarning, 2, skip_file_prefixes=(str(Path(__file__).parents[1]),))
