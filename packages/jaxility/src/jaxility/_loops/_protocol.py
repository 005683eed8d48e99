"""The host's side of the protocol in `_codegen/c/hil/server.c`."""

import contextlib
import enum
import struct
import time
import zlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxility._base import Array, JaxilityError
from jaxility._loops._schedule import Demand
from jaxility._loops._sensing import status_alone
from jaxility._loops._transport import Line
from jaxility.manifest import Manifest
from jaxility.runtime import ESTIMATE_STATUSES, REASONS, STATUSES, Settings, narrow

PROTOCOL_VERSION = 1
_MARK, _HEAD, _NUMBERS = b"\xa5\x5a", struct.Struct("<BBI"), struct.Struct("<3Q")
_LONGEST_ANSWER = 8192


class Kind(enum.IntEnum):
    HELLO = 1
    INIT = 2
    SET_STATE_REFERENCE = 3
    SET_INPUT_REFERENCE = 4
    SET_PARAMETERS = 5
    STEP = 6
    MEMORY = 7
    TUNE = 8
    SET_ACTION = 9
    SENSE = 10
    GET_RECORDING = 11
    REFUSED = 255


class Request(NamedTuple):
    kind: Kind
    stage: int = 0
    values: NDArray[Any] | None = None


class Answer(NamedTuple):
    kind: int
    sequence: int
    numbers: tuple[int, ...]
    rest: bytes


class TimedStep(NamedTuple):
    u: Array
    status: str
    prepare_ns: int
    feedback_ns: int
    reason: str | None = None
    estimate: Array | None = None
    """The state, and then the estimated parameters."""
    estimate_status: str | None = None


class _GarbledError(Exception):
    pass


