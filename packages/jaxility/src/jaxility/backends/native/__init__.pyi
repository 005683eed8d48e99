from ._backend import Native as Native
