"""What a profile says about a machine. Manifests store these, so a new field needs a default."""

from dataclasses import dataclass
from typing import Literal

type Precision = Literal["float32", "float64"]


@dataclass(frozen=True)
class Accepted:
    """A toolchain, and the range of versions that a profile takes, compared as far as written."""

    name: str
    oldest: str
    newest: str


@dataclass(frozen=True)
class Budget:
    """The memory of a real part, in bytes. `None` is no limit."""

    part: str
    flash: int | None
    ram: int | None


@dataclass(frozen=True)
class Footprint:
    """In bytes. For firmware, of the whole image; otherwise the library and its workspace."""

    flash: int
    ram: int
    """With the stack, where that is known."""
    stack: int | None = None
    """A bound from the call graph."""


@dataclass(frozen=True)
class Npu:
    name: str
    tops: float | None
    """At int8, where the maker states it."""


@dataclass(frozen=True)
class Board:
    """The reference board that a firmware image is linked for."""

    name: str
    uart_address: int
    clock_hz: int
    flash: int
    ram: int
    uart_hz: int | None = None
    """The UART's clock, where that is not the processor's."""


@dataclass(frozen=True, kw_only=True)
class Target:
    """A machine to compile for: its processor, toolchains, memory, real-time class, NPU and quirks.

    It is for reading, and for passing to `build`. Only those in `PROFILES` are supported.
    """

    name: str
    family: str
    system: Literal["linux", "darwin", "bare-metal", "host"]
    architecture: Literal["aarch64", "x86_64", "thumb", "host"]
    """For this and `system`, "host" stands for the machine that builds."""
    cpu: str = ""
    """As LLVM spells it."""
    gcc_flags: tuple[str, ...] = ()
    cpu_features: tuple[str, ...] = ()
    """Those that the code may use beyond the architecture's baseline, as Linux spells them."""
    vector_bytes: int = 16
    """Zero for scalar code."""
    double_precision_unit: bool = True
    toolchains: tuple[Accepted, ...]
    """The first is the default."""
    budget: Budget = Budget("none", None, None)
    realtime: Literal["none", "soft", "hard"] = "none"
    scheduler: str | None = None
    npu: Npu | None = None
    board: Board | None = None
    qemu_cpu: str | None = None
    quirks: tuple[str, ...] = ()

    @property
    def precision(self) -> Precision:
        """The default."""
        return "float64" if self.double_precision_unit else "float32"
