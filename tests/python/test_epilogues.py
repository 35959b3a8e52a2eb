"""What follows a linear layer runs in its epilogue: per-head norms, rotary embeddings and gates."""

import pytest
import torch
from torch import nn
from torch.nn import functional

import fusible
from models import assert_close

pytestmark = pytest.mark.filterwarnings("ignore")
WIDTH, TOKENS = 192, 37


def rotate_pairs(x, cos, sin):
    even, odd = x.unflatten(-1, (-1, 2)).unbind(-1)
    return x * cos + torch.stack([-odd, even], -1).flatten(-2) * sin


def rotate_halves(x, cos, sin):
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


def rotate_every_second(x, cos, sin):
    return x * cos + torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2) * sin


def turn_pairs(x, cos, sin):
    even, odd = x.unflatten(-1, (-1, 2)).unbind(-1)
    return torch.stack([even * cos - odd * sin, even * sin + cos * odd], -1).flatten(-2)


def turn_halves(x, cos, sin):
    first, second = x.chunk(2, -1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


def partly(rotate):
    return lambda x, cos, sin: torch.cat([rotate(x[..., :16], cos, sin), x[..., 16:]], -1)


class Attention(nn.Module):
    def __init__(self, size, rotate, norm, is_packed):
        super().__init__()
        self.size, self.rotate, self.is_packed = size, rotate, is_packed
        self.layers = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(3))
        self.packed = nn.Linear(WIDTH, 3 * WIDTH)
        self.norms = nn.ModuleList(norm(size) for _ in range(2))
        for weight in self.norms.parameters():
            nn.init.uniform_(weight, 0.5, 1.5)

    def forward(self, x, cos, sin):
        parts = self.packed(x).chunk(3, -1) if self.is_packed else [layer(x) for layer in self.layers]
        q, k, v = (part.unflatten(-1, (-1, self.size)).transpose(1, 2) for part in parts)
        q, k = (self.rotate(norm(heads), cos, sin) for norm, heads in zip(self.norms, (q, k)))
        return functional.scaled_dot_product_attention(q, k, v)


class Gate(nn.Module):
    def __init__(self, is_packed, bias=False):
        super().__init__()
        self.is_packed = is_packed
        self.gate, self.up, self.packed = (nn.Linear(WIDTH, size, bias) for size in (328, 328, 656))

    def forward(self, x):
        gate, up = self.packed(x).chunk(2, -1) if self.is_packed else (self.gate(x), self.up(x))
        return functional.silu(gate) * up


class Norm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.layer, self.norm = nn.Linear(WIDTH, width), nn.LayerNorm(width)

    def forward(self, x):
        return self.norm(self.layer(x))


@pytest.fixture
def steps_of(tmp_path, device):
    """Checks a module's export, and returns its steps for a large batch."""

    def check(module, *tables, dtype=torch.float16, target="h100"):
        torch.manual_seed(0)
        inputs = {"x": torch.randn(3, TOKENS, WIDTH)} | dict(zip(["cos", "sin"], tables))
        inputs = {name: x.to(dtype) for name, x in inputs.items()}
        path = tmp_path / "model.onnx"
        names = {"input_names": list(inputs), "output_names": ["y"], "dynamic_axes": {"x": {0: "batch"}}}
        torch.onnx.export(module.to(dtype), tuple(inputs.values()), path, opset_version=20, dynamo=False, **names)
        right = module.double()(*(x.double() for x in inputs.values())).detach().to(dtype)
        got = fusible.compile(path, device=device).run({name: x.numpy() for name, x in inputs.items()})
        assert_close(got, {"y": right.numpy()})
        return fusible.explain(path, target=target, shapes={"x": (512, TOKENS, WIDTH)}).to_dict()["steps"]

    return check


class RootMeanSquare(nn.LayerNorm):
    def forward(self, x):
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5) * self.weight


@pytest.mark.parametrize("target", ["h100", "a100"])
@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize(
    ("size", "rotate", "norm"),
    [(64, rotate_pairs, RootMeanSquare), (32, rotate_halves, nn.LayerNorm), (64, rotate_halves, nn.Identity)],
)
def test_head_norms_and_rotary_need_no_step(steps_of, size, rotate, norm, is_packed, target):
    angles = torch.arange(TOKENS * size).view(TOKENS, size) * 0.37
    steps = steps_of(Attention(size, rotate, norm, is_packed), angles.cos(), angles.sin(), target=target)
    assert [step["kind"] for step in steps] == ["gemm", "attention"]


@pytest.mark.parametrize(
    ("rotate", "columns"),
    [
        (rotate_every_second, 64),
        (turn_pairs, 32),
        (turn_halves, 32),
        (partly(rotate_halves), 16),
        (partly(rotate_every_second), 16),
        (partly(turn_pairs), 8),
    ],
)
def test_other_spellings_of_rotary_need_no_step(steps_of, rotate, columns):
    angles = torch.arange(TOKENS * columns).view(TOKENS, columns) * 0.37
    steps = steps_of(Attention(64, rotate, RootMeanSquare, is_packed=False), angles.cos(), angles.sin())
    assert [step["kind"] for step in steps] == ["gemm", "attention"]


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_a_gate_and_its_values_are_one_product(steps_of, is_packed, bias, dtype):
    assert [step["kind"] for step in steps_of(Gate(is_packed, bias), dtype=dtype)] == ["gemm"]


def test_one_or_two_layers_for_a_gate_get_one_plan(steps_of):
    packed, apart = ([step["signature"] for step in steps_of(Gate(is_packed))] for is_packed in (True, False))
    assert packed == apart


@pytest.mark.parametrize(("width", "target"), [(384, "h100"), (256, "a100")])
def test_a_norm_joins_its_product(steps_of, width, target):
    assert [step["kind"] for step in steps_of(Norm(width), target=target)] == ["gemm"]


@pytest.mark.parametrize(("width", "target", "limit"), [(2056, "h100", 2048), (264, "a100", 256)])
def test_a_norm_that_cannot_join_says_why(steps_of, width, target, limit):
    _, norm = steps_of(Norm(width), target=target)
    assert any("not fused" in note and str(limit) in note for note in norm["notes"])


class PartOfNorm(Norm):
    def forward(self, x):
        return super().forward(x)[..., :128].tanh()


def test_blocks_that_share_a_row_all_run_one_program(steps_of):
    assert [step["kind"] for step in steps_of(PartOfNorm(256))] == ["gemm", "pointwise"]


class WeighedRotary(nn.Module):
    """Its partners are read before a reduction that does not need them."""

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(WIDTH, 64)

    def forward(self, x, cos, sin):
        return rotate_halves(self.layer(x), cos, sin) * x[..., :64].softmax(-1)


def test_a_partner_before_a_reduction(steps_of):
    angles = torch.arange(TOKENS * 64).view(TOKENS, 64) * 0.37
    assert [step["kind"] for step in steps_of(WeighedRotary(), angles.cos(), angles.sin())] == ["gemm"]
