"""From a gait and a commanded velocity to references, contacts, footholds and swing paths.

A frame on the ground moves as commanded, on a leash from the robot, and carries the posture. Each
foot lands under its place in that frame at the middle of its stance, and further the way that the
robot is drifting, as in Raibert's *Legged Robots That Balance* (1986). Times are whole samples.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from pydantic import PlainValidator

from jaxility._base import Array, JaxilityError, checks
from jaxility._problem import Problem, Walk
from jaxility.lowering import lower
from jaxility.robot import quaternions
from jaxility.templates._gait import read_gaits
from jaxility.templates._options import Options

COMMANDS = "velocity", "gait"
_ACCELERATION = 0.2
"""The most by which the commanded speed changes, as a share of gravity."""
_LEASH, _REACH, _LIFT = 0.2, 0.5, 0.2
"""As shares of the height: how far the frame leads, a foothold is corrected, and a foot rises."""
_TURN_LEASH = 0.3


class WalkOptions(Options, frozen=True):
    gait: Any = None
    swing_height: Annotated[
        float | None, PlainValidator(lambda given: checks.positive("swing_height", given))
    ] = None

    def commands(self) -> dict[str, Any]:
        """The parameters that a gait adds."""
        if self.gait is None and self.swing_height is not None:
            raise JaxilityError("swing_height needs a gait; without one, `feet` gives the paths")
        return {} if self.gait is None else {"velocity": np.zeros(3), "gait": 0.0}


def usable_friction(params: Mapping[str, Any]) -> Any:
    """Without a gait it is set unchecked, so the step itself must fail on an impossible one."""
    return jnp.where(params["friction"] >= 0, params["friction"], jnp.nan)


class Memory(NamedTuple):
    started: Any
    gait: Any
    clock: Any
    """Since the gait's first cycle began, less whole cycles. It waits below zero."""
    origin: Any
    heading: Any
    velocity: Any
    """The command, as far as it has been taken up."""
    ground: Any
    """How far it is above that of the stance."""
    drift: Any
    """Where the robot would come to rest, from where the frame would."""
    places: Any
    """Where each foot last stood."""
    lift: Any
    land: Any
    """When each foot's last swing began and ends."""


