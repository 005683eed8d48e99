"""The templates by name."""

from collections.abc import Callable, Mapping

from jaxility._base import JaxilityError, choose, warn
from jaxility._problem import Problem as Problem
from jaxility.robot import ArticulatedRobot, CentroidalRobot, Robot
from jaxility.templates._centroidal import centroidal_mpc
from jaxility.templates._estimation import ALONE, without_controller
from jaxility.templates._hierarchical import hierarchical_wbc
from jaxility.templates._legged import whole_body_mpc
from jaxility.templates._tracking import lqr, tracking_mpc
from jaxility.templates._whole_body import wbc

TEMPLATES: dict[str, Callable[..., Problem]] = {
    "LQR": lqr,
    "TrackingMPC": tracking_mpc,
    "WBC": wbc,
    "HierarchicalWBC": hierarchical_wbc,
    "CentroidalMPC": centroidal_mpc,
    "WholeBodyMPC": whole_body_mpc,
    ALONE: without_controller,
}
WITHOUT_CONTACT = ("LQR", "TrackingMPC", "WBC", ALONE)


def make_problem(robot: Robot, template: object, options: object) -> Problem:
    if template is None:
        template = "CentroidalMPC" if isinstance(robot, CentroidalRobot) else "TrackingMPC"
    template = choose("template", template, TEMPLATES)
    if not isinstance(options, Mapping) or not all(isinstance(name, str) for name in options):
        raise JaxilityError(f"template_options must map names to values; got {options!r}")
    if template in WITHOUT_CONTACT and isinstance(robot, ArticulatedRobot) and robot._tree.floating:
        warn(f"{robot.name}: contact is not modelled by {template}, so the base is in free flight")
    return TEMPLATES[template](robot, **options)
