from . import (
    compose as compose,
    lowering as lowering,
    manifest as manifest,
    policy as policy,
    targets as targets,
    templates as templates,
    zoo as zoo,
)
from ._base import (
    JaxilityError as JaxilityError,
    MissingToolError as MissingToolError,
    ModelWarning as ModelWarning,
    VerificationError as VerificationError,
)
from ._loops import (
    Benchmark as Benchmark,
    Campaign as Campaign,
    HilResult as HilResult,
    Replay as Replay,
    Simulation as Simulation,
    Tuned as Tuned,
    benchmark as benchmark,
    campaign as campaign,
    replay as replay,
    run_hil as run_hil,
    simulate as simulate,
    tune as tune,
)
from ._pipeline import (
    Artifact as Artifact,
    Verification as Verification,
    build as build,
    load as load,
    verify as verify,
)
from .compose import Composition as Composition
from .robot import (
    ArticulatedRobot as ArticulatedRobot,
    CentroidalRobot as CentroidalRobot,
    ImplicitRobot as ImplicitRobot,
    Robot as Robot,
    Scenario as Scenario,
    Sole as Sole,
    attitude_error as attitude_error,
)
from .runtime import (
    Controller as Controller,
    Estimate as Estimate,
    JaxController as JaxController,
    JaxEstimate as JaxEstimate,
    JaxState as JaxState,
    JaxStep as JaxStep,
    Plan as Plan,
    Step as Step,
)
from .templates import (
    Constraint as Constraint,
    Cost as Cost,
    Estimator as Estimator,
    Gait as Gait,
    Objective as Objective,
    Task as Task,
)
