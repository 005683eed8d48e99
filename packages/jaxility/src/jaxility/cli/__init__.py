"""The `jaxility` command."""

import contextlib
import importlib
import os
import sys
import warnings
from collections.abc import Sequence

from jaxility._errors import JaxilityError, ModelWarning
from jaxility.cli._parser import parser
from jaxility.cli._report import Report, emit, progress

__all__ = ["main"]


def main(arguments: Sequence[str] | None = None) -> int:
    options = parser().parse_args(arguments)
    try:
        # Each command imports only what it needs: most of the time goes to importing JAX.
        module = importlib.import_module(f"{__name__}.{options.module}")
        # Whatever the user's own code prints must not mix with the result.
        with contextlib.redirect_stdout(sys.stderr), warnings.catch_warnings():
            warnings.simplefilter("always", ModelWarning)
            warnings.showwarning = lambda message, *_, **__: progress(f"warning   {message}")
            report: Report = getattr(module, options.command)(options)
    except JaxilityError as error:
        report = Report({}, [], failure=str(error))
    except KeyboardInterrupt:
        return 130
    try:
        emit(report, as_json=options.json)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 1 if report.failure else 0
