"""The same problem and C interface on the user's own acados. The adapter is in `c/`."""
