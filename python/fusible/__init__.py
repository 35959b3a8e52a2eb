"""fusible compiles an ONNX model into an engine that runs it on an NVIDIA GPU, or on the CPU where there is none."""

from fusible._core import Error, __version__
from fusible._engine import Engine, TensorInfo, compile, explain, load, reference
from fusible._report import Plan
from fusible._report_tools import profile

__all__ = ["Engine", "Error", "Plan", "TensorInfo", "__version__", "compile", "explain", "load", "profile", "reference"]
