"""The commands' side of stored builds and flight recordings."""

import collections
import dataclasses
import os
from pathlib import Path
from typing import Annotated, Any

import jaxility
from jaxility import _commands, _loops, policy
from jaxility._base import JaxilityError, as_path, create
from jaxility._commands._arguments import Order
from jaxility._commands._report import Report, progress, table
from jaxility.manifest import MANIFEST_FILE

_READ = ("robot", "options", "actions", "key")
_MOST_LISTED = 5


def is_stored(name: str) -> bool:
    """Whether it names a build. A zoo robot's name is the robot, even beside such a folder."""
    file = name if Path(name).name == MANIFEST_FILE else Path(name, MANIFEST_FILE)
    return os.path.isfile(file) and name not in jaxility.zoo.names()  # noqa: PTH113


def open_stored(order: Order, model: str | None) -> tuple[Any, Any]:
    """What `order.robot` names, verified, and the scenario for it."""
    fields = (field for field in dataclasses.fields(order) if field.name not in _READ)
    if given := [
        f"--{field.name}" for field in fields if getattr(order, field.name) != field.default
    ]:
        raise JaxilityError(
            f"{order.robot} is a finished build, which {', '.join(given)} cannot change. Leave "
            "that out, or name the robot to build it again."
        )
    scenario, unread = _commands.read_scenario(order.options)
    robot = model and _commands.read_options(model, order.options)[0]
    subject = _loops.subject_of(order.robot, robot, order.key)
    manifest = subject.manifest
    progress(f"stored    {manifest.robot.name}, as signed: sources {manifest.chain.sources[:16]}")
    if unread:
        progress(f"options   only for a new build, and so not used: {', '.join(unread)}")
    if order.actions is not None:
        scenario = scenario or _loops.scenario_for(subject, None)
        scenario = dataclasses.replace(scenario, actions=policy.find_function(order.actions))
    return subject, scenario


def check_recording_path(path: str | None) -> Path | None:
    """A recording from a machine cannot be made again."""
    if path is not None and os.path.lexists(file := as_path("the recording's path", path)):
        raise JaxilityError(f"{file} exists, and a recording replaces nothing; choose another name")
    return None if path is None else file


def save_recording(file: Path | None, recording: bytes | None) -> list[tuple[str, str]]:
    if file is None or recording is None:
        return []
    create(file, recording)
    return [("recording", str(file))]


def replay(
    path: Annotated[str, "the folder of the build that ran"],
    recording: Annotated[str, "a file from its flight recorder"],
    *,
    key: Annotated[
        list[str] | None, "a public key to trust in place of your own; or several"
    ] = None,
    plot: Annotated[str | None, "a .png, .svg or .pdf to draw the steps in"] = None,
    mcap: Annotated[str | None, "an .mcap to write, for Foxglove or PlotJuggler"] = None,
    plan: Annotated[int | None, "show the plan of the step with this number"] = None,
    tolerance: Annotated[float | None, "default: as for hil"] = None,
) -> Report:
    """Run a flight recording through its build again, and say what happened."""
    outputs = [_loops.check_plot_path(plot)] if plot else []
    for file in outputs + ([_loops.check_mcap_path(mcap)] if mcap else []):
        keep_out_of(path, "a file", file)
    run = jaxility.replay(path, recording, trusted_keys=key, tolerance=tolerance)
    steps, statuses = run.step.tolist(), collections.Counter(run.status)
    counts = ", ".join(f"{n} {status}" for status, n in statuses.items())
    near = f"largest difference {run.difference:.2g}, tolerance {run.tolerance:g}"
    rows = [
        ("steps", f"{steps[0]} to {steps[-1]} ({counts})" if steps else "none"),
        *[("replay", "bit for bit the same" if run.identical else near)] * bool(steps),
        *_events(run),
        *_commands.path_rows(dict(collections.Counter(filter(None, run.reason))) or None),
    ]
    shown = "step", "t", "x", "u", "status", "reason", "x_ref", "u_ref", "y"
    verdict = "identical", "difference", "tolerance", "divergence", "whole"
    data = {name: _listed(getattr(run, name)) for name in (*verdict, *shown)}
    data["calls"] = [c._asdict() | {"arguments": [*map(_listed, c.arguments)]} for c in run.calls]
    if plan is not None:
        if plan not in steps:
            raise JaxilityError(f"the recording has no step {plan}; it has {rows[0][1]}")
        found = run.plan(steps.index(plan))
        data["plan"] = {name: _listed(getattr(found, name)) for name in ("t", "x", "u", "cost")}
        for k, (t, x) in enumerate(zip(found.t, found.x, strict=True)):
            u = "".join(f"  u {_numbers(row)}" for row in found.u[k : k + 1])
            rows.append(("" if k else f"plan {plan}", f"+{t:.3f} s  x {_numbers(x)}{u}"))
    rows += [("plot", str(run.plot(plot)))] if plot else []
    rows += [("mcap", str(run.to_mcap(mcap)))] if mcap else []
    failure = run.divergence and f"the replay diverges at {run.divergence}"
    return Report(data, table(rows), failure if steps else "the recording has no step")


def keep_out_of(folder: str | None, what: str, path: Path) -> None:
    if folder is not None:
        build = Path(folder).parent if Path(folder).name == MANIFEST_FILE else Path(folder)
        if path.resolve().is_relative_to(build.resolve()):
            raise JaxilityError(f"{what} inside the build's folder would fail its verification")


def _events(run: "jaxility.Replay") -> list[tuple[str, str]]:
    """The first step of each kind that is not "ok", and the first calls that were refused."""
    steps, rows = run.step.tolist(), list[tuple[str, str]]()
    for status in dict.fromkeys(status for status in run.status if status != "ok"):
        k = run.status.index(status)
        rows.append((status, f"first at step {steps[k]}, where x is {_numbers(run.x[k])}"))
    of_estimates = [estimate.status for estimate in run.estimates]
    for status in dict.fromkeys(s for s in of_estimates if s != "ok" and s not in run.status):
        k, count = of_estimates.index(status), of_estimates.count(status)
        text = f"{count} {status}, first at step {steps[k]}, where y is {_numbers(run.y[k])}"
        rows.append(("estimate", text))
    gaps, period = run.t[1:] - run.t[:-1], run._manifest.problem.dt
    if (late := gaps > 1.5 * period).any():
        longest = f"the longest wait was {gaps.max():.3g} s, for step {steps[gaps.argmax() + 1]}"
        rows.append(("late", f"{late.sum()} of the steps; {longest}"))
    refused = [call for call in run.calls if call.status != "ok"]
    for call in refused[:_MOST_LISTED]:
        rows.append(("refused", f"{call.name}, before step {call.step}"))
    return rows + [("", f"and {len(refused) - _MOST_LISTED} more")] * (len(refused) > _MOST_LISTED)


def _numbers(values: Any) -> str:
    return " ".join(f"{value:.4g}" for value in values)


def _listed(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value