class Remote:
    """A controller at the far end of a line."""

    def __init__(self, line: Line, manifest: Manifest, timeout: float) -> None:
        self._line, self._problem, self._timeout = line, manifest.problem, timeout
        self._settings, self._sequence, self._steps = Settings(manifest), 0, 0
        self._manifest, self._cycle = manifest, Kind.SENSE if self._problem.estimator else Kind.STEP
        hello = self._greet()
        if hello.numbers[0] != PROTOCOL_VERSION:
            raise JaxilityError(
                f"the target speaks protocol version {hello.numbers[0]}, not {PROTOCOL_VERSION}"
            )
        if (running := hello.rest.decode(errors="replace")) != manifest.chain.sources:
            raise JaxilityError(
                f"the target runs another build: its sources are {running[:16] or 'unsigned'!r} "
                f"and this build's are {manifest.chain.sources[:16]!r}. Flash this one."
            )

    def run(
        self,
        inputs: Iterable[tuple[Array, Demand]],
        *,
        restart: bool,
        tuning: int | None = None,
    ) -> list[TimedStep]:
        """One step for each state or measurement, after any `NAME_init` and `NAME_TUNE`."""
        requests = [Request(Kind.INIT)] if restart else []
        if tuning is not None:
            requests.append(Request(Kind.TUNE, tuning))
        if restart:
            self._settings, self._steps = Settings(self._manifest), 0
        for x, (x_ref, u_ref, params, action, age) in inputs:
            for setter, stage, values in self._settings.change(x_ref, u_ref, params):
                requests.append(Request(Kind[setter.upper()], stage, values))
            if action is not None:
                requests.append(
                    Request(Kind.SET_ACTION, age, narrow(action, self._problem.precision))
                )
            requests.append(Request(self._cycle, 0, narrow(x, self._problem.precision)))
        answers = [answer for answer in self._ask(requests) if answer.kind == self._cycle]
        if estimator := self._problem.estimator:
            return [self._sensed(answer, len(estimator.start)) for answer in answers]
        return [self._step(answer) for answer in answers]

    def stack_used(self) -> int | None:
        return self._ask([Request(Kind.MEMORY)])[0].numbers[1] or None

    def recording(self) -> bytes:
        whole = bytearray()
        while part := self._ask([Request(Kind.GET_RECORDING, len(whole))])[0].rest:
            whole += part
        return bytes(whole)

    def _sensed(self, answer: Answer, values: int) -> TimedStep:
        problem, real = self._problem, np.dtype(self._problem.precision)
        size = problem.nu * real.itemsize
        u, z = answer.rest[:size], answer.rest[size:-2]
        if len(z) != values * real.itemsize or answer.rest[-1] not in ESTIMATE_STATUSES:
            raise JaxilityError("the target's answer to a measurement has the wrong form")
        reason, status = answer.rest[-2:]
        step = self._step(answer._replace(rest=u + bytes([reason] * bool(problem.composition))))
        return step._replace(
            status=step.status if problem.controls else status_alone(ESTIMATE_STATUSES[status]),
            estimate=np.frombuffer(z, real).astype(np.float64),
            estimate_status=ESTIMATE_STATUSES[status],
        )

    def _step(self, answer: Answer) -> TimedStep:
        status, prepare, feedback = answer.numbers
        real = np.dtype(self._problem.precision)
        size, composed = self._problem.nu * real.itemsize, self._problem.composition is not None
        reason = answer.rest[size:]
        known = status < len(STATUSES) and all(number < len(REASONS) for number in reason)
        if not known or len(answer.rest) != size + composed:
            raise JaxilityError("the target's answer to a step has the wrong form")
        u = np.frombuffer(answer.rest[:size], real).astype(np.float64)
        named = REASONS[reason[0]] if composed else None
        return TimedStep(u, STATUSES[status], prepare, feedback, named)

    def _greet(self) -> Answer:
        """A board may still be starting, or be part way through a frame, so ask until it hears."""
        deadline, noise = time.monotonic() + self._timeout, False
        while (now := time.monotonic()) < deadline:
            sequence, retry = self._send(Request(Kind.HELLO)), min(now + 1, deadline)
            with contextlib.suppress(TimeoutError):
                while True:
                    self._line.skip_past(_MARK, retry)
                    try:
                        answer = self._read_frame(retry)
                    except _GarbledError:
                        noise = True
                        continue
                    if (answer.kind, answer.sequence) == (Kind.HELLO, sequence):
                        return answer
        raise JaxilityError(
            f"the target sent {'only garbled frames' if noise else 'no answer'} in "
            f"{self._timeout:g} s. Check that it runs this build, and the line's speed."
        )

    def _ask(self, requests: Sequence[Request]) -> list[Answer]:
        if self._line.paced:
            return [self._await(request, self._send(request)) for request in requests]
        sequences = [self._send(request) for request in requests]
        return [self._await(*pair) for pair in zip(requests, sequences, strict=True)]

    def _send(self, request: Request) -> int:
        self._sequence = (self._sequence + 1) % 256
        values = b"" if request.values is None else request.values.tobytes()
        payload = struct.pack("<q", request.stage) + values
        body = _HEAD.pack(request.kind, self._sequence, len(payload)) + payload
        self._line.write(_MARK + body + struct.pack("<I", zlib.crc32(body)))
        return self._sequence

    def _await(self, request: Request, sequence: int) -> Answer:
        deadline, where = time.monotonic() + self._timeout, f"at cycle {self._steps}"
        try:
            if self._line.read(2, deadline) != _MARK:
                raise _GarbledError("bytes outside any frame")
            answer = self._read_frame(deadline)
            if answer.kind == Kind.REFUSED:
                raise _GarbledError("the target received a damaged request")
            if (answer.kind, answer.sequence) != (request.kind, sequence):
                raise _GarbledError("an answer out of sequence")
        except TimeoutError:
            raise JaxilityError(
                f"the target hung {where}: no answer in {self._timeout:g} s"
            ) from None
        except _GarbledError as error:
            raise JaxilityError(f"the line is garbled {where}: {error}") from None
        if request.kind not in (self._cycle, Kind.MEMORY) and answer.numbers[0] != 0:
            raise JaxilityError(f"the target refused {request.kind.name.lower()} {where}")
        self._steps += request.kind == self._cycle
        return answer

    def _read_frame(self, deadline: float) -> Answer:
        head = self._line.read(_HEAD.size, deadline)
        kind, sequence, length = _HEAD.unpack(head)
        if not _NUMBERS.size <= length <= _LONGEST_ANSWER:
            raise _GarbledError("a frame of impossible length")
        payload = self._line.read(length, deadline)
        if self._line.read(4, deadline) != struct.pack("<I", zlib.crc32(head + payload)):
            raise _GarbledError("a wrong checksum")
        return Answer(kind, sequence, _NUMBERS.unpack_from(payload), payload[_NUMBERS.size :])
