import abc
from typing import Any

from jaxility._scenario import Scenario
from jaxility.robot import Robot


class PresetRobot(Robot, abc.ABC):
    """A robot that knows how it is usually tuned and tried."""

    @abc.abstractmethod
    def options(self) -> dict[str, Any]: ...

    @abc.abstractmethod
    def scenario(self, template: str) -> Scenario: ...
