"""What a manifest says. Stored ones must always open, so a new field needs a default."""

import hashlib
import math
from collections.abc import Mapping
from typing import Annotated, Literal

import blake3
import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
)

from jaxility._base import Array
from jaxility._codegen import SCRATCH_FOLDER
from jaxility._problem import Grid
from jaxility.backends import Feature
from jaxility.targets import Footprint, Precision, Target

SCHEMA_VERSION = 1
MANIFEST_FILE = "manifest.json"
LINKS = ("robot", "problem", "sources", "target", "binaries")


def _inside(name: str) -> str:
    if name == MANIFEST_FILE or name.partition("/")[0] == SCRATCH_FOLDER:
        raise ValueError("a reserved name")
    return name


def _opened(limits: object) -> object:
    if not isinstance(limits, np.ndarray):
        return limits
    return [None if math.isinf(limit) else limit for limit in limits]


type Digest = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
type Name = Annotated[
    str, StringConstraints(pattern=r"^\w[\w.-]*(/\w[\w.-]*)*$"), AfterValidator(_inside)
]
type Vector = tuple[float, ...]
type Matrix = tuple[Vector, ...]
type Limits = Annotated[tuple[float | None, ...], BeforeValidator(_opened)]
"""JSON has no infinity, so an open side is `None`."""


def unbounded(limits: Limits, sign: int = 1) -> list[float]:
    return [sign * math.inf if limit is None else limit for limit in limits]


class Record(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        validate_by_name=True,
        serialize_by_alias=True,
    )


class File(Record):
    name: Name
    sha256: Digest
    blake3: Digest

    @staticmethod
    def of(name: str, content: bytes) -> "File":
        sha256 = hashlib.sha256(content).hexdigest()
        return File(name=name, sha256=sha256, blake3=blake3.blake3(content).hexdigest())

    @staticmethod
    def each_of(files: Mapping[str, bytes]) -> tuple["File", ...]:
        return tuple(File.of(name, content) for name, content in sorted(files.items()))


class Parameter(Record):
    name: str
    shape: tuple[int, ...]
    value: Vector


class Boxes(Record):
    x_min: Limits
    x_max: Limits
    u_min: Limits
    u_max: Limits

    def box(self, variable: Literal["x", "u"]) -> tuple[list[float], list[float]]:
        """The lower and upper limits, with infinities for open sides."""
        lower, upper = (self.x_min, self.x_max) if variable == "x" else (self.u_min, self.u_max)
        return unbounded(lower, -1), unbounded(upper)


class System(Boxes):
    """The sizes, limits and parameters that a robot has, and that its problem may change."""

    nx: int
    nu: int
    dt: float
    parameters: tuple[Parameter, ...]

    @property
    def defaults(self) -> dict[str, Array]:
        """Each parameter's built value."""
        return {p.name: np.reshape(np.array(p.value, float), p.shape) for p in self.parameters}


class OriginRecord(Record):
    """The calibrated model that a robot was taken from."""

    tool: str
    handle: str
    calibration: str
    provenance: tuple[tuple[str, ...], ...]


class RobotRecord(System):
    name: str
    origin: OriginRecord | None
    discrete: bool
    substeps: int
    soft_limits: bool
    quaternions: tuple[int, ...]
    state_names: tuple[str, ...]
    input_names: tuple[str, ...]
    dynamics: Digest
    """Of every operation and constant in the lowered dynamics and their Jacobian."""
    integrator: Literal["rk4", "euler", "radau", "gauss"] | None = Field(
        default_factory=lambda fields: None if fields.get("discrete") else "rk4"
    )
    z_guess: Vector = ()
    """Where Newton's method starts each algebraic variable."""


class CostRecord(Record):
    name: str
    weight: Matrix
    terminal_weight: Matrix
    uses_input: bool
    terminal_follows: bool = False
    """Whether a new weight is also the new terminal weight."""
    objective: bool = False
    terminal: bool = False
    priority: int | None = None
    """Of a task in a hierarchy."""


class ConstraintRecord(Record):
    name: str
    lower: Limits
    upper: Limits
    l1: Limits
    """`None` where it is hard."""
    l2: Vector
    terminal: bool
    uses_input: tuple[bool, ...] = ()


class StageValuesRecord(Record):
    """A weight or a limit that differs between stages."""

    setting: str
    name: str
    """Of its cost or constraint, if it has one."""
    values: Limits
    """Each stage's in turn."""


class WorkRecord(Record):
    iterations: int
    qp_iterations: int
    factorisations: int


class PolicyRecord(Record):
    digest: Digest
    """Of every operation and weight."""
    weights: int


class CompositionRecord(Boxes):
    """A policy beside the controller. The boxes are its envelope's."""

    mode: Literal["replace", "residual"]
    period: int
    """In samples, as is `max_age`."""
    inputs: tuple[str, ...]
    max_deviation: Limits
    hysteresis: int
    max_age: int
    policy: PolicyRecord | None
    """The one compiled in."""
    files: tuple[File, ...]
    """The exported ones."""


