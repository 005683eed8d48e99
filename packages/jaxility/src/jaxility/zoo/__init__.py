"""Ready-made robots. Each brings options for every template, and a scenario."""

from jaxility._names import choose
from jaxility.robot import Robot
from jaxility.zoo._cartpole import cartpole
from jaxility.zoo._quadrotor import quadrotor

__all__ = ["load", "names"]

_ROBOTS = {"cartpole": cartpole, "quadrotor": quadrotor}


def names() -> tuple[str, ...]:
    return tuple(_ROBOTS)


def load(name: str) -> Robot:
    return _ROBOTS[choose("robot", name, _ROBOTS)]()
