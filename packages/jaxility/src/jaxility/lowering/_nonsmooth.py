"""The piecewise operations that a function's results depend on."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from jaxility.lowering._composite import value_operands
from jaxility.lowering._graph import Array, Node, Scalar, is_constant, reachable
from jaxility.lowering._library import callers, enclosing_functions
from jaxility.lowering._registry import Kink
from jaxility.lowering._types import avals, is_float
from jaxpr_core import Site, Source

# These branch only for accuracy or range: their pieces join smoothly.
_SMOOTH_FUNCTIONS = frozenset(
    {
        *("logaddexp", "logaddexp2", "logsumexp", "logsumexp_impl", "logmeanexp"),
        *("softmax", "softmax_deprecated", "log_softmax", "softplus", "log1mexp"),
        *("hypot", "sinc", "ndtr", "log_ndtr", "erfcx", "xlogy", "xlog1py", "entr"),
        *("logit", "squareplus", "power", "pow"),
        *("exp_neg_sq", "exp_neg_half_sq"),
        *("solve", "lu_solve", "inv", "det", "slogdet", "expm", "from_rotvec", "custom_root"),
    }
)


@dataclass(frozen=True, slots=True)
class NonSmooth:
    """An operation with a kink or a jump, by the name that its user wrote."""

    source: Source | None
    operation: str


@dataclass
class KinkLog:
    _seen: list[tuple[Site, Kink, list[Node]]] = field(default_factory=list)

    def note(
        self, site: Site, kink: Kink, operands: Sequence[Array], results: Sequence[Array]
    ) -> None:
        deciding = operands[kink.deciding or slice(None)]
        if not all(map(is_constant, deciding)):
            made = [x for result in results for x in result.flat if isinstance(x, Node)]
            if site.eqn.primitive.name != "convert_element_type":
                given = {x for operand in deciding for x in operand.flat}
                made = [x for x in made if x not in given]
            self._seen.append((site, kink, made))

    @contextlib.contextmanager
    def apart(self) -> Iterator["KinkLog"]:
        """What is noted meanwhile goes to another log."""
        other, before = KinkLog(), self._seen
        self._seen = other._seen
        try:
            yield other
        finally:
            self._seen = before

    def adopt(
        self, body: "KinkLog", outputs: Sequence[Scalar], unknown: set[Scalar], results: Array
    ) -> None:
        """A loop's results have the kinks of its body, but for those that only count its steps."""
        live = unknown.intersection(reachable(outputs, value_operands))
        made = list(results.flat)
        self._seen += [(site, kink, made) for site, kink, own in body._seen if live & set(own)]

    def behind(self, outputs: Sequence[Scalar]) -> tuple[NonSmooth, ...]:
        """In program order, once each."""
        live = set(reachable(outputs, value_operands))
        sites = {_key(site): (site, kink) for site, kink, made in self._seen if live & set(made)}
        found = [
            (NonSmooth(site.source, _name(site, kink)), _is_bookkeeping(site))
            for site, kink in sites.values()
            if _SMOOTH_FUNCTIONS.isdisjoint(callers(site))
        ]
        explained = {record.source for record, minor in found if not minor}
        kept = (record for record, minor in found if not minor or record.source not in explained)
        return tuple(dict.fromkeys(kept))


def _key(site: Site | None) -> tuple[int, ...]:
    return (*_key(site.parent), id(site.eqn)) if site else ()


def _name(site: Site, kink: Kink) -> str:
    functions = list(enclosing_functions(site))
    if functions:
        return functions[-1]
    if site.eqn.primitive.name == "convert_element_type":
        kind = avals(site.eqn.outvars)[0].dtype.kind
        return (
            "comparison" if _is_bookkeeping(site) else f"astype({'bool' if kind == 'b' else 'int'})"
        )
    return kink.name or site.eqn.primitive.name


def _is_bookkeeping(site: Site) -> bool:
    """Such as wrapping an index: worth a mention only if nothing else on its line is."""
    if site.eqn.primitive.name == "convert_element_type":
        return bool(avals(site.eqn.invars)[0].dtype == np.bool_)
    atoms = (*site.eqn.invars, *site.eqn.outvars)
    return not any(is_float(aval.dtype) for aval in avals(atoms))
