"""The calls that a step makes of the C interface: those that a `Controller` would, in its order."""

import math
from collections.abc import Iterator
from itertools import accumulate, product
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from jaxility._base import Array, checks
from jaxility.manifest import Manifest
from jaxility.runtime._library import ALL_STAGES, Instance
from jaxility.runtime._settings import Settings, narrow
from jaxility.runtime._tuning import Tuning
from jaxility.runtime.in_jax._estimate import EstimateLayout
from jaxility.runtime.in_jax._given import Given, Key
from jaxility.runtime.in_jax._held import parameter_offsets
from jaxility.runtime.in_jax._script import ALIGNMENT, Argument, At, Call, Role, copying, script

type Operands = dict[Key, tuple[At, int, int]]
"""Each setting's address, its rows, and the bytes in a row."""

COUNTS = STATUS, SQP, QP, PATH, REASON = range(5)


class Results:
    """Where each of a step's results lies among its reals. Only a derivative needs multipliers."""

    def __init__(self, N: int, nx: int, nu: int, nh: int) -> None:
        self._shapes = {"input": (nu,), "x": (N + 1, nx), "u": (N, nu)}
        self._shapes |= {"of_x": (N + 1, nx), "of_u": (N, nu), "of_rows": (N + 1, nh)}
        self._shapes |= {"of_dynamics": (N, nx)}
        *starts, self.size = accumulate(map(math.prod, self._shapes.values()), initial=0)
        self.starts = dict(zip(self._shapes, starts, strict=True))

    def read(self, reals: jax.Array, *names: str) -> list[jax.Array]:
        shapes = ((self.starts[name], self._shapes[name]) for name in names)
        return [reals[at : at + math.prod(shape)].reshape(shape) for at, shape in shapes]


