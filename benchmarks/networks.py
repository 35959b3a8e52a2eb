"""A problem as a PyTorch module with seeded random weights, and as an ONNX file."""

import copy
import warnings
from pathlib import Path

import torch
from torch import nn

from problems import Problem


class Recurrent(nn.Module):
    def __init__(self, problem: Problem) -> None:
        super().__init__()
        kind = {"lstm": nn.LSTM, "gru": nn.GRU, "rnn": nn.RNN}[problem.cell]
        both = problem.directions == 2
        self.rnn = kind(problem.inputs, problem.hidden, problem.layers, bidirectional=both, batch_first=True)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        sequence: torch.Tensor = self.rnn(x)[0]
        return sequence

    def converted(self, dtype: torch.dtype) -> "Recurrent":
        """A copy in another type, with its weights in the one block that cuDNN wants."""
        module = copy.deepcopy(self).to(dtype)
        module.rnn.flatten_parameters()
        return module


def make(problem: Problem, device: str) -> tuple[Recurrent, torch.Tensor]:
    """The module and its input."""
    torch.manual_seed(0)
    with torch.device(device):
        module = Recurrent(problem)
        x = torch.randn(problem.batch, problem.steps, problem.inputs)
    for vector in module.parameters():  # Trained biases are not zero.
        if vector.dim() == 1:
            vector.data += 0.05 * torch.randn_like(vector)
    dtype = torch.float16 if problem.bits == 16 else torch.float32
    return module.eval().to(dtype).requires_grad_(False), x.to(dtype)


def export(module: Recurrent, x: torch.Tensor, path: Path) -> None:
    """Batch and time are dynamic, so one element of each is enough to trace."""
    axes = {0: "batch", 1: "time"}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module,
            (x[:1, :1].contiguous(),),
            path,
            input_names=["input"],
            output_names=["output"],
            dynamic_axes={"input": axes, "output": axes},
            opset_version=14,
            dynamo=False,
        )
