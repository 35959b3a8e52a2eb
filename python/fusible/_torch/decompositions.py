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
_OPTIONAL += [aten.replication_pad1d, aten.replication_pad2d, aten.dist, aten.bucketize, aten.narrow_copy]
_OPTIONAL += [aten.permute_copy, aten.view_copy, aten.unbind_copy]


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


def _hypotenuse(a: Tensor, b: Tensor) -> Tensor:
    """No square overflows."""
    long, short = torch.maximum(a.abs(), b.abs()), torch.minimum(a.abs(), b.abs())
    return long * torch.where(short == long, 1, short / long).square().add(1).sqrt()


def _round(x: Tensor, *, decimals: int) -> Tensor:
    return (x * 10.0**decimals).round() / 10.0**decimals


def _diagonal(x: Tensor, offset: int = 0, first: int = 0, second: int = 1) -> Tensor:
    matrices = x.movedim((first, second), (-2, -1))[..., max(-offset, 0) :, max(offset, 0) :]
    places = torch.arange(torch.sym_min(*matrices.shape[-2:]), device=x.device)
    return matrices[..., places, places]


def _windows(x: Tensor, axis: int, size: int, step: int) -> Tensor:
    starts = torch.arange(0, x.shape[axis] - size + 1, step, device=x.device)
    return x.movedim(axis, -1)[..., starts[:, None] + torch.arange(size, device=x.device)].movedim(-2, axis % x.dim())


def _bilinear(a: Tensor, b: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    halfway = functional.linear(b, weight.flatten(0, 1)).unflatten(-1, weight.shape[:2])
    result: Tensor = (halfway * a[..., None, :]).sum(-1)
    return result if bias is None else result + bias


def _distances(a: Tensor, b: Tensor, order: float, _mode: Any = None) -> Tensor:
    distances: Tensor = torch.linalg.vector_norm(a[..., None, :] - b[..., None, :, :], order, -1)
    return distances


def _bags(
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    _scales_gradients: bool = False,
    mode: int = 0,
    _is_sparse: bool = False,
    weights: Tensor | None = None,
    has_last_offset: bool = False,
    padding: int = -1,
) -> Any:
    """Padding, and what follows a last offset, go to a row that is dropped. Only training needs the other results."""
    count, offsets = offsets.shape[0] - int(has_last_offset), offsets.long()
    starts = offsets.new_zeros(indices.shape[0] + 1).scatter_add(0, offsets, torch.ones_like(offsets))
    bags = torch.where(indices == padding, count, starts.cumsum(0)[:-1] - 1)
    rows = functional.embedding(indices, table) * (1 if weights is None else weights[:, None])
    result = table.new_zeros(count + 1, table.shape[1]).scatter_reduce(
        0, bags[:, None].expand_as(rows), rows, ("sum", "mean", "amax")[mode], include_self=False
    )
    return result[:count], *(indices.new_empty(0) for _ in range(3))


def _masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    return torch.where(mask, functional.pad(source.flatten(), (1, 0))[mask.flatten().cumsum(0)].view(x.shape), x)


def _masked_select(x: Tensor, mask: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    return x.flatten()[mask.flatten()]


def _kth(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Any:
    return tuple(part.narrow(dim, k - 1, 1) if keepdim else part.select(dim, k - 1) for part in x.sort(dim))


def _median(x: Tensor, dim: int, keepdim: bool = False) -> Any:
    """A NaN, which sorts last, wins."""
    values, places = x.sort(dim)
    last = x.shape[dim] - 1
    rank = torch.where(values.narrow(dim, last, 1).isnan(), last, last // 2)
    return tuple(
        part.gather(dim, rank) if keepdim else part.gather(dim, rank).squeeze(dim) for part in (values, places)
    )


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
    table[aten.signbit.default] = _is_negative
    table[aten.fmax.default] = lambda a, b: torch.where(b.isnan() | (a > b), a, b)
    table[aten.fmin.default] = lambda a, b: torch.where(b.isnan() | (a < b), a, b)
    table[aten.hypot.default] = _hypotenuse
    table[aten.bilinear.default] = _bilinear
    table[aten._cdist_forward.default] = _distances
    table[aten._embedding_bag.default] = table[aten._embedding_bag_forward_only.default] = _bags
    table[aten.masked_scatter.default] = _masked_scatter
    table[aten.masked_select.default] = _masked_select
    table[aten.kthvalue.default] = _kth
    table[aten.median.dim] = _median
    table[aten.median.default] = lambda x: _median(x.flatten(), 0)[0]
    for op in LOWERINGS:
        table.pop(op, None)
    return table
