"""From a problem to C. Every back end implements the interface in `runtime`."""
