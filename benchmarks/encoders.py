"""The transformer problems as plain PyTorch modules."""

import torch
from torch import Tensor, nn

from problems import PATCH, VOCABULARY, Encoder


def stock_encoder(problem: Encoder) -> nn.Module:
    layer = nn.TransformerEncoderLayer(problem.width, problem.heads, 4 * problem.width, dropout=0, batch_first=True)
    module = nn.TransformerEncoder(layer, problem.layers, enable_nested_tensor=False)
    for weight in module.parameters():  # The layers start as copies of one.
        if weight.dim() == 2:
            nn.init.kaiming_uniform_(weight, 5**0.5)
    return module


class Block(nn.Module):
    """Written out, because Hugging Face's classes run much slower when captured without a mask."""

    def __init__(self, width: int, heads: int, norm_first: bool) -> None:
        super().__init__()
        self.heads, self.norm_first = heads, norm_first
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
        self.first, self.second = nn.LayerNorm(width), nn.LayerNorm(width)

    def attend(self, x: Tensor, mask: Tensor | None) -> Tensor:
        q, k, v = self.qkv(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        y: Tensor = self.out(nn.functional.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2).flatten(2))
        return y

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        x = x + self.attend(self.first(x), mask) if self.norm_first else self.first(x + self.attend(x, mask))
        y: Tensor = x + self.mlp(self.second(x)) if self.norm_first else self.second(x + self.mlp(x))
        return y


class Bert(nn.Module):
    def __init__(self, problem: Encoder) -> None:
        super().__init__()
        self.words = nn.Embedding(VOCABULARY, problem.width)
        self.positions = nn.Parameter(torch.randn(max(512, problem.tokens), problem.width))
        self.norm = nn.LayerNorm(problem.width)
        self.blocks = nn.ModuleList(Block(problem.width, problem.heads, False) for _ in range(problem.layers))

    def forward(self, ids: Tensor, keep: Tensor | None = None) -> Tensor:
        x: Tensor = self.norm(self.words(ids) + self.positions[: ids.shape[1]])
        mask = None if keep is None else keep[:, None, None].bool()
        if mask is not None and torch.onnx.is_in_onnx_export():
            # The exporter would add a boolean mask as float32, which makes a 16-bit file invalid.
            mask = torch.where(mask, 0.0, -torch.inf).to(x.dtype)
        for block in self.blocks:
            x = block(x, mask)
        return x


class Vit(nn.Module):
    def __init__(self, problem: Encoder) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, problem.width, PATCH, PATCH)
        self.token = nn.Parameter(torch.randn(1, 1, problem.width))
        self.positions = nn.Parameter(torch.randn(problem.tokens, problem.width))
        blocks = [Block(problem.width, problem.heads, True) for _ in range(problem.layers)]
        self.blocks = nn.Sequential(*blocks, nn.LayerNorm(problem.width))

    def forward(self, image: Tensor) -> Tensor:
        x = self.patches(image).flatten(2).transpose(1, 2)
        y: Tensor = self.blocks(torch.cat([self.token.expand(x.shape[0], -1, -1), x], 1) + self.positions)
        return y
