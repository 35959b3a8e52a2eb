"""Ops outside the table, in terms of those in it. PyTorch has most of these formulas."""

from typing import Any

import torch
from torch import Tensor
from torch._decomp import get_decompositions
from torch.nn import functional

from fusible._torch import transformer
from fusible._torch.table import LOWERINGS

aten = torch.ops.aten

# Those that PyTorch can decompose, but by default does not.
_OPTIONAL = [aten.elu, aten.native_group_norm, aten.index_add, aten.reflection_pad1d, aten.reflection_pad2d]
_OPTIONAL += [aten.replication_pad1d, aten.replication_pad2d, aten.grid_sampler_2d]


# On a GPU, PyTorch's own formulas for the cells end in fused ops.
def _lstm_cell(x: Tensor, states: list[Tensor], w_x: Tensor, w_h: Tensor, b_x: Any = None, b_h: Any = None) -> Any:
    gates = functional.linear(x, w_x, b_x) + functional.linear(states[0], w_h, b_h)
    admit, keep, candidate, show = gates.chunk(4, -1)
    cell = keep.sigmoid() * states[1] + admit.sigmoid() * candidate.tanh()
    return show.sigmoid() * cell.tanh(), cell


def _gru_cell(x: Tensor, state: Tensor, w_x: Tensor, w_h: Tensor, b_x: Any = None, b_h: Any = None) -> Tensor:
    from_x, from_h = functional.linear(x, w_x, b_x).chunk(3, -1), functional.linear(state, w_h, b_h).chunk(3, -1)
    candidate = (from_x[2] + (from_x[0] + from_h[0]).sigmoid() * from_h[2]).tanh()
    return (state - candidate) * (from_x[1] + from_h[1]).sigmoid() + candidate


def _variance_and_mean(x: Tensor, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> Any:
    return aten.var.correction(x, dim, correction=correction, keepdim=keepdim), x.mean(dim, keepdim)


def _is_negative(x: Tensor) -> Tensor:
    return (x < 0) | (x.reciprocal() < 0)  # The second is for -0.


def _with_sign(x: Tensor, sign: Any) -> Tensor:
    size = x.abs() * torch.ones_like(x * sign * 1.0)
    return torch.where(_is_negative(sign * torch.ones_like(size)), -size, size)


def _angle(y: Tensor, x: Tensor) -> Tensor:
    half_turn = torch.where(_is_negative(y), -torch.pi, torch.pi)
    slope = torch.where(y == 0, y * 0.0, torch.where(x.isinf() & y.isinf(), x.sign() * y.sign(), y / x))
    return torch.where(x.isnan(), x, slope.atan() + half_turn * _is_negative(x)).to((y / x).dtype)


def _round(x: Tensor, *, decimals: int) -> Tensor:
    return (x * 10.0**decimals).round() / 10.0**decimals


def _diagonal(x: Tensor, offset: int = 0, first: int = 0, second: int = 1) -> Tensor:
    matrices = x.movedim((first, second), (-2, -1))[..., max(-offset, 0) :, max(offset, 0) :]
    places = torch.arange(torch.sym_min(*matrices.shape[-2:]), device=x.device)
    return matrices[..., places, places]


def _windows(x: Tensor, axis: int, size: int, step: int) -> Tensor:
    starts = torch.arange(0, x.shape[axis] - size + 1, step, device=x.device)
    return x.movedim(axis, -1)[..., starts[:, None] + torch.arange(size, device=x.device)].movedim(-2, axis % x.dim())


def decompositions() -> Any:
    table = torch.export.default_decompositions()
    table.update(get_decompositions(_OPTIONAL))
    table[aten._native_multi_head_attention.default] = transformer.attend
    table[aten._transformer_encoder_layer_fwd.default] = transformer.encode
    table[aten.lstm_cell.default] = _lstm_cell
    table[aten.gru_cell.default] = _gru_cell
    table[aten.var_mean.correction] = _variance_and_mean
    table[aten.atan2.default] = _angle
    table[aten.copysign.Tensor] = table[aten.copysign.Scalar] = _with_sign
    table[aten.round.decimals] = _round
    table[aten.diagonal.default] = _diagonal
    table[aten.unfold.default] = _windows
    for op in LOWERINGS:
        table.pop(op, None)
    return table
