"""One double-stream and one single-stream block of FLUX.1, in the spellings that front ends give them."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

SPELLINGS = ("sdpa", "decomposed", "addmm")
"""`decomposed` writes attention out, with a bias of zeros. `addmm` also writes linear layers as Torch-TensorRT does."""
TABLES = ("cos", "sin")
"""The inputs that are the same for the whole batch, and stay float32 in a 16-bit model."""


class AddmmLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        rows = input.reshape(-1, self.in_features).float().to(input.dtype)
        bias = self.bias.expand(rows.shape[0], -1).to(input.dtype)
        return torch.addmm(bias, rows, self.weight.permute(1, 0)).view(*input.shape[:-1], -1).clone()


def _attend(q: Tensor, k: Tensor, v: Tensor, spelling: str) -> Tensor:
    if spelling == "sdpa":
        return functional.scaled_dot_product_attention(q, k, v)
    zeros = q.new_zeros(q.shape[-2], k.shape[-2])
    if spelling == "decomposed":
        return (q @ k.mT / math.sqrt(q.shape[-1]) + zeros).softmax(-1) @ v
    scores = torch.bmm(q.expand(q.shape).flatten(0, 1), k.mT.flatten(0, 1)).unflatten(0, q.shape[:2])
    weights = (scores * q.shape[-1] ** -0.5 + zeros.expand_as(scores)).float().softmax(-1).to(v.dtype)
    return torch.bmm(weights.flatten(0, 1), v.flatten(0, 1)).view(v.shape)


def _rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    even, odd = x.unflatten(-1, (-1, 2)).unbind(-1)
    return (x.to(cos.dtype) * cos + torch.stack([-odd, even], -1).flatten(-2).to(cos.dtype) * sin).to(x.dtype)


def _modulate(x: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    return functional.layer_norm(x, x.shape[-1:], eps=1e-6) * (1 + scale) + shift


class Stream(nn.Module):
    """The weights of one stream of tokens. A single-stream block has one layer for both `out` and `down`."""

    def __init__(self, width: int, heads: int, linear: type[nn.Linear], is_single: bool) -> None:
        super().__init__()
        self.heads = heads
        self.modulation = linear(width, (3 if is_single else 6) * width)
        self.q, self.k, self.v = (linear(width, width) for _ in range(3))
        self.q_norm, self.k_norm = (nn.RMSNorm(width // heads, 1e-6) for _ in range(2))
        self.up, self.out = linear(width, 4 * width), linear(5 * width if is_single else width, width)
        if not is_single:
            self.down = linear(4 * width, width)

    def factors(self, condition: Tensor) -> list[Tensor]:
        return list(self.modulation(functional.silu(condition)[:, None]).split(condition.shape[-1], -1))

    def project(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        q, k, v = (layer(x).unflatten(-1, (self.heads, -1)).transpose(1, 2) for layer in (self.q, self.k, self.v))
        return self.q_norm(q), self.k_norm(k), v

    def widen(self, x: Tensor) -> Tensor:
        return functional.gelu(self.up(x), approximate="tanh")


class FluxPair(nn.Module):
    def __init__(self, width: int, heads: int, spelling: str) -> None:
        super().__init__()
        self.spelling = spelling
        linear = AddmmLinear if spelling == "addmm" else nn.Linear
        self.text, self.image, self.single = (Stream(width, heads, linear, i == 2) for i in range(3))

    def _mix(self, q: Tensor, k: Tensor, v: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        return _attend(_rotate(q, cos, sin), _rotate(k, cos, sin), v, self.spelling).transpose(1, 2).flatten(2)

    def forward(self, text: Tensor, image: Tensor, condition: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        streams = [(stream, x, stream.factors(condition)) for stream, x in ((self.text, text), (self.image, image))]
        projected = [stream.project(_modulate(x, *factors[:2])) for stream, x, factors in streams]
        q, k, v = (torch.cat(parts, 2) for parts in zip(*projected))
        mixed = self._mix(q, k, v, cos, sin).split([text.shape[1], image.shape[1]], 1)
        joined = []
        for (stream, x, factors), attended in zip(streams, mixed):
            x = x + factors[2] * stream.out(attended)
            joined.append(x + factors[5] * stream.down(stream.widen(_modulate(x, *factors[3:5]))))
        x = torch.cat(joined, 1)
        shift, scale, gate = self.single.factors(condition)
        y = _modulate(x, shift, scale)
        both = torch.cat([self._mix(*self.single.project(y), cos, sin), self.single.widen(y)], -1)
        output: Tensor = x + gate * self.single.out(both)
        return output


def draw_inputs(width: int, heads: int, text: int, image: int, batch: int = 1) -> dict[str, Tensor]:
    angles = math.tau * torch.rand(text + image, width // heads // 2).repeat_interleave(2, -1)
    streams = {"text": torch.randn(batch, text, width), "image": torch.randn(batch, image, width)}
    return streams | {"condition": torch.randn(batch, width), "cos": angles.cos(), "sin": angles.sin()}
