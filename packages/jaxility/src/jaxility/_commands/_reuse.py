"""An unchanged `build` writes the folder that it checked and signed before, and signs nothing."""

import base64
import contextlib
import dataclasses
import json
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxility import _base, manifest
from jaxility._base import ModelWarning, as_path
from jaxility._commands._arguments import Order
from jaxility._commands._inputs import digest_inputs, signer
from jaxility._commands._report import progress


@dataclass(frozen=True)
class Outcome:
    """A build's files and what was found out about it, wherever it is written."""

    path: Path
    files: dict[str, bytes]
    data: dict[str, Any]
    rows: list[tuple[str, str]]
    failure: str | None
    composed: bool
    """Then it may carry files that the order does not name."""


def build_or_reuse(order: Order, build: Callable[[Order], Outcome]) -> tuple[Outcome, bool]:
    """The outcome, and whether it is an earlier one."""
    inputs, key = digest_inputs(order), signer(order)
    if inputs and key and (stored := _base.recall(_base.digest(inputs, key))):
        return _restore(stored, order), True
    with _overhearing() as heard:
        outcome = build(order)
    # A file may have been saved meanwhile, and the personal key is made on first use.
    if inputs and not outcome.composed and inputs == digest_inputs(order):
        signed_by = signer(order)
        if signed_by and key in (None, signed_by):
            _base.remember(_base.digest(inputs, signed_by), _store(outcome, heard))
    return outcome, False


def _store(outcome: Outcome, heard: list[str]) -> bytes:
    files = {name: base64.b64encode(content).decode() for name, content in outcome.files.items()}
    return json.dumps([vars(outcome) | {"path": outcome.path.name, "files": files}, heard]).encode()


def _restore(stored: bytes, order: Order) -> Outcome:
    fields, heard = json.loads(stored)
    folder = Path("build", fields["path"]) if order.out is None else as_path("out", order.out)
    manifest.check_replaceable(folder)
    files = {name: base64.b64decode(text) for name, text in fields["files"].items()}
    log = [line for line in fields["data"]["log"] if not line.startswith("key ")]
    progress("reuse     nothing has changed; what follows is from the earlier build")
    for text in heard:
        _base.warn(text)
    for line in log:
        progress(line)
    manifest.publish(folder, files)
    data = fields["data"] | {"log": log}
    return dataclasses.replace(Outcome(**fields), path=folder.absolute(), files=files, data=data)


@contextlib.contextmanager
def _overhearing() -> Iterator[list[str]]:
    """The text of each `ModelWarning`, which is still shown as it comes."""
    heard, show = list[str](), warnings.showwarning

    def note(message: Warning | str, category: type[Warning], *rest: Any, **more: Any) -> None:
        heard.extend([str(message)] if issubclass(category, ModelWarning) else [])
        show(message, category, *rest, **more)

    with warnings.catch_warnings(action="always", category=ModelWarning):
        warnings.showwarning = note
        yield heard
