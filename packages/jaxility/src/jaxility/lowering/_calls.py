"""What an SX function cannot hold, it calls: tables, products and loops."""

from typing import Any

import casadi

from jaxility.lowering._loop import Repetition
from jaxility.lowering._products import Product
from jaxility.lowering._tables import Pick, Table

type Callee = Table | Pick | Product | Repetition

_KINDS: dict[str, Any] = {"table": Table, "pick": Pick, "product": Product, "loop": Repetition}


def calls(function: Any) -> dict[int, Callee]:
    """The instructions of a lowered function that are calls, by their numbers."""
    if not function.find_functions():
        return {}
    instructions, known, found = function.instructions_sx(), dict[str, Callee](), {}
    for k in range(function.n_instructions()):
        if function.instruction_id(k) == casadi.OP_CALL:
            called = instructions[k].which_function()
            if (name := called.name()) not in known:
                known[name] = _KINDS[name.partition("_")[0]].behind(called)
            found[k] = known[name]
    return found
