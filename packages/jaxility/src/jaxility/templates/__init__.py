"""Control laws: each turns a robot and options into a problem for a back end to solve."""

from jaxility.templates._centroidal import centroidal_mpc
from jaxility.templates._problem import Problem
from jaxility.templates._terms import Constraint, Cost
from jaxility.templates._tracking import lqr, tracking_mpc
from jaxility.templates._whole_body import Task, wbc

__all__ = ["Constraint", "Cost", "Problem", "Task", "centroidal_mpc", "lqr", "tracking_mpc", "wbc"]
