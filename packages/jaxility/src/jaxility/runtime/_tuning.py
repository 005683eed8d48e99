"""Weights, bounds and penalties from a user, as calls to the C interface's setters."""

import numbers
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxility._base import Array, JaxilityError, checks, unknown
from jaxility._problem import RATE_COST
from jaxility.backends import Feature
from jaxility.manifest import ProblemRecord, unbounded

type Call = tuple[Any, ...]
type Stages = int | slice | None
type Key = tuple[str, str]
"""A setter of a pair of arrays, and the name of a constraint if it is for one."""
type Given = tuple[object, object]

_NAMES = {
    "state_bounds": ("x_min", "x_max"),
    "input_bounds": ("u_min", "u_max"),
    "constraint_bounds": ("lower", "upper"),
    "state_penalties": ("x_l1", "x_l2"),
    "constraint_penalties": ("l1", "l2"),
}


class Tuning:
    """Remembers each pair of arrays, since C takes both and users may give one. Each method checks
    all that it is given before it remembers any of it."""

    def __init__(self, problem: ProblemRecord, reals: Callable[[str, Array], NDArray[Any]]) -> None:
        self._problem, self._reals = problem, reals
        firsts: dict[Key, Any] = {
            ("state_bounds", ""): problem.box("x"),
            ("input_bounds", ""): problem.box("u"),
            ("state_penalties", ""): (unbounded(problem.x_l1), problem.x_l2),
        }
        for c in problem.constraints:
            firsts["constraint_bounds", c.name] = unbounded(c.lower, -1), unbounded(c.upper)
            firsts["constraint_penalties", c.name] = unbounded(c.l1), c.l2
        self._pairs = {key: self._as_built(key, first) for key, first in firsts.items()}
        """Each is indexed by side, stage and entry."""
        self._built = dict(self._pairs)
        self.following_penalties = {"x_l1", "x_l2"} & set(problem.following)
        self.has_rate = RATE_COST in (cost.name for cost in problem.costs)
        self._weights: dict[tuple[int, int | None], NDArray[Any]] = {}
        """Those set, in their order, by number (Q, R, then the costs) and by stage."""

    def weights(
        self, Q: object, R: object, Q_terminal: object, R_rate: object, stages: Stages
    ) -> list[Call]:
        problem = self._problem
        if R_rate is not None and not self.has_rate:
            raise JaxilityError("R_rate can change only in a controller that was built with one")
        definite = not any(cost.objective for cost in problem.costs)
        calls: list[Call] = []
        for at, W in self._matrices("Q", Q, problem.nx, stages, has_last=True):
            calls.append(_call("weights", at, W, None))
        for at, W in self._matrices("R", R, problem.nu, stages, definite=definite):
            calls.append(_call("weights", at, None, W))
        if Q_terminal is not None:
            calls.append(
                ("set_weights", None, None, self._terminal("Q_terminal", Q_terminal, problem.nx))
            )
        return calls + ([] if R_rate is None else self.cost(RATE_COST, R_rate, None, stages))

    def cost(
        self, name: str, weight: object, terminal_weight: object, stages: Stages
    ) -> list[Call]:
        names = [cost.name for cost in self._problem.costs]
        if name not in names:
            raise unknown("cost", name, names)
        number = names.index(name)
        cost = self._problem.costs[number]
        if cost.objective and terminal_weight is not None:
            raise JaxilityError(f"{name!r} is an objective, which has only a weight")
        if cost.terminal and (stages is not None or np.size(weight) != 1):  # type: ignore[arg-type]
            raise JaxilityError(
                f"{name!r} is a terminal objective, so it has one weight and no stages"
            )
        size, has_last = (
            None if cost.objective else len(cost.weight),
            not (cost.objective or cost.uses_input),
        )
        calls = [
            _call("cost_weights", at, number, W)
            for at, W in self._matrices("weight", weight, size, stages, has_last=has_last)
        ]
        if terminal_weight is not None:
            terminal = self._terminal("terminal_weight", terminal_weight, len(cost.weight))
            if cost.uses_input and terminal.any():
                raise JaxilityError(
                    f"cost {name!r} depends on u, so it can have no terminal weight"
                )
            calls.append(("set_cost_weights", number, None, terminal))
        return calls

    def bounds(self, x: Given, u: Given, penalties: Given, stages: Stages) -> list[Call]:
        given = {"state_bounds": x, "input_bounds": u, "state_penalties": penalties}
        calls = self._change({(setter, ""): pair for setter, pair in given.items()}, stages)
        # C is told nothing of a penalty that is still to follow the weights.
        names, unsaid = _NAMES["state_penalties"], self.following_penalties
        unsaid -= {n for n, value in zip(names, penalties, strict=True) if value is not None}
        if calls and calls[-1][0] == "set_state_penalties":
            said = (None if n in unsaid else v for n, v in zip(names, calls[-1][1:], strict=True))
            calls[-1] = ("set_state_penalties", *said)
        return calls

    def constraint(self, name: str, sides: Given, penalties: Given, stages: Stages) -> list[Call]:
        if name not in (names := [constraint.name for constraint in self._problem.constraints]):
            raise unknown("constraint", name, names)
        given = {("constraint_bounds", name): sides, ("constraint_penalties", name): penalties}
        return self._change(given, stages)

    def remember(self, calls: list[Call]) -> None:
        """Those of `weights` or of `cost`, once they are made."""
        last = self._problem.horizon
        for name, *arguments in calls:
            stage = arguments.pop(0) if name.endswith("_at") else None
            first = 2 + arguments.pop(0) if name.startswith("set_cost") else 0
            places = [(first, stage), *[(1, stage)] * (first == 0), (first, last)]
            for place, W in zip(places, arguments, strict=False):
                if W is not None:
                    self._weights.pop(place, None)
                    self._weights[place] = W

    def present_weights(self) -> Iterator[tuple[Array, Array, bool]]:
        """Of Q, R and each cost: the running weights, the terminal one, and whether it follows."""
        problem, N = self._problem, self._problem.horizon
        kept = {(each.setting, each.name): each.values for each in problem.stage_values}
        blocks = [
            (("Q", ""), problem.Q, problem.Q_terminal, "Q_terminal" in problem.following),
            (("R", ""), problem.R, np.zeros_like(problem.R), False),
            *(
                (("weight", c.name), c.weight, c.terminal_weight, c.terminal_follows)
                for c in problem.costs
            ),
        ]
        for number, (key, first, last, follows) in enumerate(blocks):
            terminal, final = (
                np.array(last, float),
                number > 1 and problem.costs[number - 2].terminal,
            )
            running = np.array(kept.get(key, [first] * (N if problem.by_stage else 1)), float)
            running = running.reshape(-1, *terminal.shape)
            for (block, stage), W in self._weights.items():
                if block == number and (stage == N or final):
                    terminal[:], follows = W, False
                elif block == number:
                    running[slice(None) if stage is None else stage] = W
                    terminal[:] = W if follows and stage is None else terminal
            yield running, terminal, follows

    def present_limits(self) -> tuple[Array, Array, Array, Array]:
        """The lower and upper limits, with one row or one for each stage, and `l1` and `l2`. Each
        has the states', the inputs' and the constraints' side by side."""
        problem = self._problem
        stages = np.arange(problem.horizon + 1 if problem.by_stage else 1)
        bounds, penalties = (
            [pair for (setter, _), pair in self._pairs.items() if setter.endswith(kind)]
            for kind in ("bounds", "penalties")
        )
        lower, upper = np.concatenate([b.take(stages, 1, mode="clip") for b in bounds], axis=2)
        penalties.insert(1, np.tile([[[np.inf]], [[0]]], problem.nu))
        l1, l2 = np.concatenate(penalties, axis=2)[:, 0]
        return lower, upper, l1, l2

    def _as_built(self, key: Key, first: Any) -> Array:
        setter, name = key
        stages = (
            1
            if setter.endswith("penalties")
            else self._problem.horizon + (setter != "input_bounds")
        )
        pair = np.repeat(np.array(first, float)[:, None], stages, axis=1)
        for kept in self._problem.stage_values:
            if kept.name == name and kept.setting in _NAMES[setter]:
                side = _NAMES[setter].index(kept.setting)
                pair[side] = np.reshape(unbounded(kept.values, 2 * side - 1), (stages, -1))
        return pair

    def _chosen(self, what: str, stages: Stages, count: int) -> range:
        """Of the `count` stages that have `what`. A slice may run on to the plan's last."""
        every, last = range(count), self._problem.horizon
        if stages is None:
            return every
        parts = (stages.start, stages.stop, stages.step) if isinstance(stages, slice) else (stages,)
        given = [part for part in parts if part is not None]
        if any(isinstance(part, bool) or not isinstance(part, numbers.Integral) for part in given):
            raise JaxilityError(f"stages must be a whole number or a slice of them; got {stages!r}")
        if isinstance(stages, slice):
            inside = stages.step != 0 and all(abs(part) <= last + 1 for part in given)
            chosen = every[stages] if inside else range(0)
        else:
            chosen = every[stages:][:1] if stages >= -count else range(0)
        if not chosen:
            raise JaxilityError(f"{what} has stages 0 to {count - 1}; got stages={stages!r}")
        self._need_stages()
        return chosen

    def _need_stages(self) -> None:
        if not self._problem.by_stage:
            raise JaxilityError(
                "this build keeps one weight and one limit for all its stages; build it with the "
                "option by_stage"
            )

    def _matrices(
        self,
        what: str,
        given: object,
        size: int | None,
        stages: Stages,
        *,
        has_last: bool = False,
        definite: bool = False,
    ) -> list[tuple[int | None, NDArray[Any]]]:
        """Each stage with its weight, or `None` with that of all. An objective has no size."""
        if given is None:
            return []
        chosen = self._chosen(
            what, stages, self._problem.horizon + (has_last and stages is not None)
        )
        if size is None:
            each = self._reals(what, checks.prices(what, given, len(chosen)))
        else:
            each = self._reals(
                what, checks.weights(what, given, size, len(chosen), definite=definite)
            )
        if stages is not None:
            return list(zip(chosen, each, strict=True))
        differing = [(k, W) for k, W in enumerate(each) if (each[-1] != W).any()]
        if differing:
            self._need_stages()
        return [(None, each[-1]), *differing]  # a terminal weight that follows takes the last

    def _terminal(self, what: str, given: object, size: int) -> NDArray[Any]:
        return self._reals(what, checks.weight(what, given, size))

    def _changed(self, key: Key, given: Given, stages: Stages) -> tuple[Array, range]:
        pair, names = self._pairs[key].copy(), _NAMES[key[0]]
        if key[0].endswith("bounds"):
            chosen = self._chosen(names[given[0] is None], stages, pair.shape[1])
            old = (side[0] if (side == side[0]).all() else side for side in pair[:, chosen])
            lower, upper = (
                kept if new is None else new for kept, new in zip(old, given, strict=True)
            )
            pair[:, chosen] = checks.boxes(names, lower, upper, pair.shape[2], len(chosen))
            return pair, chosen
        if stages is not None:
            raise JaxilityError(
                f"{' and '.join(names)} hold for all stages; set them without `stages`"
            )
        (old_l1, old_l2), (l1, l2) = pair[:, 0], given
        if l1 is None:  # as at build time, an l2 alone softens what was hard
            l1 = np.where(np.isinf(old_l1), 0, old_l1)
        pair[:, 0] = checks.penalties(names, l1, old_l2 if l2 is None else l2, len(old_l1))
        return pair, range(1)

    def _check_built_for(self, key: Key, pair: Array) -> None:
        built, now = np.isfinite(self._built[key]), np.isfinite(pair)
        bounds = key[0].endswith("bounds")
        if (now.any((0, 1)) > built.any((0, 1)) if bounds else now[0] != built[0]).any():
            raise JaxilityError(
                f"the {self._problem.backend} back end has no {Feature.NEW_BOUNDS}: it "
                "fixes at build time which entries are bounded, and which are soft"
            )

    def _check_joints_only(self, pair: Array) -> None:
        """A floating base's quaternion makes the count of states odd."""
        nq = (self._problem.nx + 1) // 2
        if self._problem.nx % 2 and np.isfinite(pair[..., np.r_[:7, nq : nq + 6]]).any():
            raise JaxilityError(f"{self._problem.template} can limit only the joints, not the base")

    def _change(self, given: dict[Key, Given], stages: Stages) -> list[Call]:
        pairs, calls = dict(self._pairs), list[Call]()
        for key in (key for key, pair in given.items() if any(side is not None for side in pair)):
            pairs[key], chosen = self._changed(key, given[key], stages)
            if key[0] == "state_bounds" and self._problem.instantaneous:
                self._check_joints_only(pairs[key])
            if Feature.NEW_BOUNDS in self._problem.lacks:
                self._check_built_for(key, pairs[key])
            whole = np.concatenate([p for other, p in pairs.items() if other[0] == key[0]], axis=2)
            sides = self._reals("a bound or penalty", whole)
            if key[0] == "input_bounds":
                sides[:] = checks.inward(whole[0], whole[1], self._problem.precision)
            if (sides == sides[:, :1]).all():
                calls.append((f"set_{key[0]}", *sides[:, 0]))
            else:
                self._need_stages()
                calls += [(f"set_{key[0]}_at", k, *sides[:, k]) for k in chosen]
        self._pairs = pairs
        return calls


def _call(setter: str, stage: int | None, *arguments: Any) -> Call:
    """Of a weight's setter. That for all stages ends with a terminal weight, which is left."""
    if stage is None:
        return f"set_{setter}", *arguments, None
    return f"set_{setter}_at", stage, *arguments
