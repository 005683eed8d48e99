from argparse import ArgumentParser
from importlib.metadata import version

_ROBOT = "cartpole, quadrotor, crazyflie, arm6 or quadruped; file.py:name; or a URDF or MJCF file"
_POLICY = "file.py:name of a JAX function, or an exported file"


def parser() -> ArgumentParser:
    root = ArgumentParser(
        prog="jaxility",
        description="Compile JAX dynamics into a fast, signed C controller.",
        allow_abbrev=False,
    )
    root.add_argument("--version", action="version", version=f"jaxility {version('jaxility')}")
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, module: str, summary: str) -> ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        sub.set_defaults(module=module)
        sub.add_argument("--json", action="store_true", help="print the result as JSON")
        return sub

    build = command("build", "_building", "compile and sign a controller")
    _build_arguments(build, "build/NAME, or build/NAME-TARGET")

    simulate = command("simulate", "_building", "build, and close the loop against the JAX plant")
    _build_arguments(simulate)
    simulate.add_argument("--plot", metavar="FILE.png", help="draw states, inputs and bounds")

    hil = command("hil", "_building", "build, and compare the target's binary with the host's")
    _build_arguments(hil)
    _board_arguments(hil)
    hil.add_argument(
        "--tolerance", type=float, help="default: 1e-6; 1e-4 with a C policy; 1e-3 in float32"
    )

    bench = command("bench", "_building", "build, and time each step or count its instructions")
    _build_arguments(bench)
    _board_arguments(bench)
    bench.add_argument("--vs", metavar="acados", help="race it, at its fastest correct settings")
    bench.add_argument("--repeats", type=int, metavar="N", help="default: 21, or 1 for firmware")

    verify = command("verify", "_signing", "check a build's signature, chain and files")
    verify.add_argument("path", metavar="DIR|manifest.json")
    verify.add_argument(
        "--key",
        action="append",
        metavar="PUBLIC.pem",
        help="trust this key in place of your own; may be repeated",
    )
    verify.add_argument("--robot", help=f"trace this robot and compare it: {_ROBOT}")
    verify.add_argument(
        "--options", metavar="FILE.toml", help="its [robot] and [composition] are read"
    )
    verify.add_argument("--policy", help=f"compare this with the build's: {_POLICY}")
    verify.add_argument("--rebuild", action="store_true", help="compile again and compare bytes")

    keygen = command("keygen", "_signing", "make a signing key, or show your personal one")
    keygen.add_argument("path", nargs="?", metavar="KEY.pem", help="also writes KEY.pub.pem")

    command("targets", "_listing", "list the targets, and what this machine can do with each")
    command("coverage", "_listing", "list what becomes of each JAX primitive")

    summary = "offer these commands to an MCP client, over stdio"
    mcp = commands.add_parser("mcp", help=summary, description=summary, allow_abbrev=False)
    mcp.set_defaults(module="_serving", json=False)
    mcp.add_argument("folder", nargs="?", default=".", metavar="DIR", help="default: this one")
    mcp.add_argument(
        "--allow-python", action="store_true", help="run the Python files that a client names"
    )
    return root


def _build_arguments(sub: ArgumentParser, default_folder: str = "a temporary one") -> None:
    add = sub.add_argument
    add("robot", metavar="ROBOT", help=_ROBOT)
    add("--target", default="host", help="default: host; see `jaxility targets`")
    add("--template", metavar="NAME", help="TrackingMPC (default), LQR, WBC or CentroidalMPC")
    add(
        "--options",
        metavar="FILE.toml",
        help="template options, and perhaps [robot], [composition] and [scenario]",
    )
    add("--policy", help=f"run this as the options' [composition] declares: {_POLICY}")
    add("--actions", metavar="FILE.py:NAME", help="in the closed loop, a policy that runs outside")
    add("--backend", default="native", help="native (default) or acados")
    add("--precision", help="float64 or float32; default: the target's")
    add("--toolchain", metavar="NAME[==VERSION]", help="zig or gcc; default: the target's")
    add("--flash", metavar="SIZE", help="your part's flash, such as 512K")
    add("--ram", metavar="SIZE", help="your part's RAM, such as 64K")
    add("--key", metavar="PRIVATE.pem", help="sign with this; default: your personal key")
    add("--out", metavar="DIR", help=f"the build's folder; default: {default_folder}")


def _board_arguments(sub: ArgumentParser) -> None:
    board = sub.add_mutually_exclusive_group()
    board.add_argument("--ssh", metavar="HOST", help="run on a board; may hold ssh's own options")
    board.add_argument("--serial", metavar="DEVICE", help="talk to a board that runs this build")
    sub.add_argument("--baud", type=int, default=115200, help="default: 115200")
    sub.add_argument(
        "--timeout", type=float, default=20, metavar="SECONDS", help="for each answer; default: 20"
    )
