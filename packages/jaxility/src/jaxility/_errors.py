class JaxilityError(Exception):
    """The base of every error that jaxility raises for bad input or a failed check."""
