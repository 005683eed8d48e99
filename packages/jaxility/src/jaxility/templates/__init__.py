"""Control laws: each turns a robot and options into a problem for a back end to solve."""

from jaxility.templates._problem import Problem
from jaxility.templates._templates import lqr, tracking_mpc

__all__ = ["Problem", "lqr", "tracking_mpc"]
