"""Run a learned policy beside the controller, behind a guard."""

from jaxility.compose._composition import Composition

__all__ = ["Composition"]
