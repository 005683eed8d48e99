"""The commands that start by building. They reach JAX only when called, so help comes at once."""

import dataclasses
import tempfile
from pathlib import Path
from typing import Annotated, Any

import jaxility
from jaxility import _commands, _loops, policy, robot, targets
from jaxility._base import JaxilityError
from jaxility._commands._arguments import Board, Model, Order, Record
from jaxility._commands._report import Report, progress, shown, table
from jaxility._commands._reuse import Outcome, build_or_reuse
from jaxility._commands._stored import (
    check_recording_path,
    is_stored,
    keep_out_of,
    open_stored,
    save_recording,
)

type Run = tuple[jaxility.Artifact, jaxility.Scenario | None]


def build(order: Order) -> Report:
    """Compile a controller, check it against JAX, sign it, and run its scenario if any."""
    outcome, reused = build_or_reuse(order, _build_and_try)
    data = {"path": str(outcome.path), **outcome.data, "reused": reused}
    rows = [("built", str(shown(outcome.path))), *outcome.rows]
    return Report(data, table(rows), outcome.failure)


def _build_and_try(order: Order) -> Outcome:
    artifact, scenario = _build(order, order.out, to_run=False)
    manifest, failure = artifact.manifest, None
    made = [f"include/{manifest.sources.prefix}.h", *(f.name for f in manifest.binaries.files)]
    data: dict[str, Any] = {
        "target": manifest.target.profile.name,
        "template": manifest.problem.template,
        "precision": manifest.problem.precision,
        "files": [file.name for file in manifest.files],
        "chain": manifest.chain.model_dump(),
        "footprint": dataclasses.asdict(manifest.binaries.footprint),
        "log": artifact.log.splitlines(),
    }
    rows = [("", f"  {name}") for name in [*made, "manifest.json"]]
    if scenario is None and not isinstance(artifact.robot, robot.Preset):
        rows.append(("loop", "not closed: the options file has no [scenario]"))
    else:
        run = jaxility.simulate(artifact, scenario)
        data["simulation"], failure = _commands.summary(run), _commands.loop_failure(run)
        rows += _commands.loop_rows(run)
        if run.ok and targets.why_not_here(manifest.target.profile) is None:
            station = _loops.find_station(manifest.target.profile, None, None, 1, timeout=600)
            timing = _loops.measure(artifact, run, station, repeats=5)
            median, worst = timing.median_us, timing.worst_us
            data |= {"median_us": median, "worst_us": worst}
            rows.append(("step", f"{median:,.1f} µs median, {worst:,.1f} µs worst"))
    composed = manifest.problem.composition is not None
    return Outcome(artifact.path, artifact._files, data, rows, failure, composed)


def simulate(
    order: Order,
    *,
    plot: Annotated[str | None, "a .png, .svg or .pdf to draw the run in"] = None,
    animate: Annotated[str | None, "a .gif, .mp4 or .webm to show a file's robot moving in"] = None,
    model: Model = None,
    record: Record = None,
) -> Report:
    """Build, or take a build's folder as it is, and close the loop against the scenario's plant."""
    pictures = [] if plot is None else [_loops.check_plot_path(plot)]
    pictures += [] if animate is None else [_loops.check_animation_path(animate)]
    for picture in pictures:
        keep_out_of_build(order, "a plot", picture)
    file = _recording_path(order, record)
    subject, scenario = _subject(order, model, file, to_draw=animate is not None)
    run = jaxility.simulate(subject, scenario)
    rows = _commands.loop_rows(run) + save_recording(file, run.recording)
    if plot is not None:
        rows.append(("plot", str(run.plot(plot))))
    if animate is not None:
        rows.append(("animation", str(run.animate(animate))))
    data = _commands.summary(run) | {"x": run.x.tolist(), "u": run.u.tolist(), "status": run.status}
    if run.estimates:
        data |= {"y": run.y.tolist(), "estimates": [e.x.tolist() for e in run.estimates]}
    if subject.manifest.problem.composition:
        data |= {"path": run.path, "reason": run.reason}
    return Report(data, table(rows), _commands.loop_failure(run))


