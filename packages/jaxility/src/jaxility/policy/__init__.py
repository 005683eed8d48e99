"""Export a JAX policy to ONNX, LiteRT or ExecuTorch, quantise it, and compile it for an NPU."""

from jaxility.policy._export import Export, export, quantize
from jaxility.policy._vela import NpuExport, compile_for_npu

__all__ = ["Export", "NpuExport", "compile_for_npu", "export", "quantize"]
