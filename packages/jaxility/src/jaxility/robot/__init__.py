"""What is controlled."""

from jaxility.robot._articulated import ArticulatedRobot
from jaxility.robot._centroidal import CentroidalRobot
from jaxility.robot._robot import Robot
from jaxility.robot._rotations import attitude_error

__all__ = ["ArticulatedRobot", "CentroidalRobot", "Robot", "attitude_error"]
