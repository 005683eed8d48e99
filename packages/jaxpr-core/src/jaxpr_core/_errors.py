class JaxprError(Exception):
    """A jaxpr cannot be entered or interpreted without changing what it means."""
