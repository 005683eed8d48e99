from ._artifact import Artifact as Artifact
from ._build import as_real_time_iteration as as_real_time_iteration, build as build
from ._compare import compare_robot as compare_robot
from ._find_robot import FILE_SUFFIXES as FILE_SUFFIXES, find_robot as find_robot
from ._load import load as load
from ._stored import Stored as Stored
from ._verify import Verification as Verification, verify as verify
