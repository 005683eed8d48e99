"""Run a build's own binary, emulated or on a board, against a host build of its sources."""
