"""Traces recurrent modules whole. Left alone, PyTorch unrolls their loops, and so fixes the number of steps."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import zip_longest
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.nn.utils import rnn
from torch.overrides import TorchFunctionMode

from fusible._core import Error

_CELLS = {getattr(torch, name): name for name in ("lstm", "gru", "rnn_tanh", "rnn_relu")}


def _state_shapes(cell: str, batch: int, weights: Sequence[Tensor], count: int) -> list[tuple[int, int, int]]:
    rows, outputs = weights[1].shape
    return [(count, batch, outputs), (count, batch, rows // 4)][: 2 if cell == "lstm" else 1]


@torch.library.custom_op("fusible::recurrent", mutates_args=())
def _stack(
    cell: str,
    x: Tensor,
    lengths: Tensor | None,
    states: Sequence[Tensor],
    weights: Sequence[Tensor],
    has_biases: bool,
    layers: int,
    directions: int,
    batch_first: bool,
) -> list[Tensor]:
    """Gives the outputs and the final states. It runs in PyTorch where torch.compile leaves it there."""
    shapes = _state_shapes(cell, x.shape[0 if batch_first else 1], weights, layers * directions)
    states = states or [x.new_zeros(shape) for shape in shapes]
    options = states if cell == "lstm" else states[0], weights, has_biases, layers, 0.0, False, directions == 2
    if lengths is not None:
        raise Error("packed sequences of this type are not supported")
    return [result.contiguous() for result in getattr(torch, cell)(x, *options, batch_first)]


@_stack.register_fake
def _(cell: str, x: Tensor, lengths: Any, states: Any, weights: Sequence[Tensor], *options: Any) -> list[Tensor]:
    _, layers, directions, batch_first = options
    batch = x.shape[0 if batch_first else 1]
    shapes = _state_shapes(cell, batch, weights, layers * directions)
    expected = [("input", x, (*x.shape[:2], weights[0].shape[1])), *zip(["initial state"] * 2, states, shapes)]
    for name, tensor, shape in expected + ([] if lengths is None else [("lengths", lengths, (batch,))]):
        for got, wanted in zip_longest(tensor.shape, shape, fillvalue=-1):
            torch._check(got == wanted, partial("the {} must have the shape {}".format, name, list(shape)))
    return [x.new_empty(shape) for shape in [(*x.shape[:2], directions * shapes[0][2]), *shapes]]


@torch.library.custom_op("fusible::trim_padding", mutates_args=())
def _trim(x: Tensor, lengths: Tensor) -> Tensor:
    return x[: int(lengths.max())].clone()


@_trim.register_fake
def _(x: Tensor, _lengths: Tensor) -> Tensor:
    return x.new_empty(torch.library.get_ctx().new_dynamic_size(min=1), *x.shape[1:])


@torch.library.custom_op("fusible::field_of_packed_sequence", mutates_args=())
def _field(like: Tensor) -> Tensor:
    """Has no lowering, so a module that reads a PackedSequence's fields itself is refused by this name."""
    raise Error("the fields of a PackedSequence cannot be read")


_field.register_fake(lambda like: like.new_empty(0, *like.shape[2:]))

STACK = torch.ops.fusible.recurrent.default
TRIM = torch.ops.fusible.trim_padding.default


def _call_stack(cell: str, x: Tensor, lengths: Tensor | None, states: Any, *options: Any) -> list[Tensor]:
    weights, has_biases, layers, dropout, training, both, batch_first = options
    if training and dropout > 0 and layers > 1:
        x = nn.functional.dropout(x, dropout)  # So that it is found like any other active dropout.
    states = [] if states is None else [states] if isinstance(states, Tensor) else list(states)
    results: list[Tensor] = STACK(cell, x, lengths, states, list(weights), has_biases, layers, 1 + both, batch_first)
    return results


