"""The C interface, the programs around it, and the Python `Controller` over it."""
