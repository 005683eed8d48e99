"""What is controlled."""

from jaxility.robot._robot import Robot

__all__ = ["Robot"]
