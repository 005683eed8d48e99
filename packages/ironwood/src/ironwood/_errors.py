class IronwoodError(ValueError):
    """A `ValueError`: a value does not fit its annotation, or a batch cannot be mapped as asked."""