def hil(
    order: Order,
    board: Board,
    *,
    tolerance: Annotated[
        float | None, "default: 1e-6; 1e-4 with a C policy; 1e-3 in float32"
    ] = None,
    model: Model = None,
    record: Record = None,
) -> Report:
    """Build, or take a build's folder, and compare the target's binary with the host's."""
    file = _recording_path(order, record)
    _check_station(order, board)
    result = jaxility.run_hil(*_subject(order, model, file), **vars(board), tolerance=tolerance)
    run = result.simulation
    agreement = f"largest difference {result.difference:.2g}, tolerance {result.tolerance:g}"
    rows = [
        ("ran on", result.where + " (emulated)" * result.emulated),
        ("passed" if result.passed else "diverged", f"{len(run.u)} cycles agree; {agreement}"),
        ("loop", _commands.outcome(run)),
        *_commands.path_rows(_loops.count_reasons(run)),
        *save_recording(file, run.recording),
    ]
    data = {**vars(result), "passed": result.passed, "simulation": _commands.summary(run)}
    failure = result.divergence and f"the target diverges from the host at {result.divergence}"
    return Report(data, table(rows), failure or _commands.loop_failure(run))


def bench(
    order: Order,
    board: Board,
    *,
    vs: Annotated[str | None, "acados, to race it at its fastest correct settings"] = None,
    repeats: Annotated[int | None, "default: 21, or 1 for firmware"] = None,
    model: Model = None,
) -> Report:
    """Build, or take a build's folder, and time each step or count its instructions under QEMU."""
    _check_station(order, board)
    if racing := vs is not None and not is_stored(order.robot):
        _loops.find_peer(vs, targets.find_target(order.target))
    entrant = build_to_run(order) if racing else _subject(order, model, None)
    result = jaxility.benchmark(*entrant, **vars(board), vs=vs, repeats=repeats)
    return Report(dataclasses.asdict(result), table(_commands.bench_rows(result)))


def keep_out_of_build(order: Order, what: str, path: Path) -> None:
    keep_out_of(order.robot if is_stored(order.robot) else order.out, what, path)


def _check_station(order: Order, board: Board) -> None:
    """To fail before building."""
    if not is_stored(order.robot):
        _loops.find_station(targets.find_target(order.target), **vars(board))


def _recording_path(order: Order, given: str | None) -> Path | None:
    if file := check_recording_path(given):
        keep_out_of_build(order, "a recording", file)
    return file


def _subject(
    order: Order, model: str | None, recording: Path | None, *, to_draw: bool = False
) -> "tuple[_loops.Subject, jaxility.Scenario | None]":
    no_recorder = JaxilityError("--record needs a build with a flight recorder; see --recorder")
    if is_stored(order.robot):
        subject, scenario = open_stored(order, model)
        if recording and not subject.manifest.problem.recorder:
            raise no_recorder
        if to_draw:
            _loops.check_drawable(subject.robot_for("an animation"))
        return subject, scenario
    if model is not None:
        raise JaxilityError(f"--model is for a build's folder, and {order.robot} is not one")
    if recording and order.recorder is None:
        raise no_recorder
    artifact, scenario = build_to_run(order, to_draw=to_draw)
    return _loops.subject_of(artifact), scenario


def _build(order: Order, out: str | Path | None, *, to_run: bool, to_draw: bool = False) -> Run:
    found, template_options, scenario, composition, estimator = _commands.read_options(
        order.robot, order.options
    )
    if to_draw:
        _loops.check_drawable(found)
    if scenario is None and to_run and not isinstance(found, robot.Preset):
        raise JaxilityError(
            f"{found.name} needs a scenario: give --options, with x0 and steps under [scenario]"
        )
    if composition is None and (order.policy is not None or order.actions is not None):
        raise JaxilityError(
            "a policy needs to be told where it may act: give --options, with a [composition] "
            "table that holds, say, max_deviation"
        )
    if estimator and order.estimator:
        raise JaxilityError("give --estimator or an [estimator] table, not both")
    actions = None if order.actions is None else policy.find_function(order.actions)
    artifact = jaxility.build(
        found,
        target=order.target,
        template=order.template,
        template_options=template_options,
        estimator=order.estimator or estimator,
        policy=order.policy,
        composition=composition,
        recorder=order.recorder,
        out=out,
        backend=order.backend,
        precision=order.precision,
        toolchain=order.toolchain,
        budget={"flash": order.flash, "ram": order.ram},
        signing_key=order.key,
        progress=progress,
    )
    if actions is not None:
        if scenario is None and isinstance(found, robot.Preset):
            scenario = found.scenario(artifact.manifest.problem.template)
        scenario = scenario and dataclasses.replace(scenario, actions=actions)
    return artifact, scenario


def build_to_run(order: Order, *, to_draw: bool = False, needs_scenario: bool = True) -> Run:
    with tempfile.TemporaryDirectory(prefix="jaxility-") as temporary:
        return _build(
            order,
            Path(temporary, "build") if order.out is None else order.out,
            to_run=needs_scenario,
            to_draw=to_draw,
        )
