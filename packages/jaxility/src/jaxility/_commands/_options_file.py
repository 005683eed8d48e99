"""The options file: template options at the top, then optional tables."""

import contextlib
import dataclasses
import tomllib
from collections.abc import Iterator
from typing import Any

from jaxility._base import JaxilityError, as_path, choose_keys, read_text
from jaxility._commands._arguments import Options
from jaxility._pipeline import find_robot
from jaxility.compose import Composition
from jaxility.robot import ArticulatedRobot, Robot, Scenario
from jaxility.templates import Estimator

_FUNCTIONS = ("actions", "sensor")
_KEYS = {
    "robot": (
        "dt",
        "floating_base",
        "locked",
        "passive",
        "friction_width",
        "integrator",
        "substeps",
        "feet",
        "stance",
    ),
    "scenario": tuple(f.name for f in dataclasses.fields(Scenario) if f.name not in _FUNCTIONS),
    "estimator": tuple(field.name for field in dataclasses.fields(Estimator)),
    "campaign": ("x0", "plant"),
    "composition": tuple(field.name for field in dataclasses.fields(Composition)),
}


def read_options(
    name: str, path: Options | None
) -> tuple[Robot, dict[str, Any], Scenario | None, Composition | None, Estimator | None]:
    """The robot of that name as the file sets it up, the template's options, and the tables."""
    options = parse_options(path)
    with _within(path, "robot"):
        settings = _take(options, "robot") or {}
    scenario = _scenario(options, path)
    composition = _composition(options, path)
    _spread(options, path)
    estimator = _estimator(options, path)

    feet, stance = settings.pop("feet", None), settings.pop("stance", None)
    robot = find_robot(name, **settings)
    if feet is not None or stance is not None:
        with _within(path, "robot"):
            if not isinstance(robot, ArticulatedRobot):
                raise JaxilityError(f"{robot.name} has no frames to be its feet")
            robot = robot.centroidal(feet, stance)
    return robot, options, scenario, composition, estimator


def read_scenario(path: Options | None) -> tuple[Scenario | None, list[str]]:
    """And the names of what would change a build."""
    scenario = _scenario(options := parse_options(path), path)
    return scenario, [name for name in options if name.lower() not in ("robot", "campaign")]


def _scenario(options: dict[str, Any], path: Options | None) -> Scenario | None:
    with _within(path, "scenario"):
        fields = _take(options, "scenario")
        if fields is not None and "steps" not in fields:
            raise JaxilityError("it needs steps")
        return None if fields is None else Scenario(fields.pop("x0", None), **fields)


def read_composition(path: Options) -> Composition | None:
    return _composition(parse_options(path), path)


def _estimator(options: dict[str, Any], path: Options | None) -> Estimator | None:
    with _within(path, "estimator"):
        if (fields := _take(options, "estimator")) is None:
            return None
        if missing := [
            name for name in ("measure", "noise", "process_noise") if name not in fields
        ]:
            raise JaxilityError(f"it needs {' and '.join(missing)}")
        return Estimator(**fields)


def read_spread(path: Options | None) -> dict[str, Any]:
    """The table that says how a campaign's runs differ."""
    return _spread(parse_options(path), path)


def _spread(options: dict[str, Any], path: Options | None) -> dict[str, Any]:
    with _within(path, "campaign"):
        return _take(options, "campaign") or {}


def _composition(options: dict[str, Any], path: Options | None) -> Composition | None:
    with _within(path, "composition"):
        fields = _take(options, "composition")
        composition = None if fields is None else Composition(**fields)
    if composition and not isinstance(path, dict | None):
        folder = as_path("the options file", path).parent
        composition = dataclasses.replace(
            composition, files=[folder / f for f in composition.files]
        )
    return composition


def parse_options(path: Options | None) -> dict[str, Any]:
    if isinstance(path, dict | None):
        return dict(path or {})
    text = read_text(as_path("the options file", path), "the options file")
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise JaxilityError(f"{path} is not valid TOML: {error}") from None


def _take(options: dict[str, Any], table: str) -> dict[str, Any] | None:
    found = [options.pop(name) for name in list(options) if name.lower() == table]
    if len(found) > 1:
        raise JaxilityError("it is given twice")
    return choose_keys("key", found[0], _KEYS[table]) if found else None


@contextlib.contextmanager
def _within(path: Options | None, table: str) -> Iterator[None]:
    try:
        yield
    except JaxilityError as error:
        where = "the options" if isinstance(path, dict) else path
        raise JaxilityError(f"{where}, [{table}]: {error}") from None
