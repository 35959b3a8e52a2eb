"""fusible compiles an ONNX file or a PyTorch module into an engine for an NVIDIA GPU, or for the CPU."""

from fusible._context import Context
from fusible._core import Error, __version__
from fusible._engine import Engine, TensorInfo, compile, explain, load, reference
from fusible._report import Comparison, Plan, Verification
from fusible._report_tools import compare, profile, verify

__all__ = [
    "Comparison",
    "Context",
    "Engine",
    "Error",
    "Plan",
    "TensorInfo",
    "Verification",
    "__version__",
    "compare",
    "compile",
    "explain",
    "load",
    "profile",
    "reference",
    "verify",
]
