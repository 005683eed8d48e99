"""For each element that is not finite, decide where that began.

Blame is kept per element, because one array often holds both a harmless mask and a real fault. No
primitive needs a rule for it: an operation is run again with only one suspect left in its operands,
and the elements that still go wrong are that suspect's.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

import jaxpr_core as jc

type Blame = NDArray[np.int32]
"""For each element the number of its `Origin`, or `CLEAN`."""

CLEAN = -1
_FINITE, _INFINITE, _NAN = 0, 1, 2
_HARMLESS = 0.5  # Inside the domain of nearly every function, and not at a pole of any.
# These only lay out a constant; the operation that lets it into the computation says more.
_LAYOUT = ("broadcast_in_dim", "convert_element_type", "reshape", "copy", "pvary", "device_put")


@dataclass(eq=False, kw_only=True)
class Origin:
    cause: Literal["operation", "constant", "argument"]
    nan: bool
    mask: bool = False
    """An infinity that was written on purpose. It is not to blame for a NaN made from it."""
    site: jc.Site | None = None
    argument: str | None = None
    iterations: tuple[int, ...] = ()
    tag: Any = None
    last_tag: Any = None

    @property
    def unread(self) -> bool:
        return self.cause == "constant" and self.site is None


def has_nonfinite(array: Any) -> bool:
    return _is_float(array) and not np.isfinite(np.asarray(array)).all()


def _is_float(array: Any) -> bool:
    aval = jax.typeof(array)
    return isinstance(aval, jax.core.ShapedArray) and jnp.issubdtype(aval.dtype, jnp.inexact)


def _classes(array: Any) -> NDArray[Any]:
    array = np.asarray(array)
    return np.where(np.isnan(array), _NAN, np.where(np.isinf(array), _INFINITE, _FINITE))


class Ledger:
    """Every origin, numbered in the order that they came about."""

    def __init__(self) -> None:
        self.origins: list[Origin] = []

    def suspects(self, blames: Sequence[Blame | None]) -> list[int]:
        """The origins in `blames`, the earliest first and masks last."""
        found = {int(n) for blame in blames if blame is not None for n in np.unique(blame)}
        return sorted(found - {CLEAN}, key=lambda n: (self.origins[n].mask, n))

    def given(self, array: Any, argument: str | None = None) -> Blame | None:
        """Blame for a constant or an argument. In an argument, only `-inf` passes for a mask."""
        if not has_nonfinite(array):
            return None
        classes = _classes(array)
        masks = (classes == _INFINITE) & (np.asarray(array) == -np.inf if argument else True)
        blame = np.full(classes.shape, CLEAN, np.int32)
        cause: Any = "argument" if argument else "constant"
        for where, nan, mask in (
            (classes == _NAN, True, False),
            ((classes == _INFINITE) & ~masks, False, False),
            (masks, False, True),
        ):
            self._charge(blame, where, cause=cause, nan=nan, mask=mask, argument=argument)
        return blame

    def attribute(
        self,
        site: jc.Site,
        operands: Sequence[tuple[Any, Blame | None]],
        result: Any,
        rerun: Callable[[list[Any]], Any] | None,
        **details: Any,
    ) -> Blame:
        """Blame for one result. Without `rerun`, it is taken to depend on every operand."""
        actual = _classes(result)
        blame = np.full(actual.shape, CLEAN, np.int32)
        for number, where in self._inherited(operands, actual, rerun):
            origin = self.origins[number]
            if origin.unread and site.eqn.primitive.name not in _LAYOUT:
                read = {"cause": "constant", "nan": origin.nan, "mask": origin.mask}
                self._charge(blame, where, site=site, **read, **details)
            else:
                blame[where] = number
        for kind in (_NAN, _INFINITE):
            made = (actual == kind) & (blame == CLEAN)
            self._charge(blame, made, cause="operation", nan=kind == _NAN, site=site, **details)
        return blame

    def detected(
        self,
        operands: Sequence[tuple[Any, Blame | None]],
        result: Any,
        rerun: Callable[[list[Any]], Any],
    ) -> Blame | None:
        """For each boolean of `result`, the origin that decided it, as a NaN decides `isnan`."""
        faults = [n for n in self.suspects([b for _, b in operands]) if not self.origins[n].mask]
        if not faults:
            return None

        def without(numbers: list[int]) -> NDArray[Any]:
            trial = [x if b is None else _undo(x, np.isin(b, numbers)) for x, b in operands]
            return np.asarray(rerun(trial))

        changed = without(faults) != np.asarray(result)
        blame = np.full(changed.shape, CLEAN, np.int32)
        for number in faults:
            if not changed.any():
                break
            alone = changed & (without([n for n in faults if n != number]) == np.asarray(result))
            blame[alone] = number
            changed = changed & ~alone
        return None if (blame == CLEAN).all() else blame

    def forward(self, site: jc.Site, blame: Blame, detected: Blame) -> None:
        """`where(isnan(x), nan, y)` at `site` only passes on the fault in `x`; blame that."""
        for number in self.suspects([blame]):
            constant = self.origins[number]
            if constant.cause == "constant" and constant.site is site:
                for fault in self.suspects([detected]):
                    if self.origins[fault].nan == constant.nan:
                        blame[(blame == number) & (detected == fault)] = fault

    def _charge(self, blame: Blame, where: Any, **fields: Any) -> None:
        if where.any():
            blame[where] = len(self.origins)
            self.origins.append(Origin(**fields))

    def _inherited(
        self,
        operands: Sequence[tuple[Any, Blame | None]],
        actual: NDArray[Any],
        rerun: Callable[[list[Any]], Any] | None,
    ) -> list[tuple[int, Any]]:
        """Pairs of an earlier origin and the elements that it explains. Later pairs win."""
        suspects = self.suspects([blame for _, blame in operands])
        if not suspects:
            return []
        wrong = actual != _FINITE

        def eligible(number: int) -> Any:
            return actual == _INFINITE if self.origins[number].mask else wrong

        if rerun is None:
            return [(number, eligible(number)) for number in reversed(suspects)]

        def only(number: int) -> NDArray[Any]:
            trial = [
                x if blame is None else _fill(x, (blame != CLEAN) & (blame != number), _HARMLESS)
                for x, blame in operands
            ]
            return _classes(rerun(trial))

        def reach(number: int) -> Any:
            """The elements that read this origin at all, whatever the other values are."""
            trial = [
                x if blame is None else _fill(x, blame == number, np.nan) for x, blame in benign
            ]
            return _classes(rerun(trial)) == _NAN

        # An element that fails with no suspect present may be failing afresh.
        baseline = only(CLEAN)
        afresh = wrong & (baseline != _FINITE)
        benign = operands
        if afresh.any():
            benign = [(_fill(x, True, _HARMLESS) if _is_float(x) else x, b) for x, b in operands]

        # From weak to strong: a mask; an origin that spoils the element; one that spoils it alike.
        masks, spoils, alike = [], [], []
        unexplained = wrong
        for number in suspects:
            trial = only(number)
            where = unexplained & eligible(number) & (trial != _FINITE)
            if (where & afresh).any():
                where = where & (~afresh | reach(number))
            if self.origins[number].mask:
                masks.append((number, where))
            else:
                spoils.append((number, where))
                alike.append((number, where & (trial == actual)))
                unexplained = unexplained & ~alike[-1][1]
                if not unexplained.any():
                    break
        # What no suspect explains alone, they caused together; `sort` moves them past each other.
        jointly = (suspects[0], eligible(suspects[0]) & ~afresh)
        pairs = [jointly, *reversed(masks), *reversed(spoils), *reversed(alike)]
        return [(number, where) for number, where in pairs if where.any()]


def _undo(array: Any, where: Any) -> Any:
    """`array` as it would be without the faults at `where`."""
    return _fill(array, where, _HARMLESS) if _is_float(array) else array ^ where


def _fill(array: Any, where: Any, value: float) -> Any:
    return jnp.where(where, value, array) if np.any(where) else array
