"""The shapes in a model, and whether they agree."""

from jixp._inference.flow import Inference

__all__ = ["Inference"]
