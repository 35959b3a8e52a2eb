"""Why is a FLUX layer slower through one front end? The figures of docs/study-flux.md. It needs a GPU."""

from collections.abc import Callable, Mapping
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

import fusible
from studies import in_cuda_graph, print_table, start, time_ms

WIDTH, HEADS, TEXT_TOKENS, ALL_TOKENS = 3072, 24, 512, 4608
Spelling = Callable[..., Tensor]


class Spelled(nn.Module):
    """A function of the inputs, and then of these weights."""

    def __init__(self, spelling: Spelling, weights: list[Tensor]) -> None:
        super().__init__()
        self.spelling, self.weights = spelling, nn.ParameterList(weights)

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.spelling(*inputs, *self.weights)


def addmm_with_everything(x: Tensor, w: Tensor, b: Tensor) -> Tensor:
    rows = x.reshape(-1, x.shape[-1]).float()
    sums = rows @ w.t().contiguous().float()
    y = sums * torch.ones_like(sums) + b.float().expand_as(sums).contiguous() * torch.ones_like(sums)
    return y.to(x.dtype).reshape(*x.shape[:-1], -1)


def decomposed(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    scores: Tensor = q @ k.mT * q.shape[-1] ** -0.5
    return (scores + q.new_zeros(scores.shape[-2:])).softmax(-1) @ v


linear, attend = functional.linear, functional.scaled_dot_product_attention
LINEAR: dict[str, Spelling] = {
    "The plain layer": linear,
    "Input and result cast to float32 and back": lambda x, w, b: (
        linear(x.float().to(x.dtype), w, b).float().to(x.dtype)
    ),
    "Product and bias multiplied by 1": lambda x, w, b: linear(x, w) * 1.0 + b * 1.0,
    "Bias broadcast to a full tensor": lambda x, w, b: linear(x, w) + b.expand(*x.shape[:-1], -1).contiguous(),
    "Weights transposed and broadcast": lambda x, w, b: x @ w.t().expand(len(x), -1, -1).contiguous() + b,
    "Operands cast to float32": lambda x, w, b: linear(x.float(), w.float(), b.float()).to(x.dtype),
    "All of these": addmm_with_everything,
}
ATTENTION: dict[str, Spelling] = {
    "No bias": attend,
    "A bias of zeros": lambda q, k, v: attend(q, k, v, q.new_zeros(q.shape[-2], k.shape[-2])),
    "Decomposed, with a bias of zeros": decomposed,
}


def compare_spellings(spellings: Mapping[str, Spelling], inputs: list[Tensor], weights: list[Tensor]) -> None:
    modules = [Spelled(spelling, weights) for spelling in spellings.values()]
    engines = [fusible.compile(module, inputs) for module in modules]
    signatures = [[step["signature"] for step in engine.plan().to_dict()["steps"]] for engine in engines]
    left_in = time_ms({name: in_cuda_graph(partial(module, *inputs)) for name, module in zip(spellings, modules)})
    removed = time_ms({name: partial(engine, *inputs) for name, engine in zip(spellings, engines)})
    same = ["yes" if own == signatures[0] else "no" for own in signatures]
    rows = zip(spellings, left_in.values(), removed.values(), same)
    print_table(["Spelling", "Left in: PyTorch, ms", "fusible, ms", "The first one's plan"], rows)
    print(engines[-1].plan())


def main() -> None:
    start()
    torch.set_grad_enabled(False)
    torch.backends.cuda.matmul.allow_tf32 = True
    layer = nn.Linear(WIDTH, 4 * WIDTH, dtype=torch.bfloat16)
    compare_spellings(LINEAR, [torch.randn(1, TEXT_TOKENS, WIDTH).bfloat16()], [layer.weight, layer.bias])
    heads = [torch.randn(1, HEADS, ALL_TOKENS, WIDTH // HEADS).bfloat16() for _ in range(3)]
    compare_spellings(ATTENTION, heads, [])


if __name__ == "__main__":
    main()
