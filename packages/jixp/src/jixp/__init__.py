"""A small Lisp that compiles neural networks to readable JAX and MLX."""

from jixp._errors import JixpError
from jixp._evaluator import evaluate
from jixp._program import Program, compile_file, compile_source
from jixp._reader import parse

__all__ = ["JixpError", "Program", "compile_file", "compile_source", "evaluate", "parse"]
