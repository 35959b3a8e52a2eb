"""PyTorch's transformer modules, whose fast paths are single ops and whose checks read the values of masks."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.nn import functional

_ENCODER_FORWARD = nn.TransformerEncoder.forward
_PADDING_MASK = 1


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    """`aten._native_multi_head_attention`. It hides a key wherever the mask is not zero."""
    if query is key is value:
        projected = functional.linear(query, in_weight, in_bias).chunk(3, -1)
    else:
        projected = tuple(map(functional.linear, (query, key, value), in_weight.chunk(3), in_bias.chunk(3)))
    q, k, v = (x.unflatten(-1, (heads, -1)).transpose(1, 2) for x in projected)
    scores = q @ k.mT * (width // heads) ** -0.5
    if mask is not None:
        scores = scores.masked_fill((mask[:, None, None] if mask_type == _PADDING_MASK else mask).bool(), -torch.inf)
    weights = scores.softmax(-1)
    output = functional.linear((weights @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    return output, (weights.mean(1) if average_weights else weights) if need_weights else output.new_empty(0)


def encode(x: Tensor, width: int, heads: int, *arguments: Any) -> Tensor:
    """`aten._transformer_encoder_layer_fwd`."""
    in_weight, in_bias, out_weight, out_bias, uses_gelu, norm_first, eps = arguments[:7]
    first_norm, second_norm, up, down = (arguments[i : i + 2] for i in range(7, 15, 2))
    mask, mask_type = (*arguments[15:], None, None)[:2]

    def attention(y: Tensor) -> Tensor:
        return attend(y, y, y, width, heads, in_weight, in_bias, out_weight, out_bias, mask, False, False, mask_type)[0]

    def feed_forward(y: Tensor) -> Tensor:
        hidden = functional.linear(y, *up)
        return functional.linear(functional.gelu(hidden) if uses_gelu else hidden.relu(), *down)

    for block, (gain, bias) in ((attention, first_norm), (feed_forward, second_norm)):
        if norm_first:
            x = x + block(functional.layer_norm(x, [width], gain, bias, eps))
        else:
            x = functional.layer_norm(x + block(x), [width], gain, bias, eps)
    return x


def _encoder_forward(
    self: Any, src: Tensor, mask: Any = None, src_key_padding_mask: Any = None, is_causal: bool | None = None
) -> Tensor:
    """In inference, PyTorch skips the padding at the ends of sequences, and leaves zeros there."""
    skips = getattr(self, "use_nested_tensor", False) and not self.layers[0].training and src.dim() == 3
    if not skips or src_key_padding_mask is None or mask is not None or torch.is_autocast_enabled():
        return _ENCODER_FORWARD(self, src, mask, src_key_padding_mask, is_causal)
    padding = src_key_padding_mask.bool()
    for layer in self.layers:
        src = layer(src, src_key_padding_mask=src_key_padding_mask, is_causal=is_causal is True)
    lengths = (~padding).sum(1, keepdim=True)
    is_at_ends = (padding == (torch.arange(padding.shape[1], device=padding.device) >= lengths)).all()
    src = src.masked_fill((padding & is_at_ends)[..., None], 0)
    return src if self.norm is None else self.norm(src)


@contextmanager
def tracing() -> Iterator[None]:
    has_fast_path = torch.backends.mha.get_fastpath_enabled()
    with (
        mock.patch.object(nn.TransformerEncoder, "forward", _encoder_forward if has_fast_path else _ENCODER_FORWARD),
        mock.patch.object(torch.backends.mha, "get_fastpath_enabled", lambda: False),
        # Whether a mask is causal is only a hint, for which PyTorch would compare its values.
        mock.patch.object(nn.modules.transformer, "_detect_is_causal_mask", lambda _, hint=None, *__: hint is True),
    ):
        yield
