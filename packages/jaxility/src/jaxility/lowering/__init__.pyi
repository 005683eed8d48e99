from . import coverage as coverage
from ._build_ocp import build_ocp as build_ocp
from ._calls import Callee as Callee, calls as calls
from ._errors import LoweringError as LoweringError
from ._hessian import weighted_hessian as weighted_hessian
from ._jit import jit_quickly as jit_quickly
from ._loop import Repetition as Repetition
from ._lower import (
    Lowered as Lowered,
    lower as lower,
    scope as scope,
    shape_of as shape_of,
    untraceable as untraceable,
)
from ._nest import Index as Index, Nest as Nest, nest as nest
from ._out_of_range import OutOfRangeLog as OutOfRangeLog
from ._products import Product as Product
from ._program import (
    Buffer as Buffer,
    Kernel as Kernel,
    Program as Program,
    View as View,
    fresh as fresh,
)
from ._rolling import schedule as schedule
from ._tables import Pick as Pick, Table as Table
from ._translate import translate as translate
from ._types import avals as avals
from ._values import Value as Value, leaves as leaves
from .coverage import COVERAGE_TABLE as COVERAGE_TABLE
