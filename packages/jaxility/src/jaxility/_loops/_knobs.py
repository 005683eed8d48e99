"""What `tune` may change, each as a function of numbers that start at zero and have no limits."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxility._base import Array, JaxilityError, choose_keys, unknown
from jaxility._problem import RATE_COST, Problem

_OPTIONS = {"weights": "cost_weights", "params": "param_values"}


@dataclass(frozen=True, eq=False)
class Knob:
    name: str
    group: str | None
    """The setting that holds it by name, if it is not one itself."""
    first: Array

    def start(self) -> Array:
        return np.zeros(self.first.shape)

    def value(self, turn: Any) -> Any:
        """Each entry moves in proportion to its own size, or if that is zero to the largest's."""
        sizes = np.abs(self.first)
        return self.first + turn * np.where(sizes > 0, sizes, sizes.max(initial=0) or 1) / 8

    def option(self, value: Array) -> Any:
        return value.tolist()


class Price(Knob):
    """An objective's weight keeps its sign."""

    def start(self) -> Array:
        return np.zeros(())

    def value(self, turn: Any) -> Any:
        return self.first * jnp.exp(turn)


class Weight(Knob):
    """Each row and its column are scaled alike, so it stays as definite as it was."""

    def start(self) -> Array:
        return np.zeros(self.first.shape[-1])

    def value(self, turn: Any) -> Any:
        return self.first * jnp.exp((turn[:, None] + turn) / 2)

    def option(self, value: Array) -> Any:
        diagonal = value.ndim == 2 and not (value - np.diag(np.diag(value))).any()
        return (np.diag(value) if diagonal else value).tolist()


def find_knobs(problem: Problem, over: object) -> list[Knob]:
    known = _all_knobs(problem)
    names = [over] if isinstance(over, str) else over
    if not isinstance(names, Iterable) or not (names := list(names)):
        raise JaxilityError(f"over must name what to tune, such as ('Q', 'R'); got {over!r}")
    for name in names:
        if not isinstance(name, str) or name not in known:
            raise unknown("weight or parameter", name, known)
        if (knob := known[name]).group == "params" and knob.name in problem.following.targets:
            raise JaxilityError(f"{name!r} follows x_ref; give it a value with param_values first")
        if knob.group != "params" and not knob.first.any():
            raise JaxilityError(f"{name!r} is zero, and tuning scales a weight; build with another")
    return list(dict.fromkeys(known[name] for name in names))


def _all_knobs(problem: Problem) -> dict[str, Knob]:
    """A cost's target has the cost's name, and so is found as "params.NAME"."""
    kept = problem.stage_values
    knobs: dict[str, Knob] = {
        name: Weight(name, None, kept.get((name, ""), getattr(problem, name)))
        for name in ("Q", "R", "Q_terminal")
    }
    for name, cost in problem.costs.items():
        first = kept.get(("weight", name), cost.terminal_weight if cost.terminal else cost.weight)
        if name == RATE_COST:
            knobs["R_rate"] = Weight("R_rate", None, first)
        else:
            knob = Price(name, "weights", first.squeeze()) if cost.objective else None
            knobs[f"weights.{name}" if name in knobs else name] = knob or Weight(
                name, "weights", first
            )
    for name, value in problem.parameters.items():
        knobs[f"params.{name}" if name in knobs else name] = Knob(name, "params", value)
    return knobs


def as_settings(knobs: Iterable[Knob], values: Iterable[Any]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for knob, value in zip(knobs, values, strict=True):
        (settings.setdefault(knob.group, {}) if knob.group else settings)[knob.name] = value
    return settings


def as_options(knobs: list[Knob], values: Iterable[Array]) -> dict[str, Any]:
    plain = (knob.option(value) for knob, value in zip(knobs, values, strict=True))
    return {_OPTIONS.get(name, name): value for name, value in as_settings(knobs, plain).items()}


def merged(options: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """The changes replace an option under any spelling of its name."""
    whole = choose_keys("option", options, [*changes, *options])
    for name, value in changes.items():
        whole[name] = {**(whole.get(name) or {}), **value} if name in _OPTIONS.values() else value
    return whole
