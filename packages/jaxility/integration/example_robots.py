"""Where the `example-robot-data` package keeps its files."""

import sysconfig
from pathlib import Path

ROOT = Path(sysconfig.get_path("purelib"), "cmeel.prefix/share/example-robot-data/robots")
FILES = {
    "so100": ROOT / "so_arm_description/urdf/so100.urdf",
    "panda": ROOT / "panda_description/urdf/panda.urdf",
    "ur5": ROOT / "ur_description/urdf/ur5_robot.urdf",
    "go2": ROOT / "go2_description/urdf/go2.urdf",
    "g1": ROOT / "g1_description/urdf/g1_29dof_rev_1_0.urdf",
}
