"""A replay as an MCAP file, in JSON with schemas, which Foxglove and PlotJuggler both read."""

import collections
import io
import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mcap.writer import Writer

from jaxility._base import Array, JaxilityError, PathLike, as_path, create, read_head
from jaxility._loops._rerun import Call, Row
from jaxility.manifest import Manifest
from jaxility.runtime import ESTIMATE_STATUSES, REASONS, STATUSES, Plan

_MARK = "jaxility replay"
_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string"}
_ESTIMATE_CODES = {name: number for number, name in ESTIMATE_STATUSES.items()}

type Message = tuple[str, dict[str, Any]]
"""With its topic."""


def check_mcap_path(path: PathLike) -> Path:
    file = as_path("the MCAP's path", path)
    if file.exists() and (content := read_head(file)) and _MARK.encode() not in content[:64]:
        raise JaxilityError(f"{file} exists and is not a replay's MCAP; choose another name")
    return file


def write_mcap(
    path: PathLike,
    manifest: Manifest,
    rows: Sequence[Row],
    nanoseconds: Sequence[int],
    calls: Sequence[Call],
    plans: Iterator[Plan] | None,
) -> Path:
    """A call has the time of the step that followed it, or else of the last."""
    file, content, waiting = check_mcap_path(path), io.BytesIO(), collections.deque(calls)
    writer, channels = Writer(content), dict[str, int]()
    writer.start(library=_MARK)
    writer.add_metadata("build", {"robot": manifest.robot.name, "sources": manifest.chain.sources})

    def add(topic: str, message: dict[str, Any], time: int) -> None:
        if topic not in channels:
            schema = json.dumps(_schema(message)).encode()
            number = writer.register_schema(f"jaxility.{topic}", "jsonschema", schema)
            channels[topic] = writer.register_channel(f"/{topic}", "json", number)
        data = json.dumps(_finite(message), separators=(",", ":")).encode()
        writer.add_message(channels[topic], max(time, 0), data, max(time, 0))

    for row, time in zip(rows, nanoseconds, strict=True):
        while waiting and (waiting[0].step <= row.step or row is rows[-1]):
            add("calls", _of_call(waiting.popleft()), time)
        for topic, message in _of_step(manifest, row, next(plans) if plans else None):
            add(topic, message, time)
    writer.finish()  # type: ignore[no-untyped-call]
    create(file, content.getvalue(), replace=True)
    return file


def _of_call(call: Call) -> dict[str, Any]:
    numbers = np.hstack([np.zeros(0), *(each for each in call.arguments if each is not None)])
    return {"name": call.name, "refused": call.status != "ok", "arguments": numbers.tolist()}


def _of_step(manifest: Manifest, row: Row, plan: Plan | None) -> Iterator[Message]:
    """A name has its number beside it, since only numbers can be plotted."""
    states, inputs = manifest.robot.state_names, manifest.robot.input_names
    yield "state", _named(states, row.x)
    yield "input", _named(inputs, row.u)
    if (estimate := row.estimate) and (record := manifest.problem.estimator):
        found = {
            "status": estimate.status,
            "code": _ESTIMATE_CODES[estimate.status],
            "y": row.y.tolist(),
            "innovation": estimate.innovation.tolist(),
            "params": {name: value.ravel().tolist() for name, value in estimate.params.items()},
            "deviation": _named(record.coordinates, np.sqrt(estimate.covariance.diagonal())),
        }
        yield "estimate", found
    if plan:
        yield "reference", {"state": _named(states, row.x_ref), "input": _named(inputs, row.u_ref)}
        status, reason, _ = row.outcome
        solver = {"step": row.step, "status": status, "code": STATUSES.index(status)}
        solver |= {"reason": reason, "reason_code": REASONS.index(reason)} if reason else {}
        figures = "cost", "violation", "sqp_iterations", "qp_iterations", "restarted"
        yield "solver", solver | {name: getattr(plan, name) for name in figures}
        predicted = {"state": _named(states, plan.x.T), "input": _named(inputs, plan.u.T)}
        yield "plan", {"t": plan.t.tolist(), **predicted}


def _named(names: Sequence[str], values: Array) -> dict[str, Any]:
    return dict(zip(names, values.tolist(), strict=True))


def _schema(value: Any) -> dict[str, Any]:
    if isinstance(value, dict):
        return {"type": "object", "properties": {name: _schema(v) for name, v in value.items()}}
    if isinstance(value, list):
        return {"type": "array", "items": _schema(0.0)}
    return {"type": _TYPES[type(value)]}


def _finite(value: Any) -> Any:
    """JSON has no NaN and no infinity, so such a field is left out, and such an item is null."""
    if isinstance(value, dict):
        return {name: kept for name, v in value.items() if (kept := _finite(v)) is not None}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
