"""Put a build in its folder in one step, and only in place of an untouched earlier build."""

import contextlib
import ctypes
import fcntl
import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from jaxility._errors import JaxilityError, VerificationError
from jaxility._files import reporting
from jaxility.manifest._folder import entries, read_envelope, read_regular
from jaxility.manifest._records import SCRATCH_FOLDER, File
from jaxility.manifest._statement import read_statement


def check_replaceable(out: Path) -> None:
    """Refuse early what `publish` would refuse."""
    if os.path.lexists(out):
        with reporting(f"write to {out}"), _locked(out.resolve().parent):
            _check(out)


def publish(out: Path, files: Mapping[str, bytes]) -> None:
    with reporting(f"write the build to {out}"):
        real = out.resolve()
        draft, aside = (real.with_name(f".{real.name}.jaxility-{role}") for role in ("new", "old"))
        real.parent.mkdir(parents=True, exist_ok=True)
        with _locked(real.parent):
            if aside.exists() and not real.exists():  # a build was killed between two renames
                aside.rename(real)
            _check(out)
            try:
                _discard(draft, real)
                _discard(aside, real)
                _write(draft, files)
                if not real.exists():
                    draft.rename(real)
                elif not _exchange(draft, real):
                    real.rename(aside)
                    draft.rename(real)
            finally:
                _discard(draft, real)
            _discard(aside, real)


def _check(out: Path) -> None:
    if not os.path.lexists(out):
        return
    if not out.is_dir():
        raise JaxilityError(f"{out} is a file; the build needs a folder of its own")
    if Path.cwd().is_relative_to(out.resolve()):
        raise JaxilityError(
            f"{out} holds the working directory, and a build replaces its folder whole. "
            "Name a subfolder, or build from outside it."
        )
    if not any(out.iterdir()):
        return
    try:
        # Whoever signed it: the question is only whether jaxility wrote these files.
        written = set(read_statement(read_envelope(out).payload).files)
    except VerificationError:
        raise JaxilityError(
            f"{out} holds files and is not a jaxility build. Choose a new or empty folder."
        ) from None
    names = {file.name for file in written}
    for name in sorted(entries(out)):
        content = read_regular(out / name) if name in names else None
        if content is None or File.of(name, content) not in written:
            raise JaxilityError(
                f"{out / name} was {'changed' if name in names else 'added'} after the last "
                "build, and building here would lose it. Move it away, or choose another folder."
            )


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The lock is on the folder itself, so it leaves no file and ends with its process."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _write(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o777 if name.startswith("bin/") else 0o666)
        path.write_bytes(content)


def _discard(leftover: Path, out: Path) -> None:
    """Remove a draft or a replaced build, but pass on what the user's `make` left in it."""
    if leftover.exists():
        if os.path.lexists(leftover / SCRATCH_FOLDER) and not (out / SCRATCH_FOLDER).exists():
            (leftover / SCRATCH_FOLDER).rename(out / SCRATCH_FOLDER)
        shutil.rmtree(leftover)


def _exchange(first: Path, second: Path) -> bool:
    """Swap two folders atomically, where the system and the file system can."""
    libc, paths = ctypes.CDLL(None), (os.fsencode(first), os.fsencode(second))
    swap, working_directory = 2, -100
    if sys.platform == "darwin":
        return bool(libc.renamex_np(*paths, swap) == 0)
    rename = getattr(libc, "renameat2", None)
    arguments = working_directory, paths[0], working_directory, paths[1], swap
    return rename is not None and rename(*arguments) == 0
