from ._c._check import (
    ExpectedActions as ExpectedActions,
    compare_actions as compare_actions,
    expect_actions as expect_actions,
)
from ._c._emit import Code as Code, emit as emit
from ._c._trace import trace as trace
from ._export import Export as Export, export as export, quantize as quantize
from ._find import Function as Function, find_function as find_function, find_policy as find_policy
from ._vela import NpuExport as NpuExport, compile_for_npu as compile_for_npu
