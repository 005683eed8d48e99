"""The arguments that commands share. An annotation's text is its help, in every front."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any

from jaxility._commands._report import Report

ROBOT = "cartpole, quadrotor, crazyflie, arm6 or quadruped; file.py:name; or a URDF or MJCF file"
POLICY = "file.py:name of a JAX function, or an exported file"
Model = Annotated[str | None, "for a stored build: its robot, for MuJoCo or an animation"]
Record = Annotated[str | None, "a new file for the flight recorder's recording"]
Options = str | dict[str, Any]
"""A TOML file, or what one would hold."""


@dataclass(frozen=True)
class Order:
    """What to build."""

    robot: Annotated[str, ROBOT]
    _: KW_ONLY
    target: Annotated[str, "host, or a name that `targets` lists"] = "host"
    template: Annotated[
        str | None,
        "TrackingMPC (default), LQR, WBC, HierarchicalWBC, CentroidalMPC or WholeBodyMPC",
    ] = None
    options: Annotated[
        Options | None,
        "a TOML file of template options (Q, R, horizon, ...), and perhaps the tables robot "
        "(dt, locked, ...), scenario (x0, steps, ...), estimator (measure, noise, ...) and "
        "composition (max_deviation, ...)",
    ] = None
    estimator: Annotated[str | None, "file.py:name of an Estimator, in place of that table"] = None
    policy: Annotated[str | None, f"run this as the composition declares: {POLICY}"] = None
    actions: Annotated[str | None, "file.py:name of a policy that runs outside the C"] = None
    recorder: Annotated[int | None, "keep so many steps in a flight recorder"] = None
    backend: Annotated[str, "native or acados"] = "native"
    precision: Annotated[str | None, "float64 or float32; default: the target's"] = None
    toolchain: Annotated[str | None, "zig or gcc, perhaps as gcc==12.2; default: the target's"] = (
        None
    )
    flash: Annotated[str | None, "your part's flash, such as 512K"] = None
    ram: Annotated[str | None, "your part's RAM, such as 64K"] = None
    key: Annotated[
        str | None,
        "the private key to sign with, or a public one for a stored build; default: your own",
    ] = None
    out: Annotated[str | None, "the build's folder; without it only `build` keeps one"] = None


@dataclass(frozen=True, kw_only=True)
class Board:
    """Where to run it, if not on this machine or under QEMU."""

    ssh: Annotated[str | None, "run on this host; may hold ssh's own options"] = None
    serial: Annotated[str | None, "talk to a board on this device, which runs the build"] = None
    baud: Annotated[int, "the serial line's speed"] = 115200
    timeout: Annotated[float, "seconds to wait for each answer"] = 20


@dataclass(frozen=True, kw_only=True)
class Cluster:
    """The processes that share a campaign, each started with the same command."""

    coordinator: Annotated[str | None, "host:port of process 0, to share the runs"] = None
    processes: Annotated[int | None, "how many share them; default: as Slurm or MPI says"] = None
    process: Annotated[int | None, "which of them this is, from 0"] = None


def flattened(command: Callable[..., Report]) -> Callable[..., Report]:
    """The command, with the fields of each dataclass that it takes as arguments of its own."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: p.annotation for name, p in own.items() if dataclasses.is_dataclass(p.annotation)
    }
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @functools.wraps(command)
    def flat(**given: Any) -> Report:
        for name, group in groups.items():
            given[name] = group(**{key: given.pop(key) for key in fields[name] if key in given})
        return command(**given)

    parameters = [p for name in own for p in fields.get(name, {name: own[name]}).values()]
    return with_signature(flat, parameters)


def with_signature[F](function: F, parameters: list[inspect.Parameter]) -> F:
    """As both `inspect` and `typing` see it."""
    vars(function).pop("__wrapped__", None)
    vars(function)["__signature__"] = inspect.Signature(parameters)
    function.__annotations__ = {p.name: p.annotation for p in parameters}
    return function
