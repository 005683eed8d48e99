class TaxprError(ValueError):
    """A request has no single meaning for this program, or a replacement does not fit its tag.

    It is a `ValueError`, and names the tag and its line.
    """
