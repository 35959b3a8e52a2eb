"""Checks and times attention alone beside cuDNN's, both in a CUDA graph. Exits with 1 if a result is wrong."""

import sys
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

import fusible
import timing

# In one graph, so that its launch does not hide a short kernel's time.
REPEATS = 8


@dataclass(frozen=True)
class Shape:
    batch: int
    heads: int
    queries: int
    keys: int
    size: int
    mask: str = "none"


SHAPES = [
    Shape(1, 12, 197, 197, 64),
    Shape(32, 12, 128, 128, 64),
    Shape(64, 12, 128, 128, 32),
    Shape(8, 16, 512, 512, 64, "padding"),
    Shape(128, 4, 1024, 1024, 64),
    Shape(2, 8, 4096, 77, 40),
    Shape(4, 32, 2048, 2048, 128, "causal"),
    Shape(1, 24, 4608, 4608, 128),
    Shape(1, 8, 16384, 16384, 128),
    Shape(16, 8, 1024, 1024, 256),
    Shape(1, 8, 1, 8192, 128),
    Shape(1, 32, 1, 4096, 128),
    Shape(64, 8, 1, 4096, 128),
    Shape(1, 12, 1, 1024, 64),
    Shape(2, 4, 16, 16384, 64),
]


class Attention(nn.Module):
    def __init__(self, is_causal: bool) -> None:
        super().__init__()
        self.is_causal = is_causal

    def forward(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None) -> Tensor:
        return nn.functional.scaled_dot_product_attention(q, k, v, mask, is_causal=self.is_causal)


def draw_inputs(shape: Shape) -> list[Tensor]:
    lengths = (shape.queries, shape.keys, shape.keys)
    inputs = [torch.randn(shape.batch, shape.heads, n, shape.size, device="cuda", dtype=torch.half) for n in lengths]
    if shape.mask == "padding":
        ends = torch.randint(shape.keys // 4, shape.keys + 1, (shape.batch, 1, 1, 1), device="cuda")
        inputs.append(torch.arange(shape.keys, device="cuda") < ends)
    return inputs


def measure(shape: Shape) -> bool:
    module, inputs = Attention(shape.mask == "causal"), draw_inputs(shape)
    engine = fusible.compile(module, tuple(inputs))
    exact = module(*(x[:1, :1].double() if x.is_floating_point() else x[:1] for x in inputs))
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        ours, theirs = (float((f(*inputs)[:1, :1] - exact).norm() / exact.norm()) for f in (engine, module))
        calls = {
            "fusible": timing.in_cuda_graph(lambda: [engine(*inputs) for _ in range(REPEATS)]),
            "cudnn": timing.in_cuda_graph(lambda: [module(*inputs) for _ in range(REPEATS)]),
        }
    us = {name: 1e3 * ms / REPEATS for name, ms in timing.race(calls, timing.cuda_ms, 0.2).items()}
    kernels = "; ".join(step["kernel"] for step in engine.plan().to_dict()["steps"])
    print(
        f"{shape}: {us['fusible']:.1f} us, cuDNN {us['cudnn']:.1f}, ratio {us['cudnn'] / us['fusible']:.2f}, "
        f"error {ours:.1e}, cuDNN's {theirs:.1e}; {kernels}",
        flush=True,
    )
    return ours <= 1.5 * theirs


if __name__ == "__main__":
    torch.manual_seed(0)
    sys.exit(int(sum(not measure(shape) for shape in SHAPES) > 0))
