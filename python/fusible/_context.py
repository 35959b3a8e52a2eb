"""Streams of calls whose state stays on the device."""

import threading
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusible import _arrays, _core
from fusible._arguments import by_name
from fusible._core import Error


def _is_filled_in_place(array: Any) -> bool:
    """`_arrays.borrow` would copy any other, and the result would be lost."""
    if isinstance(array, np.ndarray):
        return bool(array.flags.carray and array.dtype.isnative)
    return hasattr(array, "is_contiguous") and bool(array.is_contiguous())


class Context:
    """One stream of chunks, from `Engine.context`. Its states start as zeros. Every call waits for its results."""

    def __init__(self, native: _core.Context, is_current: Callable[[], bool]) -> None:
        self._native = native
        self._is_current = is_current
        self._lock = threading.Lock()

    def run(self, inputs: Mapping[str, Any], out: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Gives the outputs that are not states. A state among the inputs replaces the kept one.

        `out` has dense arrays of NumPy or PyTorch to fill, for any of the outputs, states included.
        """
        if not self._is_current():
            raise Error("the engine has been refitted since this context was made; make a new one")
        given = by_name(out, "out")
        for name, array in given.items():
            if not _is_filled_in_place(array):
                raise Error(f"out['{name}'] must be a dense array of NumPy or PyTorch that can be written")
        buffers, keep_on_device, to_array = _arrays.borrow_all(by_name(inputs, "inputs"))
        targets = {name: _arrays.borrow(name, array) for name, array in given.items()}
        with self._lock:
            outputs = self._native.run(buffers, targets, keep_on_device)
        return {name: given[name] if name in given else to_array(output) for name, output in outputs.items()}

    def reset(self) -> None:
        """Starts a new stream."""
        with self._lock:
            self._native.reset()

    @property
    def state(self) -> dict[str, NDArray[Any]]:
        """A copy of the states, by the names of the inputs that they feed. It is empty before the first call."""
        with self._lock:
            return {name: _arrays.to_numpy(buffer) for name, buffer in self._native.state().items()}
