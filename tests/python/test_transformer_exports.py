"""What PyTorch's two exporters write for encoders, judged by the modules themselves."""

from collections import Counter

import pytest
import torch
from torch import nn
from torch.nn import functional

import fusible
from models import assert_close

pytestmark = pytest.mark.filterwarnings("ignore")
WIDTH, HEADS, LAYERS = 32, 4, 2


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.k, self.v, self.out, self.up, self.down = (nn.Linear(WIDTH, WIDTH) for _ in range(6))
        self.first_norm, self.second_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)

    def forward(self, x, mask):
        q, k, v = (
            layer(x).view(*x.shape[:2], -1, WIDTH // HEADS).transpose(1, 2) for layer in (self.q, self.k, self.v)
        )
        mixed = functional.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2).flatten(2)
        x = self.first_norm(x + self.out(mixed))
        return self.second_norm(x + self.down(functional.gelu(self.up(x))))


class SentenceEncoder(nn.Module):
    """Its positions and its mask are written as Hugging Face's BERT writes them."""

    def __init__(self):
        super().__init__()
        self.words, self.places, self.norm = nn.Embedding(50, WIDTH), nn.Embedding(64, WIDTH), nn.LayerNorm(WIDTH)
        self.register_buffer("positions", torch.arange(64)[None])
        self.blocks = nn.ModuleList(Block() for _ in range(LAYERS))

    def forward(self, tokens):
        batch, length = tokens.shape
        x = self.norm(self.words(tokens) + self.places(self.positions[:, :length]))
        real, places = tokens > 0, torch.arange(length)
        mask = (places.view(1, 1, -1, 1) >= 0) & real[torch.arange(batch).view(-1, 1, 1, 1), places.view(1, 1, 1, -1)]
        for block in self.blocks:
            x = block(x, mask)
        keep = real.unsqueeze(-1).expand(x.shape).float()
        return (x * keep).sum(1) / keep.sum(1).clamp(min=1e-9)


class ImageEncoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches = nn.Conv2d(3, WIDTH, 4, 4)
        self.token = nn.Parameter(torch.randn(1, 1, WIDTH))
        layer = nn.TransformerEncoderLayer(WIDTH, HEADS, 48, activation="gelu", batch_first=True, norm_first=True)
        self.layers = nn.TransformerEncoder(layer, LAYERS)

    def forward(self, image):
        patches = self.patches(image).flatten(2).transpose(1, 2)
        return self.layers(torch.cat([self.token.expand(image.shape[0], -1, -1), patches], 1))


def padded(batch, length):
    return torch.randint(1, 50, (batch, length)) * (torch.arange(length) < torch.randint(1, length + 1, (batch, 1)))


def check(module, calls, axes, dynamo, path, device):
    """Returns how many steps of each kind there are before a GPU joins any, and how many packs an H100 adds."""
    if dynamo:
        sizes = {"dynamic_shapes": (dict.fromkeys(axes, torch.export.Dim.DYNAMIC),)}
    else:
        sizes = {"dynamic_axes": {"x": {axis: f"size{axis}" for axis in axes}}, "opset_version": 16}
    names = {"input_names": ["x"], "output_names": ["y"]}
    torch.onnx.export(module.eval(), (calls[0],), path, dynamo=dynamo, verbose=False, **names, **sizes)
    engine = fusible.compile(path, device=device)
    for x in calls:
        assert_close(engine.run({"x": x.numpy()}), {"y": module(x).detach().numpy()})
    shapes = {"x": tuple(calls[0].shape)}
    apart, steps = (fusible.explain(path, target=name, shapes=shapes).to_dict()["steps"] for name in ("cpu", "h100"))
    assert {step["precision"] for step in steps if step["kind"] in ("gemm", "attention")} == {"fp16"}
    kinds = Counter(step["kind"] for step in apart) + Counter(
        "pack" for step in steps if step["name"].startswith("pack")
    )
    assert len(steps) <= kinds.total()
    return kinds


@pytest.mark.parametrize("dynamo", [False, True])
def test_sentence_encoder(tmp_path, device, dynamo):
    torch.manual_seed(0)
    calls = [padded(3, 7), padded(1, 1), padded(5, 64)]
    kinds = check(SentenceEncoder(), calls, [0, 1], dynamo, tmp_path / "model.onnx", device)
    assert kinds.pop("pointwise") <= 2
    assert kinds == {"attention": LAYERS, "gemm": 4 * LAYERS, "reduce": 2 * LAYERS + 2}


@pytest.mark.parametrize("dynamo", [False, True])
def test_image_encoder(tmp_path, device, dynamo):
    torch.manual_seed(0)
    calls = [torch.randn(batch, 3, 8, 12) for batch in (2, 1, 5)]
    kinds = check(ImageEncoder(), calls, [0], dynamo, tmp_path / "model.onnx", device)
    assert kinds == {"pack": 1, "copy": 1, "attention": LAYERS, "gemm": 4 * LAYERS + 1, "reduce": 2 * LAYERS}
