from ._centroidal import GRAVITY as GRAVITY, on_ground as on_ground
from ._equations import Residual as Residual, inverse_pattern as inverse_pattern
from ._feet import (
    Foot as Foot,
    Sole as Sole,
    cone as cone,
    foot_jacobian as foot_jacobian,
    read_feet as read_feet,
)
from ._integrator import (
    Collocation as Collocation,
    Explicit as Explicit,
    Integrator as Integrator,
    RungeKutta as RungeKutta,
    sample_map as sample_map,
)
from ._legged import LeggedRobot as LeggedRobot
from ._preset import Preset as Preset
from ._robot import (
    ArticulatedRobot as ArticulatedRobot,
    CentroidalRobot as CentroidalRobot,
    ImplicitRobot as ImplicitRobot,
    Robot as Robot,
)
from ._scenario import Scenario as Scenario
from ._stance import (
    Support as Support,
    foot_poses as foot_poses,
    read_stance as read_stance,
    support as support,
)
from ._stiffness import Region as Region
from ._system import (
    BASE_POSE as BASE_POSE,
    BASE_VELOCITY as BASE_VELOCITY,
    default_parameters as default_parameters,
    discretise as discretise,
    lower_dynamics as lower_dynamics,
    lower_residual as lower_residual,
    methods_for as methods_for,
    rest_state as rest_state,
)
from .formats import (
    Figure as Figure,
    Solid as Solid,
    admitting_meshes as admitting_meshes,
    find_mesh as find_mesh,
    is_jaxterity as is_jaxterity,
    read_xml as read_xml,
)
from .rigid import (
    Joint as Joint,
    Link as Link,
    Mechanism as Mechanism,
    attitude_error as attitude_error,
    quaternions as quaternions,
    transform as transform,
)
