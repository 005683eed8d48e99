from ._controller import (
    Controller as Controller,
    Footing as Footing,
    Step as Step,
    estimator_model as estimator_model,
    linearisation as linearisation,
    path_of as path_of,
)
from ._estimate import ESTIMATE_STATUSES as ESTIMATE_STATUSES, Estimate as Estimate
from ._library import REASONS as REASONS, SOLVED as SOLVED, STATUSES as STATUSES
from ._plan import Plan as Plan
from ._settings import (
    Settings as Settings,
    narrow as narrow,
    refuse_the_gaits_own as refuse_the_gaits_own,
)
from .in_jax import (
    JaxController as JaxController,
    JaxEstimate as JaxEstimate,
    JaxPlan as JaxPlan,
    JaxState as JaxState,
    JaxStep as JaxStep,
)
