"""Ready-made robots. Each brings its own options and scenario."""

from collections.abc import Callable

from jaxility._base import choose
from jaxility.robot import Robot
from jaxility.zoo._arm6 import arm6
from jaxility.zoo._cartpole import cartpole
from jaxility.zoo._crazyflie import crazyflie
from jaxility.zoo._quadrotor import quadrotor
from jaxility.zoo._quadruped import quadruped
from jaxility.zoo._racecar import racecar
from jaxility.zoo._reactor import reactor

__all__ = ["load", "names"]

_ROBOTS: dict[str, Callable[[], Robot]] = {
    "cartpole": cartpole,
    "quadrotor": quadrotor,
    "crazyflie": crazyflie,
    "arm6": arm6,
    "quadruped": quadruped,
    "racecar": racecar,
    "reactor": reactor,
}


def names() -> tuple[str, ...]:
    """The robots that `load` knows."""
    return tuple(_ROBOTS)


def load(name: str) -> Robot:
    """A ready-made robot, which brings its own weights and scenario."""
    return _ROBOTS[choose("robot", name, _ROBOTS)]()