class EstimatorRecord(Record):
    """A covariance is of the `coordinates`: the states, with three for a quaternion, and then the
    estimated parameters."""

    method: Literal["EKF", "MHE"]
    alone: bool
    estimated: tuple[str, ...]
    coordinates: tuple[str, ...]
    attitudes: tuple[int, ...]
    measured_quaternions: tuple[int, ...]
    start: Vector
    """The state, and then the estimated parameters."""
    covariance: Matrix
    noise: Matrix
    process_noise: Matrix
    lower: Limits
    upper: Limits
    unseen: tuple[str, ...]
    gate: float | None
    patience: int
    timeout: int | None
    loss: str
    loss_scale: float
    horizon: int
    iterations: int
    tolerance: float
    motion: Digest
    sensor: Digest
    """Of every operation and constant in the measurement and its Jacobian."""


class RecorderRecord(Record):
    steps: int
    offset: int
    """Where its ring starts in the workspace."""


class ProblemRecord(System):
    template: str
    backend: str
    precision: Precision
    horizon: int
    iterations: int
    tolerance: float | None
    Q: Matrix
    R: Matrix
    Q_terminal: Matrix
    x_ref: Vector
    u_ref: Vector
    x_l1: Limits
    x_l2: Vector
    operating_point: tuple[Vector, Vector] | None
    costs: tuple[CostRecord, ...]
    constraints: tuple[ConstraintRecord, ...]
    terms: Digest | None
    """Of every operation and constant in the costs and constraints, and their Jacobian."""
    composition: CompositionRecord | None = None
    safeguarded: bool = False
    """Whether a step stops iterating as soon as the nonlinear problem bears it out."""
    following: tuple[str, ...] = ()
    """The settings that follow another at run time, until they are given."""
    following_targets: tuple[str, ...] = ()
    """The parameters that follow `x_ref` likewise."""
    shared_parameters: tuple[str, ...] = ()
    """Those that have one value for all stages."""
    time_steps: Vector = ()
    """Empty in a build that is older than grids, whose stages each last `dt`."""
    stage_substeps: tuple[int, ...] = ()
    """Empty if each stage lasts `dt`."""
    hessian: Literal["gauss-newton", "exact"] = "gauss-newton"
    convexified: bool = True
    delay: int = 0
    by_stage: bool = False
    """Whether weights and limits can be set for each stage."""
    stage_values: tuple[StageValuesRecord, ...] = ()
    step_budget: tuple[int | None, int | None] = (None, None)
    shifts: bool = False
    """Whether the plan moves on by a stage with each sample."""
    gaits: tuple[Parameter, ...] = ()
    """Each in samples: its period, then each foot's lift-off, then each foot's swing."""
    most_work: WorkRecord | None = None
    """What no step exceeds under that budget."""
    lacks: tuple[Feature, ...] = Field(
        default_factory=lambda f: () if f.get("backend") == "native" else (Feature.NEW_BOUNDS,)
    )
    """What the back end could not do when it made this build."""
    instantaneous: bool = False
    """Whether a step solves a hierarchy of tasks, and not a horizon."""
    estimator: EstimatorRecord | None = None
    recorder: RecorderRecord | None = None

    @property
    def controls(self) -> bool:
        """False if there is only an estimator."""
        return not (self.estimator and self.estimator.alone)

    @property
    def estimated(self) -> tuple[str, ...]:
        """The parameters that the estimator gives."""
        return self.estimator.estimated if self.estimator else ()

    @property
    def grid(self) -> Grid:
        """When each stage is."""
        return Grid(self.dt, self.time_steps or (self.dt,) * self.horizon, self.delay)


class SourcesRecord(Record):
    prefix: Annotated[str, StringConstraints(pattern=r"^[a-z][a-z0-9_]*$")]
    workspace_size: int
    files: tuple[File, ...]


class ToolchainRecord(Record):
    name: str
    version: str
    identity: str


class DependencyRecord(Record):
    version: str
    libraries: tuple[File, ...]
    """Those that the build carries and links to, each after those that it needs."""


class TargetRecord(Record):
    profile: Target
    toolchain: ToolchainRecord
    commands: tuple[tuple[str, ...], ...]
    dependency: DependencyRecord | None = Field(
        default=None, validation_alias="acados", serialization_alias="acados"
    )
    """Schema 1 stores it under the name of the first one."""


class BinariesRecord(Record):
    library: Name
    hil: Name | None
    """The program or firmware image that serves the hardware-in-the-loop protocol."""
    footprint: Footprint
    files: tuple[File, ...]


class Chain(Record):
    """Each link's digest covers its record and the link before."""

    robot: Digest
    problem: Digest
    sources: Digest
    target: Digest
    binaries: Digest


class Versions(Record):
    jaxility: str
    jax: str
    casadi: str


class Manifest(Record):
    """What was built, from what, and how."""

    schema_version: Literal[1]
    versions: Versions
    robot: RobotRecord
    problem: ProblemRecord
    sources: SourcesRecord
    target: TargetRecord
    binaries: BinariesRecord
    chain: Chain

    @property
    def libraries(self) -> list[str]:
        """What to load, in order."""
        needed = self.target.dependency.libraries if self.target.dependency else ()
        return [*(file.name for file in needed), self.binaries.library]

    @property
    def files(self) -> tuple[File, ...]:
        return self.sources.files + self.binaries.files
