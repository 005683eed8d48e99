"""The options that every template takes."""

from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any, Self

from pydantic import BaseModel, PlainValidator

from jaxility._base import JaxilityError, checks, choose, choose_keys
from jaxility.robot import Preset, Robot
from jaxility.templates._terms import Constraint, Cost, Objective, joined, named

MAX_HORIZON, MAX_ITERATIONS, MAX_DELAY = 2000, 10_000, 200


def whole_number(name: str, least: int, most: int) -> PlainValidator:
    return PlainValidator(partial(checks.integer, name, least=least, most=most))


def _tolerance(given: object) -> float:
    if (tolerance := checks.positive("tolerance", given)) >= 1:
        raise JaxilityError(f"tolerance is relative, so it must be below 1; got {tolerance}")
    return tolerance


def _time_steps(given: object) -> tuple[float, ...]:
    steps = checks.array("time_steps", given)
    if steps.ndim != 1 or not 1 <= steps.size <= MAX_HORIZON:
        raise JaxilityError(
            f"time_steps must list 1 to {MAX_HORIZON} durations; got shape {steps.shape}"
        )
    return tuple(checks.positive(f"time_steps[{k}]", step) for k, step in enumerate(steps.tolist()))


def _hessian(given: object) -> str:
    return choose("hessian", given, ("auto", "gauss-newton", "exact"))


def _step_budget(given: object) -> tuple[int | None, int | None]:
    names = "iterations", "qp_iterations"
    limits = choose_keys("key of step_budget", given, names)
    iterations, qp_iterations = (checks.budget(name, limits.get(name)) for name in names)
    return iterations, qp_iterations


def _shared_params(given: object) -> tuple[str, ...]:
    if not isinstance(given, list | tuple) or not all(isinstance(name, str) for name in given):
        raise JaxilityError(f"shared_params must be a list of parameters' names; got {given!r}")
    return tuple(given)


def _cost_weights(given: object) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise JaxilityError(f"cost_weights must map costs' names to weights; got {given!r}")
    return dict(given)


class Options(BaseModel, frozen=True):
    """Arrays are checked later, against the robot's sizes. `None` is for a template to fill."""

    Q: Any = 1
    R: Any = 1
    Q_terminal: Any = None
    R_rate: Any = None
    horizon: Annotated[int, whole_number("horizon", 1, MAX_HORIZON)] = 20
    time_steps: Annotated[tuple[float, ...] | None, PlainValidator(_time_steps)] = None
    hessian: Annotated[str, PlainValidator(_hessian)] = "auto"
    iterations: Annotated[int | None, whole_number("iterations", 1, MAX_ITERATIONS)] = None
    tolerance: Annotated[float | None, PlainValidator(_tolerance)] = None
    step_budget: Annotated[tuple[int | None, int | None], PlainValidator(_step_budget)] = None, None
    delay: Annotated[int, whole_number("delay", 0, MAX_DELAY)] = 0
    by_stage: Annotated[bool | None, PlainValidator(partial(checks.flag, "by_stage"))] = None
    x_ref: Any = None
    u_ref: Any = None
    x_min: Any = None
    x_max: Any = None
    x_l1: Any = None
    x_l2: Any = None
    u_min: Any = None
    u_max: Any = None
    costs: Annotated[dict[str, Any], PlainValidator(partial(named, (Cost, Objective)))] = {}
    constraints: Annotated[dict[str, Any], PlainValidator(partial(named, (Constraint,)))] = {}
    params: Annotated[dict[str, Any], PlainValidator(checks.named_arrays)] = {}
    param_values: Annotated[dict[str, Any], PlainValidator(checks.named_arrays)] = {}
    cost_weights: Annotated[dict[str, Any], PlainValidator(_cost_weights)] = {}
    shared_params: Annotated[tuple[str, ...] | None, PlainValidator(_shared_params)] = None

    @classmethod
    def read(cls, robot: Robot, template: str, given: Mapping[str, Any]) -> Self:
        """Under any spelling of their names, and over a zoo robot's own."""
        if not isinstance(robot, Robot):
            raise JaxilityError(f"a template takes a jaxility.Robot; got {robot!r}")
        preset = robot.options(template) if isinstance(robot, Preset) else {}
        chosen = choose_keys("option", given, cls.model_fields)
        chosen = {name: value for name, value in chosen.items() if value is not None}
        grids = {"horizon", "time_steps"}
        if grids <= chosen.keys():
            raise JaxilityError("time_steps takes the place of horizon; give one of them")
        replaced = grids if grids & chosen.keys() else set()
        return cls(**{name: preset[name] for name in preset.keys() - replaced} | chosen)

    def over(self, **defaults: Any) -> Self:
        """With these in place of any that were not given."""
        unset = defaults.keys() - self.model_fields_set
        return self.model_copy(update={name: defaults[name] for name in unset})

    def after(self, **own: Mapping[str, Any]) -> Self:
        """With a template's own costs, constraints or params ahead of those given."""
        kinds = {"costs": "cost", "constraints": "constraint", "params": "parameter"}
        return self.model_copy(
            update={name: joined(kinds[name], own[name], getattr(self, name)) for name in own}
        )
