"""Copies of a module's tensors, in the form that the native module takes."""

from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import torch

from fusible._core import Buffer, Error

# A copy mostly waits for fresh pages, which threads fault in side by side.
_COPYING_THREADS = 8


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether its memory holds its elements, unlike that of a sparse, nested, quantized or distributed one."""
    is_wrapper = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    return tensor.layout == torch.strided and not (is_wrapper or tensor.is_nested or tensor.is_quantized)


def share(tensor: torch.Tensor) -> Buffer:
    """Takes a dense tensor on the host."""
    return Buffer.from_bytes(tensor.reshape(-1).view(torch.uint8).numpy(), name_of(tensor.dtype), tensor.shape)


def places_in(view: torch.Tensor, base: torch.Tensor) -> torch.Tensor | None:
    """Where each element of `view` is in `base`, if they all are."""
    if view.is_meta or view.is_complex() or view.dtype != base.dtype or not base.is_contiguous() or view.numel() == 0:
        return None
    first = view.storage_offset() - base.storage_offset()
    last = first + sum((size - 1) * stride for size, stride in zip(view.shape, view.stride()))
    if view.untyped_storage() is not base.untyped_storage() or first < 0 or last >= base.numel():
        return None
    return torch.arange(int(last) + 1, device="cpu").as_strided(view.shape, view.stride(), int(first)).contiguous()


class Snapshot:
    """Copies weights to the host in the background. Those that are tied stay tied."""

    def __init__(self, pool: ThreadPoolExecutor, only_for_plan: bool) -> None:
        self._pool, self._only_for_plan = pool, only_for_plan
        self._copies: dict[object, tuple[torch.Tensor, Future[Buffer]]] = {}

    def _copy(self, name: str, tensor: torch.Tensor) -> Buffer:
        tensor = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
        try:
            if self._only_for_plan and tensor.is_cpu:
                return share(tensor.detach().contiguous())
            # NumPy's pages take no memory until they are written, and are large ones.
            memory = np.zeros(tensor.nbytes, np.uint8)
            if tensor.is_meta and not self._only_for_plan:
                raise Error("it is on the meta device, and so has no values")
            if tensor.numel() > 0:
                elements = torch.from_numpy(memory).view(tensor.dtype)
                if tensor.is_meta:
                    elements[0] = 0.5  # A weight of zeros would be dropped from the plan.
                else:
                    elements.view(tensor.shape).copy_(tensor.detach())
            return Buffer.from_bytes(memory, name_of(tensor.dtype), tensor.shape)
        except RuntimeError as error:
            raise Error(f"the weight '{name}': {error}") from None

    def start(self, name: str, tensor: torch.Tensor) -> Future[Buffer]:
        if torch.nn.parameter.is_lazy(tensor):
            raise Error(f"the weight '{name}' has no shape yet; call the module once")
        if not is_plain(tensor):
            raise Error(f"the weight '{name}' is not a plain, dense tensor")
        address = id(tensor) if tensor.is_meta else tensor.data_ptr()
        key = (tensor.device, address, tensor.dtype, tensor.shape, tensor.stride())
        if key not in self._copies:
            self._copies[key] = tensor, self._pool.submit(self._copy, name, tensor)
        return self._copies[key][1]

    def take(self, tensors: Mapping[str, torch.Tensor]) -> dict[str, Buffer]:
        copies = {name: self.start(name, tensor) for name, tensor in tensors.items()}
        return {name: copy.result() for name, copy in copies.items()}


@contextmanager
def snapshot(only_for_plan: bool = False) -> Iterator[Snapshot]:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()  # The threads do not share the caller's stream.
    pool = ThreadPoolExecutor(_COPYING_THREADS)
    try:
        yield Snapshot(pool, only_for_plan)
    finally:
        pool.shutdown(cancel_futures=True)
