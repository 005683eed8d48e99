from . import quaternions as quaternions
from ._dynamics import (
    body_motions as body_motions,
    forward_dynamics as forward_dynamics,
    inverse_dynamics as inverse_dynamics,
    mass_matrix as mass_matrix,
)
from ._inertia_checks import (
    joint_modes as joint_modes,
    mass_matrices as mass_matrices,
    refuse_massless as refuse_massless,
    stable_substeps as stable_substeps,
)
from ._joints import (
    lock_loose_objects as lock_loose_objects,
    locked_positions as locked_positions,
    report_omissions as report_omissions,
    without_drives as without_drives,
)
from ._kinematics import (
    Pose as Pose,
    body_poses as body_poses,
    centre_of_mass as centre_of_mass,
    frame_jacobian as frame_jacobian,
    frame_pose as frame_pose,
)
from ._mechanism import (
    OPEN as OPEN,
    Joint as Joint,
    Link as Link,
    Mechanism as Mechanism,
    Omission as Omission,
    Origin as Origin,
    transform as transform,
)
from ._tree import (
    Frame as Frame,
    Tree as Tree,
    assemble as assemble,
    floating_root as floating_root,
    quaternion_of as quaternion_of,
)
from .quaternions import attitude_error as attitude_error
