from ._costs import (
    error_length as error_length,
    stage_cost as stage_cost,
    stage_weight as stage_weight,
    state_error as state_error,
)
from ._derivatives import stage_derivatives as stage_derivatives
from ._disturbance import DISTURBANCE as DISTURBANCE, disturbed as disturbed
from ._estimation import (
    Coordinates as Coordinates,
    Estimation as Estimation,
    Fit as Fit,
    Gate as Gate,
)
from ._hierarchy import Friction as Friction, Hierarchy as Hierarchy, Rows as Rows
from ._in_jax import (
    followers_of as followers_of,
    over_stage as over_stage,
    terms_in_jax as terms_in_jax,
)
from ._outputs import Outputs as Outputs
from ._problem import (
    RATE_COST as RATE_COST,
    ConstraintTerm as ConstraintTerm,
    CostTerm as CostTerm,
    Following as Following,
    Grid as Grid,
    Method as Method,
    Problem as Problem,
    Walk as Walk,
)
from ._sampling import (
    chain as chain,
    in_steps as in_steps,
    is_finite_at as is_finite_at,
    jax_jacobian as jax_jacobian,
    next_state as next_state,
    prediction as prediction,
    sample as sample,
)