class Calls:
    """C takes both sides of a limit at once, and the first ABI all parameters too. So a state's
    bytes are the workspace and then tables of those, from which a setter gets the rest."""

    def __init__(self, c: Instance, manifest: Manifest, settings: Settings, tuning: Tuning) -> None:
        self._c, self._problem = c, (problem := manifest.problem)
        self._real, self._offsets = np.dtype(problem.precision).itemsize, parameter_offsets(problem)
        nx, nu, N = problem.nx, problem.nu, problem.horizon
        lower, upper, *_ = tuning.present_limits()
        self.results = Results(N, nx, nu, lower.shape[1] - nx - nu)

        inputs = np.s_[:, nx : nx + nu]
        lower[inputs], upper[inputs] = checks.inward(
            lower[inputs], upper[inputs], problem.precision
        )
        tables: dict[str, Array] = {"lower": lower, "upper": upper}
        if c.version < 2 and problem.parameters:
            each = settings.parameters.values()
            tables["parameter"] = np.hstack([np.broadcast_to(v, (N + 1, v.shape[1])) for v in each])
        own = c.contents(problem.recorder.offset if problem.recorder else None)
        parts = [own, *(narrow(t, problem.precision).tobytes() for t in tables.values())]
        starts = [*accumulate(map(len, parts))]
        self._tables = {
            name: (At.workspace(start), len(table), int(table.shape[1]))
            for (name, table), start in zip(tables.items(), starts, strict=False)
        }
        keys = [(kind, 0) for kind in ("action", "applied", "x_ref", "u_ref")]
        keys += [("limits", n) for n in range(3)]
        keys += [("parameter", number) for number in range(len(problem.parameters))]
        keys += product(("weight", "terminal"), range(2 + len(problem.costs)))
        self._settings = {key: number for number, key in enumerate(keys)}
        padding = bytes(len(keys) + -(starts[-1] + len(keys)) % ALIGNMENT)  # the handler's flags
        self.workspace: NDArray[np.uint32] = np.frombuffer(b"".join([*parts, padding]), np.uint32)

    def operands(self, given: Given) -> list[jax.Array]:
        return [self._for_c(key, jax.lax.stop_gradient(value)) for key, value in given.items()]

    def to_set(self, given: Given) -> Any:
        """The script that takes the workspace and the operands, and returns the workspace."""
        return self._script([*self._setters(given, 1)], [], threaded=True)

    def to_observe(self, given: Given, layout: EstimateLayout, *, threaded: bool) -> Any:
        """The one that takes `y` after the workspace, and returns its reals and counts too."""
        reals, counts = layout.addresses(len(given) + 3, self._real)
        calls = [
            *self._setters(given, 2),
            self._call("observe", At.buffer(1), role=Role.STEP),
            self._call("get_estimate", *reals[:3], role=Role.GETTER),
            self._call("get_innovation", reals[3], counts[2], counts[1], role=Role.GETTER),
        ]
        return self._script(calls, layout.results, threaded)

    def to_step(
        self, given: Given, age: int, *, multipliers: bool, threaded: bool, measured: bool = True
    ) -> Any:
        """The one that takes `x` after the workspace, and returns the reals and the counts too."""
        problem, starts = self._problem, self.results.starts
        reals, counts = At.buffer(len(given) + 3), At.buffer(len(given) + 4)
        u, X, U, *y = (reals.after(start * self._real) for start in starts.values())
        count = [counts.after(4 * index) for index in COUNTS]
        x = At.buffer(1) if measured else None
        calls = [*self._setters(given, 2, age), self._call("step", x, u, role=Role.STEP)]
        getters: list[tuple[Any, ...]] = [("get_iterations", count[SQP], count[QP])]
        if self._c.version >= 2:
            getters += [("get_plan", X, U, None), *[("get_plan_multipliers", *y)] * multipliers]
        else:
            for name, rows, size in (("state", X, problem.nx), ("input", U, problem.nu)):
                stages = range(problem.horizon + (name == "state"))
                row = size * self._real
                getters += [(f"get_predicted_{name}", k, rows.after(k * row)) for k in stages]
        if problem.composition:
            getters.append(("get_path", count[PATH], count[REASON]))
        calls += [self._call(*getter, role=Role.GETTER) for getter in getters]
        size = self.results.size if multipliers else starts["of_x"]
        return self._script(calls, [(size, None), (len(COUNTS), "int32")], threaded)

    def _script(self, calls: list[Call], results: list[Any], threaded: bool) -> Any:
        return script(
            self._c.digest,
            calls,
            [(self.workspace.size, "uint32"), *results],
            precision=self._problem.precision,
            workspace_size=self.workspace.nbytes,
            settings=len(self._settings),
            threaded=threaded,
        )

    def _call(self, name: str, *arguments: Argument, role: Role = Role.SETTER) -> Call:
        return Call(role, name, self._c.address(name), arguments)

    def _for_c(self, key: Key, value: jax.Array) -> jax.Array:
        (kind, number), problem = key, self._problem
        if kind in ("lower", "upper") and number == problem.nx and self._real < value.itemsize:
            inward, narrowed = 1 if kind == "lower" else -1, value.astype("float32")
            outside = inward * (narrowed - value) < 0
            return jnp.where(outside, jnp.nextafter(narrowed, inward * jnp.inf), narrowed)
        if kind == "parameter" and problem.parameters[number].name in problem.following_targets:
            # C takes a target's built value to mean "not given", until it has seen another.
            value = value.astype(f"float{8 * min(self._real, value.itemsize)}")
            built = (value[0] == np.array(problem.parameters[number].value, value.dtype)).all()
            return value.at[0].set(jnp.where(built, jnp.nextafter(value[0], jnp.inf), value[0]))
        return value

    def _setters(self, given: Given, first: int, age: int = 0) -> Iterator[Call]:
        operands: Operands = {
            key: (At.buffer(index), len(value), value.size // len(value) * self._real)
            for index, (key, value) in enumerate(given.items(), first)
        }
        yield from self._limits(operands)
        for key in sorted(operands, key=lambda key: key[0] not in ("weight", "terminal")):
            if key[0] not in ("lower", "upper"):
                for call in self._setter(key, *operands[key], age):
                    yield call._replace(setting=self._settings[key])

    def _setter(self, key: Key, at: At, rows: int, size: int, age: int) -> Iterator[Call]:
        kind, number = key
        if kind in ("weight", "terminal"):
            yield from self._weight(key, at, rows, size)
        elif kind in ("x_ref", "u_ref"):
            name = "set_state" if kind == "x_ref" else "set_input"
            if rows > 1 and self._c.version >= 2:
                yield self._call(f"{name}_preview", at)
                return
            for k in range(rows):
                stage = k if rows > 1 else ALL_STAGES
                yield self._call(f"{name}_reference", stage, at.after(k * size))
        elif kind == "parameter" and self._c.version >= 2:
            setter = ("set_parameter_preview",) if rows > 1 else ("set_parameter", ALL_STAGES)
            yield self._call(*setter, self._offsets[number], at)
        elif kind == "parameter":
            yield from self._keep(kind, self._offsets[number], at, rows, size)
            for k in range(self._problem.horizon + 1):
                yield self._call("set_parameters", k, self._kept(kind, k, 0))
        elif kind == "applied":
            yield self._call("set_applied_input", at)
        else:
            yield self._call("set_action", at, age)

    def _weight(self, key: Key, at: At, rows: int, size: int) -> Iterator[Call]:
        kind, block = key

        def arguments(W: At | None) -> tuple[Argument, ...]:
            return (block - 2, W) if block > 1 else (None, W) if block else (W, None)

        name = "set_cost_weights" if block > 1 else "set_weights"
        if kind == "terminal" and not (block > 1 and self._problem.costs[block - 2].objective):
            yield self._call(name, *arguments(None), at)
            return
        yield self._call(name, *arguments(at.after((rows - 1) * size)), None)
        for k in range(rows - 1):
            yield self._call(f"{name}_at", k, *arguments(at.after(k * size)))

    def _limits(self, operands: Operands) -> Iterator[Call]:
        nx, nu, changed = self._problem.nx, self._problem.nu, set()
        for (kind, start), operand in operands.items():
            if kind in ("lower", "upper"):
                yield from self._keep(kind, start, *operand)
                changed.add(min(start, nx + nu))
        for n, (name, start) in enumerate((("state", 0), ("input", nx), ("constraint", nx + nu))):
            by_stage = self._problem.by_stage
            stages = self._problem.horizon + (name != "input") if by_stage else 1
            for k in range(stages if start in changed else 0):
                setter = (f"set_{name}_bounds_at", k) if by_stage else (f"set_{name}_bounds",)
                sides = self._kept("lower", k, start), self._kept("upper", k, start)
                yield self._call(*setter, *sides)._replace(setting=self._settings["limits", n])

    def _kept(self, table: str, stage: int, column: int) -> At:
        start, _, width = self._tables[table]
        return start.after((stage * width + column) * self._real)

    def _keep(self, table: str, column: int, at: At, rows: int, size: int) -> Iterator[Call]:
        for k in range(rows if rows > 1 else self._tables[table][1]):
            yield copying(self._kept(table, k, column), at.after(k % rows * size), size)
