"""fusible as an execution provider of ONNX Runtime 1.24 or later."""

from functools import cache
from pathlib import Path

import onnxruntime

from fusible._core import Error

__all__ = ["LIBRARY", "PROVIDER", "add_provider", "register"]

PROVIDER = "FusibleExecutionProvider"
LIBRARY = Path(__file__).with_name("libfusible_onnxruntime.so")


@cache
def register() -> None:
    """Makes the provider known to ONNX Runtime in this process."""
    if not LIBRARY.exists():
        raise Error("fusible was built without the headers of ONNX Runtime: set FUSIBLE_ONNXRUNTIME_INCLUDE in CMake")
    onnxruntime.register_execution_provider_library(PROVIDER, str(LIBRARY))


def add_provider(session_options: onnxruntime.SessionOptions, **options: str) -> None:
    """Sessions with these options give fusible the nodes that it can run. It takes device, precision and target."""
    register()
    devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == PROVIDER]
    session_options.add_provider_for_devices(devices, options)
