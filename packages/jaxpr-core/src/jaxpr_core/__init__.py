"""Trace, walk and interpret jaxprs without knowing how JAX lays them out."""

from jaxpr_core._equations import is_call, opaque_reason, rule_code, rule_operands, settings
from jaxpr_core._interpreter import (
    Interpreter,
    JaxprError,
    Rule,
    Step,
    bind,
    can_thread,
    inline,
    replay,
    thread,
)
from jaxpr_core._markers import is_marker, marker
from jaxpr_core._precision import x64
from jaxpr_core._program import Program, expanded, trace
from jaxpr_core._regions import Link, Port, Region, map_jaxprs, regions
from jaxpr_core._varying import vary_alike
from jaxpr_core._walk import Site, Source, walk

__all__ = [
    "Interpreter",
    "JaxprError",
    "Link",
    "Port",
    "Program",
    "Region",
    "Rule",
    "Site",
    "Source",
    "Step",
    "bind",
    "can_thread",
    "expanded",
    "inline",
    "is_call",
    "is_marker",
    "map_jaxprs",
    "marker",
    "opaque_reason",
    "regions",
    "replay",
    "rule_code",
    "rule_operands",
    "settings",
    "thread",
    "trace",
    "vary_alike",
    "walk",
    "x64",
]
