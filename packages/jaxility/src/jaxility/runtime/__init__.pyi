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
from ._player import Player as Player, follow as follow
from ._probe import Probe as Probe
from ._recording import (
    LONGEST_HEAD as LONGEST_HEAD,
    About as About,
    Entry as Entry,
    Recording as Recording,
    Room as Room,
    Slot as Slot,
    read_about as read_about,
    read_recording as read_recording,
)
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
