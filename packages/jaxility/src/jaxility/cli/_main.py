"""Parse a command line by the commands' own signatures, run one, and print its report."""

import atexit
import contextlib
import ctypes
import gc
import inspect
import json
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any, get_args

from cyclopts import App, Parameter

import jaxility
from jaxility import _base, mcp
from jaxility._base import JaxilityError, ModelWarning
from jaxility._commands import COMMANDS, Options, Report, as_data, progress, with_signature

_JSON = inspect.Parameter(
    "json",
    inspect.Parameter.KEYWORD_ONLY,
    default=False,
    annotation=Annotated[bool, "print the result as JSON"],
)


def main(arguments: Sequence[str] | None = None) -> int:
    if arguments is None:  # the process is ours, and nearly all that JAX allocates lives to its end
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
    app = App(
        name="jaxility",
        help=jaxility.__doc__,
        help_format="plaintext",
        version=_version,
        default_parameter=Parameter(negative=(), allow_repeating=True),
    )
    commands: dict[str, Callable[..., Any]] = {**COMMANDS, "mcp": mcp.serve}
    for order, (name, command) in enumerate(commands.items()):
        app.command(
            _for_the_shell(command, reports=name in COMMANDS),
            name=name,
            sort_key=order,
            version_flags=(),
        )
    words = list(sys.argv[1:] if arguments is None else arguments)
    if not words:
        app.help_print([], console=app.error_console)
        return 2
    run, given, _ = app.parse_args(words)
    if "ssh" in given.arguments and "serial" in given.arguments:
        app.error_console.print("Give --ssh or --serial, not both.")
        return 2
    return run(*given.args, **given.kwargs) or 0


def _version() -> str:
    from importlib.metadata import version  # slow to import

    return f"jaxility {version('jaxility')}"


def _for_the_shell(command: Callable[..., Any], *, reports: bool) -> Callable[..., int]:
    parameters = [*inspect.signature(command).parameters.values(), *[_JSON] * reports]

    def run(*args: Any, json: bool = False, **kwargs: Any) -> int:
        given = dict(zip((p.name for p in parameters), args, strict=False)) | kwargs
        try:
            _base.refuse_windows()
            # The server's result is its protocol, which it guards itself.
            with _printing_to_stderr() if reports else contextlib.nullcontext():
                report = command(**given) or Report({}, [])
        except JaxilityError as error:
            report = Report({}, [], failure=str(error))
        except KeyboardInterrupt:
            return 130
        _print(report, as_json=json)
        return 1 if report.failure else 0

    run.__doc__ = command.__doc__
    return with_signature(run, [_as_flag(parameter) for parameter in parameters])


def _ssh(words: str) -> str:
    """They may start with ssh's own options, but one flag alone means that the host is missing."""
    if words.startswith("-") and " " not in words:
        raise ValueError(f"expected a host; got {words}")
    return words


# Left to itself, cyclopts rounds 2.7 to a whole number.
_EXACT: dict[object, Callable[[str], Any]] = {int: int, int | None: int, "ssh": _ssh}


def _as_flag(parameter: inspect.Parameter) -> inspect.Parameter:
    kind, text = get_args(parameter.annotation)
    kind = str | None if kind == Options | None else kind  # a shell gives only a file's name
    flag = Parameter(help=text, allow_leading_hyphen=parameter.name == "ssh")
    if exact := _EXACT.get(parameter.name if parameter.name == "ssh" else kind):
        flag = Parameter.combine(flag, Parameter(converter=lambda _, words: exact(words[-1].value)))
    positional = parameter.kind is not parameter.KEYWORD_ONLY
    return parameter.replace(
        annotation=Annotated[kind, flag],
        kind=parameter.POSITIONAL_ONLY if positional else parameter.kind,
    )


@contextlib.contextmanager
def _printing_to_stderr() -> Iterator[None]:
    """Warnings, and what the user's Python or a library's C prints, stay out of the result."""
    result = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr), warnings.catch_warnings():
            warnings.simplefilter("always", ModelWarning)
            warnings.showwarning = lambda message, *_, **__: progress(f"warning   {message}")
            yield
    finally:
        ctypes.CDLL(None).fflush(None)
        os.dup2(result, 1)
        os.close(result)


def _print(report: Report, *, as_json: bool) -> None:
    try:
        if as_json:
            print(json.dumps(as_data(report), indent=2), flush=True)
        elif report.lines:
            print("\n".join(report.lines), flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    if report.failure:
        print(f"jaxility: error: {report.failure}", file=sys.stderr)