@dataclass(frozen=True, eq=False)
class Walker:
    """For a state that starts with a pose, and has the base's velocity and spin from `nq` on."""

    gaits: Mapping[str, Array]
    stance: Array
    """The base's height, at the origin and facing along x."""
    places: Array
    """The feet's, in that stance."""
    nq: int
    dt: float
    height: float
    gravity: float
    swing_height: float
    feet_at: Callable[[Any], Any] | None
    """Where a state has them. With none, they are where they were sent."""

    def blank(self) -> Memory:
        count, zeros = len(self.places), np.zeros
        frame = zeros(2), 0.0, zeros(3), 0.0, zeros(2)
        return Memory(0.0, 0.0, 0.0, *frame, zeros((count, 3)), zeros(count), zeros(count))

    def settle(self, m: Memory, x: Any) -> Memory:
        heading = 2 * jnp.arctan2(x[6], x[3])
        away = jnp.append(x[:2] - m.origin, x[2] - m.ground - self.stance)
        near = (away @ away < self.height**2) & (jnp.cos(heading - m.heading) > 0.3)
        places = self.feet_at(x) if self.feet_at else self._carried(x[:2], heading, self.places)
        fresh = m._replace(
            started=1.0,
            gait=jnp.where(m.started, m.gait, -1),
            origin=x[:2],
            heading=heading,
            ground=jnp.min(places[:, 2] - self.places[:, 2]),
            drift=np.zeros(2),
            places=places,
        )
        kept = near & (m.started != 0)
        return Memory(*(jnp.where(kept, old, new) for old, new in zip(m, fresh, strict=True)))

    def stage(self, m: Memory, time: Any, posture: Any) -> Any:
        origin, heading = self._frame(m, time)
        turn = jnp.array([jnp.cos(heading / 2), 0, 0, jnp.sin(heading / 2)])
        speed, spin, rates = jnp.split(posture[self.nq :], [3, 6])
        x_ref = [
            self._carried(origin, heading, posture[:3]).at[2].add(m.ground),
            quaternions.multiply(turn, posture[3:7]),
            posture[7 : self.nq],
            self._carried(np.zeros(2), heading, speed.at[:2].add(m.velocity[:2])),
            spin + m.velocity[2] * quaternions.matrix(posture[3:7])[2],
            rates,
        ]
        lift, land, start = self._swings(m, time)
        flying = (lift <= time) & (time < land)
        part = jnp.clip((time - lift) / jnp.maximum(land - lift, 1), 0, 1)[:, None]
        end = self._stood(m, land)
        path = start + part**2 * (3 - 2 * part) * (end - start)
        hump = 4 * part * (1 - part)
        path = path.at[:, 2:].add(self.swing_height * hump * (1 + hump) / 2)
        return jnp.hstack([*x_ref, 1.0 - flying, jnp.where(flying[:, None], path, end).ravel()])

    def advance(self, m: Memory, x: Any, velocity: Any, gait: Any) -> Memory:
        lift, land, _ = self._swings(m, 0.0)
        m = self._observe(m, x, (lift < 0) & (land > 0), land)
        m = m._replace(lift=jnp.maximum(lift - 1, -1e6), land=jnp.maximum(land - 1, 0))

        # A robot comes to rest before it stands, and its feet land before another gait begins.
        gait = jnp.clip(jnp.round(gait), 0, len(self.gaits) - 1)
        (period, _, _), (coming, _, swings) = self._timing(m.gait), self._timing(gait)
        moves = swings.any()
        changes = (gait != m.gait) & (moves | ~m.velocity.any())
        clock = jnp.where(m.clock + 1 >= 2 * period, m.clock + 1 - period, m.clock + 1)
        clock = jnp.where(changes, -jnp.max(m.land) - coming / 2, clock)
        most = _ACCELERATION * self.gravity * self.dt * np.array([1, 1, 1 / self.height])
        wanted = jnp.where(moves & (clock >= 0), velocity, jnp.where(moves, m.velocity, 0))
        return m._replace(
            gait=jnp.where(changes, gait, m.gait),
            clock=clock,
            velocity=jnp.clip(wanted, m.velocity - most, m.velocity + most),
        )

    def _observe(self, m: Memory, x: Any, flying: Any, land: Any) -> Memory:
        """Move the frame on by a sample, and take in where the robot and its feet are."""
        places = self.feet_at(x) if self.feet_at else m.places
        lowest = jnp.min(jnp.where(flying, np.inf, places[:, 2] - self.places[:, 2]))
        rise = jnp.clip(jnp.where(flying.all(), 0, lowest - m.ground), -self.height, self.height)
        places = jnp.where(flying[:, None], m.places, places)
        pendulum = np.sqrt(self.height / self.gravity)
        rate = min(self.dt / pendulum, 1)

        lead = m.origin - x[:2]
        slack = _within(lead, _LEASH * self.height) - lead
        behind = 2 * jnp.arctan2(x[6], x[3]) - m.heading
        behind = jnp.arctan2(jnp.sin(behind), jnp.cos(behind))
        middle = places.mean(axis=0) - self._carried(m.origin, m.heading, self.places.mean(axis=0))
        slack = jnp.where(self._timing(m.gait)[2].any(), slack, rate * middle[:2])
        origin, heading = self._frame(m, 1.0)
        heading += behind - jnp.clip(behind, -_TURN_LEASH, _TURN_LEASH)

        asked = self._carried(np.zeros(2), m.heading, m.velocity)[:2]
        drift = pendulum * (x[self.nq : self.nq + 2] - asked) - lead - slack
        drift = _within(drift, _REACH * self.height)
        return m._replace(
            origin=origin + slack,
            # Within two turns, so that the quaternion keeps its sign.
            heading=heading - 4 * np.pi * jnp.round(heading / (4 * np.pi)),
            ground=m.ground + rate * rise,
            drift=m.drift + min(2 * rate, 1) * (drift - m.drift),
            places=jnp.where((land == 1)[:, None], self._foothold(m, land), places),
        )

    def _timing(self, gait: Any) -> tuple[Any, Any, Any]:
        """The period, lift-offs and swings. Before any gait is chosen, no foot moves."""
        table = np.stack([*self.gaits.values()])
        row = jnp.where(gait == np.arange(len(table)), 1.0, 0) @ table
        offsets, lengths = jnp.split(row[1:], 2)
        return jnp.maximum(row[0], 1), offsets, lengths

    def _swings(self, m: Memory, time: Any) -> tuple[Any, Any, Any]:
        """Each foot's last swing to begin by then: its first sample, its end, and whence."""
        period, offsets, lengths = self._timing(m.gait)
        cycle = jnp.floor((time + m.clock - offsets + 0.5) / period)
        lift = offsets + cycle * period - m.clock
        to_come = (cycle >= 0) & (lift >= 0) & (lengths > 0)
        before = jnp.where((cycle >= 1) & (lift >= period), lift - period + lengths, m.land)
        start = self._stood(m, jnp.where(to_come, before, 0))
        return jnp.where(to_come, lift, m.lift), jnp.where(to_come, lift + lengths, m.land), start

    def _stood(self, m: Memory, land: Any) -> Any:
        return jnp.where((land > 0)[:, None], self._foothold(m, land), m.places)

    def _foothold(self, m: Memory, land: Any) -> Any:
        period, _, lengths = self._timing(m.gait)
        (forward, sideways, turn), pendulum = m.velocity, self.height / self.gravity
        outwards = pendulum * turn * jnp.array([sideways, -forward, 0])

        def under(time: Any, place: Any) -> Any:
            return self._carried(*self._frame(m, time), place + outwards)

        places = jax.vmap(under)(land + (period - lengths) / 2, self.places)
        return places + jnp.append(m.drift, m.ground)

    def _frame(self, m: Memory, time: Any) -> tuple[Any, Any]:
        move = time * self.dt * m.velocity
        return self._carried(m.origin, m.heading + move[2] / 2, move)[:2], m.heading + move[2]

    @staticmethod
    def _carried(origin: Any, heading: Any, points: Any) -> Any:
        """From the frame to the world."""
        (x, y, z), cos, sin = jnp.moveaxis(points, -1, 0), jnp.cos(heading), jnp.sin(heading)
        return jnp.stack([origin[0] + cos * x - sin * y, origin[1] + sin * x + cos * y, z], -1)


