"""Runs an engine on the arrays that its direct call does not take: NumPy's, strided ones, mixed ones and others'."""

import sys
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import ml_dtypes  # noqa: F401  It teaches NumPy the name "bfloat16".
import numpy as np
from numpy.typing import NDArray

from fusible import _core
from fusible._core import Buffer, Error


def _is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def _is_framework_tensor(value: object) -> bool:
    return hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray)


@cache
def _name_of(dtype: np.dtype[Any]) -> str:
    """NumPy works this out in Python each time, which takes longer than a small model runs."""
    return dtype.name


def _borrow_numpy(value: Any) -> Buffer:
    array = np.asarray(value)
    if array.dtype.hasobject:
        raise Error(f"a {type(value).__name__} is not an array of numbers")
    native = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
    array = np.require(array, native, ["C_CONTIGUOUS", "ALIGNED"])
    return Buffer.from_bytes(array.reshape(-1).view(np.uint8), _name_of(native), array.shape)


def borrow(name: str, value: Any) -> Buffer:
    """Shares the value's memory where it is dense, and copies it elsewhere."""
    try:
        if _is_framework_tensor(value):
            return Buffer.from_dlpack(value.detach() if _is_torch(value) else value)
        return _borrow_numpy(value)
    except (Error, ValueError) as error:
        raise Error(f"input '{name}': {error}") from None


def to_numpy(buffer: Buffer) -> NDArray[Any]:
    plain = buffer.to_plain_array()
    return buffer.to_bytes().view(buffer.dtype).reshape(buffer.shape) if plain is None else plain


def copy_to_host(values: Mapping[str, Any]) -> dict[str, Buffer]:
    tensors = {name: value for name, value in values.items() if _is_torch(value)}
    copies = {name: borrow(name, np.array(value)) for name, value in values.items() if name not in tensors}
    if not tensors:
        return copies
    from fusible._torch.weights import snapshot

    with snapshot() as weights:
        return copies | weights.take(tensors)


def _importer_of(value: Any) -> Callable[[object], Any] | None:
    """The `from_dlpack` of the value's framework."""
    if _is_torch(value):
        framework = sys.modules["torch"]
    elif hasattr(value, "__array_namespace__"):
        framework = value.__array_namespace__()
    else:
        framework = sys.modules[type(value).__module__.partition(".")[0]]
    return getattr(framework, "from_dlpack", None)


def run_in_torch_stream(engine: _core.Engine, inputs: Mapping[str, Any]) -> tuple[Any, ...] | None:
    """Where PyTorch holds an input on the engine's GPU, it moves and packs the others, so that nothing has to wait."""
    device = engine.device
    if device == "cpu" or not any(_is_torch(value) and str(value.device) == device for value in inputs.values()):
        return None
    torch = sys.modules["torch"]
    tensors = []
    for name, value in inputs.items():
        if not _is_framework_tensor(value):
            value = torch.from_dlpack(borrow(name, value).to_dlpack())
        if not _is_torch(value) or value.layout != torch.strided or str(value.device) not in ("cpu", engine.device):
            return None
        tensors.append(value.detach().to(engine.device).contiguous())
    return engine.run_direct(tuple(tensors))


def borrow_all(inputs: Mapping[str, Any]) -> tuple[dict[str, Buffer], bool, Callable[[Buffer], Any]]:
    """The inputs' buffers, whether the outputs should stay on the device, and what makes arrays of those.

    The outputs are of the kind of the first input on a GPU, else of the first that is not NumPy's, else NumPy's.
    """
    if plain := _core.borrow_plain_arrays(dict(inputs)):
        return plain, False, to_numpy
    buffers = {name: borrow(name, value) for name, value in inputs.items()}
    on_gpu = [inputs[name] for name, buffer in buffers.items() if buffer.device != "cpu"]
    tensors = on_gpu or [value for value in inputs.values() if _is_framework_tensor(value)]
    from_dlpack = _importer_of(tensors[0]) if tensors else None
    if from_dlpack is None:
        return buffers, False, to_numpy
    return buffers, bool(on_gpu), lambda output: from_dlpack(output.to_dlpack())


def run_and_wait(engine: _core.Engine, inputs: Mapping[str, Any]) -> tuple[Any, ...]:
    buffers, keep_on_device, to_array = borrow_all(inputs)
    return tuple(map(to_array, engine.run_and_wait(buffers, keep_on_device)))
