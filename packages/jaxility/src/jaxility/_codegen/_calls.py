"""The calls that a flight recorder notes. Recordings store their numbers, so only append."""

MOST_RECORDING_BYTES = 2**30
ABOUT, CHECKPOINT, TIME, INIT, PREPARE, STEP, OBSERVE = range(7)
"""The entries that `recorder.c` writes itself."""

_X, _U, _H, _N = "CTL_NX", "CTL_NU", "CTL_NH", "CTL_HORIZON"
_Z, _COVARIANCE = "CTL_NX + CTL_ESTIMATED", "CTL_NE * CTL_NE"
_Q, _R, _W = "CTL_NX * CTL_NX", "CTL_NU * CTL_NU", "weight_size(cost)"
_PLAN = f"({_N} + 1) * {_X}", f"{_N} * {_U}", f"({_N} + 1) * {_H}"

CALLS: dict[str, tuple[str, ...]] = {
    "reset": (),
    "set_applied_input": (_U,),
    "set_state_reference": (_X,),
    "set_input_reference": (_U,),
    "set_parameters": ("CTL_NP",),
    "set_parameter": ("parameter_size(offset, false)",),
    "set_state_preview": _PLAN[:1],
    "set_input_preview": _PLAN[1:2],
    "set_parameter_preview": ("parameter_size(offset, true)",),
    "set_weights": (_Q, _R, _Q),
    "set_cost_weights": (_W, _W),
    "set_state_bounds": (_X, _X),
    "set_input_bounds": (_U, _U),
    "set_constraint_bounds": (_H, _H),
    "set_state_penalties": (_X, _X),
    "set_constraint_penalties": (_H, _H),
    "set_weights_at": (_Q, _R),
    "set_cost_weights_at": (_W,),
    "set_state_bounds_at": (_X, _X),
    "set_input_bounds_at": (_U, _U),
    "set_constraint_bounds_at": (_H, _H),
    "set_plan": _PLAN[:2],
    "set_budget": (),
    "set_action": (_U,),
    "set_estimate": (_X, "CTL_ESTIMATED", _COVARIANCE),
    "set_noise": ("CTL_NY * CTL_NY", _COVARIANCE),
    # These only report, but they work in the solver's memory, and may move a later step's last bit.
    "get_predicted_constraints": (_H,),
    "get_cost": ("1",),
    "get_violation": ("1",),
    "get_plan": _PLAN,
    "get_multipliers": (_X, _U, _H, _X),
    "get_plan_multipliers": (*_PLAN, f"{_N} * {_X}"),
    "get_residual": ("1",),
    "get_gain": (f"{_U} * {_X}",),
    "predict": (_X, _U, _X, _Q, f"{_X} * {_U}"),
    "evaluate": (_X, _U, f"1 + {_H}", f"(1 + {_H}) * ({_X} + {_U})"),
    "propagate": (_Z, _U, _Z, _COVARIANCE),
    "measure": (_Z, "CTL_NY", "CTL_NY * CTL_NE"),
}
"""Each function's name, and the lengths of its arrays in C."""

NAMES = ("about", "checkpoint", "set_time", "init", "prepare", "step", "observe", *CALLS)
"""By number."""
