"""What the case studies share: the benchmarks' timing and quantized models, and tables."""

import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

import torch

sys.path.append(str(Path(__file__).resolve().parents[1] / "benchmarks"))
from quantized import build, build_mlp, error_of, make_mlp
from quantized_layers import Writer
from timing import Call, cuda_ms, in_cuda_graph, race

__all__ = [
    "Call",
    "Writer",
    "build",
    "build_mlp",
    "error_of",
    "in_cuda_graph",
    "make_mlp",
    "print_table",
    "start",
    "time_ms",
]


def start() -> None:
    """Seeds PyTorch, and puts its new tensors on the GPU."""
    if not torch.cuda.is_available():
        sys.exit("This study measures a GPU, and PyTorch finds none.")
    torch.manual_seed(0)
    torch.set_default_device("cuda")
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}")


def time_ms(calls: Mapping[str, Call], seconds: float = 0.5) -> dict[str, float]:
    """The median time of each call, over rounds in which they take turns."""
    return race(calls, cuda_ms, seconds)


def print_table(titles: list[str], rows: Iterable[Iterable[object]]) -> None:
    """As Markdown, with floats to three digits."""
    print(f"\n| {' | '.join(titles)} |\n{'|---' * len(titles)}|")
    for row in rows:
        print(f"| {' | '.join(f'{cell:.3g}' if isinstance(cell, float) else str(cell) for cell in row)} |")
    print()
