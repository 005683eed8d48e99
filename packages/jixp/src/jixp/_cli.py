"""The `jixp` command."""

import argparse
import dataclasses
import json
import keyword
import os
import sys
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

from jixp._analysis import analyse
from jixp._emit import DIALECTS
from jixp._errors import JixpError, printable
from jixp._evaluator import results
from jixp._files import read_source, write_all
from jixp._names import python_name
from jixp._program import compile_file
from jixp._syntax import MAX_DIM
from jixp._values import show

# A script's folder comes first on Python's path, so a module there hides these from JAX as well.
_IMPORTED = sys.stdlib_module_names | {"jaxlib", "ml_dtypes", "numpy", "opt_einsum", "scipy"}


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    try:
        args.command(args)
    except JixpError as error:
        print(error if error.line else f"jixp: error: {printable(str(error))}", file=sys.stderr)
        return 1
    except BrokenPipeError:  # As in `jixp run FILE | head`; Python would fail again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    return 0


def _version() -> str:
    try:
        return metadata.version("jixp")
    except metadata.PackageNotFoundError:
        return "(not installed)"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="jixp", description="A small Lisp that compiles neural networks to JAX and MLX."
    )
    parser.add_argument("--version", action="version", version=f"jixp {_version()}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    compiler, runner, checker = (
        commands.add_parser(name, help=text, description=text)
        for name, text in (
            ("compile", "write a model as a Python module"),
            ("run", "evaluate a Lisp program and print its values"),
            ("check", "trace the JAX module; confirm shapes and counts, report FLOPs and memory"),
        )
    )
    for subparser, command in ((compiler, _compile), (runner, _run), (checker, _check)):
        subparser.add_argument("file", type=Path, metavar="FILE", help="a .jixp file")
        subparser.set_defaults(command=command)

    add = compiler.add_argument
    add("-o", "--out", metavar="OUT", help="a .py file or a folder (default: beside FILE)")
    add("--target", choices=DIALECTS, default="jax", help="the framework (default: jax)")
    add("--viz", action="store_true", help="also write the explorer, NAME.html")
    add("--json", action="store_true", help="also write the summary, NAME.model.json")

    add = checker.add_argument
    add("--batch", type=_size, default=1, metavar="N", help="batch size (default: 1)")
    add("--seq", type=_size, metavar="N", help="sequence length (default: max-seq, or 128)")
    add("--image", type=_size, metavar="N", help="height and width of an image (default: 224)")
    add("--json", action="store_true", help="print JSON")
    return parser


def _size(text: str) -> int:
    if not (text.isdecimal() and len(text) < 12 and 0 < int(text) <= MAX_DIM):
        raise argparse.ArgumentTypeError(f"expected an integer from 1 to {MAX_DIM}, got {text!r}")
    return int(text)


def _say(line: str) -> None:
    """Print what the terminal can show of `line`."""
    encoding = sys.stdout.encoding or "utf-8"
    print(line.encode(encoding, "backslashreplace").decode(encoding), flush=True)


def _module_name(file: Path) -> str:
    """The name of the module when the user gives none."""
    name = python_name(file.stem)
    twins = sorted(
        other.name
        for other in file.parent.glob("*.jixp")
        if other.stem != file.stem and python_name(other.stem) == name
    )
    if twins:
        fault = f"would be written for both {file.name} and {twins[0]}"
    elif name in _IMPORTED:
        fault = f"would hide {name}"
    elif not name.isidentifier() or keyword.iskeyword(name):
        fault = "could not be imported"
    else:
        return f"{name}.py"
    raise JixpError(f"a module called {name}.py {fault}; name it with -o")


def _module_path(file: Path, out: str | None) -> Path:
    if out is None:
        path = file.with_name(_module_name(file))
    elif out.endswith(("/", os.sep)) or Path(out).is_dir():
        path = Path(out, _module_name(file))
    elif (path := Path(out)).suffix != ".py":
        raise JixpError(f"-o takes a name that ends in .py, or a folder that ends in /; got {out}")
    if path.stem in DIALECTS:
        raise JixpError(f"a module called {path.name} would hide {path.stem}; name it with -o")
    return path


def _compile(args: argparse.Namespace) -> None:
    program = compile_file(args.file)
    module = _module_path(args.file, args.out)
    outputs = {module: program.python(args.target)}
    if args.json:
        outputs[module.with_suffix(".model.json")] = json.dumps(program.summary(), indent=2) + "\n"
    if args.viz:
        outputs[module.with_suffix(".html")] = program.explorer()
    write_all(outputs)
    for path in outputs:
        _say(f"wrote {printable(str(path))}")


def _run(args: argparse.Namespace) -> None:
    for value in results(read_source(args.file), str(args.file)):
        _say(show(value))


def _check(args: argparse.Namespace) -> None:
    model = analyse(read_source(args.file), str(args.file))
    try:
        from jixp._check import check
    except ModuleNotFoundError as error:
        raise JixpError(
            f"check needs {error.name}, which is not installed; in a checkout of Jaxworks, run: "
            'pip install ./packages/jaxpr-core "./packages/jixp[check]"'
        ) from None
    measurements = check(model, args.batch, args.seq, args.image)
    if args.json:
        _say(json.dumps({"models": list(map(dataclasses.asdict, measurements))}, indent=2))
        return
    for each in measurements:
        _say(f"{each.name}: {each.input} -> {each.output}")
        _say(f"  parameters  {each.params:,}")
        _say(f"  memory      {_scaled(each.param_bytes, 'B')} of parameters in float32")
        _say(f"  forward     {_scaled(each.flops, 'FLOP')} in matrix products")
    _say("ok: traced shapes and counts equal the compiler's")


def _scaled(amount: int, unit: str) -> str:
    amount = round(amount, 4 - len(str(amount)))  # Rounding may reach the next unit.
    power = min((len(str(amount)) - 1) // 3, 6)
    return f"{amount / 1000**power:.4g} {' kMGTPE'[power].strip()}{unit}"