def _within(vector: Any, most: float) -> Any:
    return vector * (most / jnp.maximum(jnp.linalg.norm(vector), most))


def at_origin(q: Array) -> tuple[Array, Callable[[Array], Array]]:
    """The configuration with its base over the origin and facing along x, and the same move of
    points."""
    half = np.arctan2(q[6], q[3])
    cos, sin, (w, x, y, z) = np.cos(half), np.sin(half), q[3:7]
    attitude = cos * q[3:7] + sin * np.array([z, y, -x, -w])
    cos, sin = np.cos(2 * half), np.sin(2 * half)
    turn = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
    return np.hstack([0, 0, q[2], attitude, q[7:]]), lambda points: (points - [*q[:2], 0]) @ turn


def horizon(height: float, gravity: float, dt: float) -> int:
    """A little more than a trot's cycle."""
    return min(max(round(2.8 * np.sqrt(height / gravity) / dt), 8), 120)


def walker(
    options: WalkOptions,
    stance: Array,
    places: Array,
    dt: float,
    height: float,
    gravity: float,
    feet_at: Callable[[Any], Any] | None = None,
) -> Walker | None:
    """`height` is that of the centre of mass over the feet."""
    if options.gait is None:
        return None
    if not height > 0:
        raise JaxilityError("a gait needs a stance with the centre of mass above the feet")
    gaits = read_gaits(options.gait, places, np.sqrt(height / gravity), dt)
    lift = options.swing_height or _LIFT * height
    return Walker(gaits, stance[2], places, len(stance), dt, height, gravity, lift, feet_at)


def walking(problem: Problem, walker: Walker | None) -> Problem:
    if walker is None:
        return problem
    blank = walker.blank()

    def lowered(f: Callable[..., Any], *sizes: Any) -> Any:
        def flat(memory: Any, *rest: Any) -> Any:
            return ravel_pytree(f(ravel_pytree(blank)[1](memory), *rest))[0]

        examples = map(np.zeros, (np.hstack([*map(np.ravel, blank)]).size, *sizes))
        return lower(flat, *examples, differentiate=0).function

    walk = Walk(
        gaits=walker.gaits,
        settle=lowered(walker.settle, problem.nx),
        stage=lowered(walker.stage, (), problem.nx),
        advance=lowered(walker.advance, problem.nx, 3, ()),
    )
    shared = [n for n in problem.parameters if n in (*problem.shared_parameters, *COMMANDS)]
    method = replace(problem.method, shifts=True)
    return replace(problem, walk=walk, shared_parameters=tuple(shared), method=method)
