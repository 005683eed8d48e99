"""Where a build's binary runs: here, under QEMU, over ssh, or behind a serial port."""

import contextlib
import os
import shlex
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from jaxility._base import JaxilityError, PathLike, cache_folder, checks, reporting, write_files
from jaxility._loops._protocol import Remote
from jaxility._loops._subject import Subject, subject_of
from jaxility._loops._transport import Line, process_line, serial_line
from jaxility._pipeline import Artifact
from jaxility.backends import find_backend
from jaxility.targets import Target, describe_emulator, emulator, why_not_here

# The host sends nothing after a file until it is asked, so `head` cannot read too far.
_START = 'd=$(mktemp -d) && trap \'rm -rf "$d"\' EXIT HUP PIPE && cd "$d" && mkdir bin lib'
_RECEIVE = "echo jaxility-send && head -c {size} >{name}"
_RUN = "chmod 700 {name} && echo jaxility-ready && {name}"


@dataclass(frozen=True)
class Station:
    description: str
    timeout: float
    emulator: Sequence[str] = ()
    ssh: Sequence[str] = ()
    serial: tuple[str, int] | None = None


def find_station(
    target: Target, ssh: str | None, serial: PathLike | None, baud: int, timeout: float
) -> Station:
    timeout = checks.positive("timeout", timeout)
    if ssh is not None and serial is not None:
        raise JaxilityError("give ssh or serial, not both")
    if serial is not None:
        port = os.fspath(serial), checks.integer("baud", baud, 1, 10**8)
        return Station(f"the board on {port[0]}", timeout, serial=port)
    if ssh is not None:
        if target.board:
            raise JaxilityError(f"{target.name} has no operating system for ssh; use a serial port")
        try:
            words = shlex.split(ssh)
        except (ValueError, AttributeError):
            words = []
        if not words:
            raise JaxilityError(f"ssh must be like 'pi@robot' or '-p 2222 pi@robot'; got {ssh!r}")
        return Station(f"{words[-1]}, over ssh", timeout, ssh=words)
    if why_not_here(target) is None:
        return Station("this machine", timeout)
    return Station(describe_emulator(target), timeout, emulator=emulator(target))


@contextlib.contextmanager
def connect(build: Artifact | Subject, station: Station) -> Iterator[Remote]:
    subject = subject_of(build)
    if station.serial:
        opening = serial_line(*station.serial)
    else:
        opening = (_over_ssh if station.ssh else _on_this_machine)(subject, station)
    with opening as line:
        yield Remote(line, subject.manifest, station.timeout)


def _files(subject: Subject) -> dict[str, bytes]:
    """The server, after any libraries that it needs."""
    manifest = subject.manifest
    if (server := manifest.binaries.hil) is None:
        raise JaxilityError(
            "this build is not linked, so it cannot run. For a Linux target, set "
            f"{find_backend(manifest.problem.backend).located_by} to a build of "
            f"{manifest.problem.backend} for it."
        )
    return {name: subject.binaries[name] for name in (*manifest.libraries[:-1], server)}


@contextlib.contextmanager
def _on_this_machine(subject: Subject, station: Station) -> Iterator[Line]:
    with reporting(f"write to {cache_folder()}"):
        cache_folder().mkdir(parents=True, exist_ok=True)
        folder = tempfile.TemporaryDirectory(dir=cache_folder())
    with folder:
        write_files(Path(folder.name), files := _files(subject))
        program = Path(folder.name, list(files)[-1])
        firmware = subject.manifest.target.profile.board is not None
        with process_line([*station.emulator, str(program)], paced=firmware) as line:
            yield line


@contextlib.contextmanager
def _over_ssh(subject: Subject, station: Station) -> Iterator[Line]:
    files = _files(subject)
    steps = [
        _RECEIVE.format(size=len(content), name=shlex.quote(name))
        for name, content in files.items()
    ]
    run = _RUN.format(name=shlex.quote(list(files)[-1]))
    script = shlex.join(["sh", "-c", " && ".join([_START, *steps, run])])
    with process_line(["ssh", "-T", "-o", "BatchMode=yes", *station.ssh, script]) as line:
        deadline = time.monotonic() + station.timeout
        try:
            for content in files.values():
                line.skip_past(b"jaxility-send\n", deadline)
                line.write(content)
            line.skip_past(b"jaxility-ready\n", deadline)
        except TimeoutError:
            raise JaxilityError(
                f"no answer from {station.description}, in {station.timeout:g} s"
            ) from None
        yield line
