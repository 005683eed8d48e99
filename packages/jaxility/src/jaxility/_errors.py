class JaxilityError(Exception):
    """The base of every error that jaxility raises for bad input or a failed check."""


class ModelWarning(UserWarning):
    """The controller's model leaves out, or cannot follow, something about the robot."""


class VerificationError(JaxilityError):
    """A build is not what its manifest says, or nobody trusted signed that manifest."""

    def __init__(self, link: str, reason: str) -> None:
        super().__init__(link, reason)
        self.link = link
        """What broke: "signature", "robot", "problem", "sources", "target" or "binaries"."""
        self.reason = reason

    def __str__(self) -> str:
        return f"the {self.link} link is broken: {self.reason}"