class Tracer(TorchFunctionMode):
    """A packed batch stays padded. Its fields only stand for the sequences, [steps, batch, features], and lengths."""

    def __init__(self) -> None:
        super().__init__()
        self._meanings: dict[int, tuple[Tensor, Tensor]] = {}
        self._zero_padded: set[int] = set()
        self.trims = True
        """Whether unpacking ends with the longest sequence, as in PyTorch, or keeps all steps."""

    def _stand_in(self, tensor: Tensor) -> Tensor:
        field: Tensor = _field(tensor)
        self._meanings[id(field)] = field, tensor
        return field

    def _meaning(self, field: Tensor) -> Tensor:
        if id(field) not in self._meanings:
            raise Error("a PackedSequence must come straight from pack_padded_sequence or a recurrent layer")
        return self._meanings[id(field)][1]

    def _pack(self, x: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, Tensor]:
        return self._stand_in(x.transpose(0, 1) if batch_first else x), self._stand_in(lengths)

    def _unpack(self, data: Tensor, sizes: Tensor, batch_first: bool, fill: float, total: int) -> tuple[Tensor, Tensor]:
        x, lengths = self._meaning(data), self._meaning(sizes)
        has_total = not isinstance(total, int) or total > 0  # Else it is the size of a stand-in.
        if has_total:
            x = nn.functional.pad(x, [0, 0] * (x.dim() - 1) + [0, total - x.shape[0]])
        if fill != 0 or id(data) not in self._zero_padded:
            is_padding = torch.arange(x.shape[0], device=x.device)[:, None] >= lengths.to(x.device)
            x = x.masked_fill(is_padding[(..., *[None] * (x.dim() - 2))], fill)
        x = TRIM(x, lengths) if self.trims and not has_total else x
        return x.transpose(0, 1) if batch_first else x, lengths

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _CELLS and isinstance(args[-2], bool) and isinstance(args[-3], bool):
            return tuple(_call_stack(_CELLS[func], args[0], None, *args[1:]))
        if func is torch._pack_padded_sequence or func is torch._pad_packed_sequence:
            return self._pack(*args) if func is torch._pack_padded_sequence else self._unpack(*args)
        if func is torch.as_tensor and isinstance(args[0], list) and all(isinstance(n, torch.SymInt) for n in args[0]):
            return torch.tensor(*args, **kwargs or {})  # Unlike as_tensor, it takes lengths from `tolist`.
        return func(*args, **kwargs or {})

    def forward(self, module: Any, input: Any, hx: Any = None) -> tuple[Any, Any]:
        """Takes the place of the modules' own, which ask for the addresses of their weights and for fixed sizes."""
        weights = [getattr(module, name) for name in module._flat_weights_names]
        options = weights, module.bias, module.num_layers, module.dropout, module.training, module.bidirectional

        def call(x: Tensor, lengths: Tensor | None, states: Any, batch_first: bool = False) -> list[Any]:
            return _call_stack(module.mode.lower(), x, lengths, states, *options, batch_first)

        if isinstance(input, rnn.PackedSequence):
            hx = hx if hx is None else module.permute_hidden(hx, input.sorted_indices)
            y, *states = call(self._meaning(input.data), self._meaning(input.batch_sizes), hx)
            y = input._replace(data=self._stand_in(y))
            self._zero_padded.add(id(y.data))
            if input.unsorted_indices is not None:
                states = [state.index_select(1, input.unsorted_indices) for state in states]
        elif input.dim() == 2:
            hx = torch.utils._pytree.tree_map_only(Tensor, lambda state: state.unsqueeze(1), hx)
            y, *states = (result.squeeze(1) for result in call(input.unsqueeze(1), None, hx))
        else:
            y, *states = call(input, None, hx, module.batch_first)
        return y, tuple(states) if module.mode == "LSTM" else states[0]


@contextmanager
def tracing() -> Iterator[Tracer]:
    with ExitStack() as stack, Tracer() as tracer:
        for kind in (nn.LSTM, nn.GRU, nn.RNN):
            stack.enter_context(mock.patch.object(kind, "forward", lambda *a, **k: tracer.forward(*a, **k)))
        stack.enter_context(mock.patch.object(nn.RNNBase, "flatten_parameters", lambda _: None))
        yield tracer
