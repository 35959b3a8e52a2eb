"""fusible compiles an ONNX file or a PyTorch module into an engine for an NVIDIA GPU, or for the CPU."""

from fusible._core import Error, __version__
from fusible._engine import Engine, TensorInfo, compile, explain, load, reference
from fusible._report import Plan
from fusible._report_tools import profile

__all__ = ["Engine", "Error", "Plan", "TensorInfo", "__version__", "compile", "explain", "load", "profile", "reference"]
