class IronwoodError(ValueError):
    """A value does not fit its annotation, or a batch cannot be mapped as asked."""
