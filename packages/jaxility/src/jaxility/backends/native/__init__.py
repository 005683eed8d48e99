"""Gauss-Newton SQP on a Riccati recursion, specialised to one problem. The solver is in `c/`."""
