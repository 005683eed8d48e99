from ._centroidal import centroidal_mpc as centroidal_mpc
from ._estimation import with_estimation as with_estimation
from ._estimator import Estimator as Estimator
from ._gait import Gait as Gait
from ._hierarchical import hierarchical_wbc as hierarchical_wbc
from ._legged import whole_body_mpc as whole_body_mpc
from ._templates import (
    WITHOUT_CONTACT as WITHOUT_CONTACT,
    Problem as Problem,
    make_problem as make_problem,
)
from ._terms import Constraint as Constraint, Cost as Cost, Objective as Objective
from ._tracking import lqr as lqr, tracking_mpc as tracking_mpc
from ._whole_body import Task as Task, wbc as wbc
