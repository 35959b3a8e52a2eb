"""A problem as a PyTorch module with seeded random weights, as random inputs, and as an ONNX file."""

import copy
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

import encoders
import flux
import published
from problems import PATCH, VOCABULARY, Encoder, Flux, Mlp, Problem, Published, Recurrent

Inputs = dict[str, Tensor]
"""By their names in the ONNX file, in the module's order. The first axis of each is the batch, but for tables."""

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}


class RecurrentLayers(nn.Module):
    def __init__(self, problem: Recurrent) -> None:
        super().__init__()
        kind = {"lstm": nn.LSTM, "gru": nn.GRU, "rnn": nn.RNN}[problem.cell]
        both = problem.directions == 2
        self.rnn = kind(problem.inputs, problem.hidden, problem.layers, bidirectional=both, batch_first=True)

    def forward(self, x: Tensor) -> Tensor:
        sequence: Tensor = self.rnn(x)[0]
        return sequence


def _make_module(problem: Problem) -> nn.Module:
    match problem:
        case Recurrent():
            return RecurrentLayers(problem)
        case Published():
            return published.ARCHITECTURES[problem.architecture][0]()
        case Mlp(width=width):
            return nn.Sequential(nn.Linear(width, 4 * width), nn.Linear(4 * width, width))
        case Flux():
            return flux.FluxPair(problem.width, problem.heads, problem.spelling)
        case Encoder(form="encoder"):
            return encoders.stock_encoder(problem)
        case Encoder(form="vit"):
            return encoders.Vit(problem)
        case Encoder():
            return encoders.Bert(problem)


def _draw_inputs(problem: Problem) -> Inputs:
    match problem:
        case Recurrent():
            return {"input": torch.randn(problem.batch, problem.steps, problem.inputs)}
        case Published():
            draws = published.ARCHITECTURES[problem.architecture][1]
            return {name: draw(problem.batch) for name, draw in draws.items()}
        case Mlp():
            return {"input": torch.randn(problem.batch, problem.width)}
        case Flux():
            return flux.draw_inputs(problem.width, problem.heads, problem.text, problem.image)
        case Encoder(form="encoder"):
            return {"input": torch.rand(problem.batch, problem.tokens, problem.width)}
        case Encoder(form="vit"):
            side = PATCH * problem.patches_a_side
            return {"image": torch.randn(problem.batch, 3, side, side)}
        case Encoder(batch=batch, tokens=tokens):
            inputs = {"ids": torch.randint(VOCABULARY, (batch, tokens))}
            if problem.form == "padded":
                lengths = torch.randint(max(1, tokens // 4), tokens + 1, (batch, 1))
                inputs["keep"] = (torch.arange(tokens) < lengths).long()
            return inputs


def _floats_to(dtype: torch.dtype, inputs: Inputs) -> Inputs:
    types = dict.fromkeys(flux.TABLES, torch.promote_types(dtype, torch.float32))
    return {name: x.to(types.get(name, dtype)) if x.is_floating_point() else x for name, x in inputs.items()}


def draw_inputs(problem: Problem, device: str) -> Inputs:
    with torch.device(device):
        return _floats_to(DTYPES[problem.dtype], _draw_inputs(problem))


@dataclass(frozen=True)
class Network:
    """A module with the inputs to call it on."""

    module: nn.Module
    inputs: Inputs

    def __call__(self) -> Tensor:
        output: Tensor = self.module(*self.inputs.values())
        return output

    def on_rows(self, rows: Tensor) -> "Network":
        return Network(self.module, {name: x if name in flux.TABLES else x[rows] for name, x in self.inputs.items()})

    def converted(self, dtype: torch.dtype) -> "Network":
        module = copy.deepcopy(self.module).to(dtype)
        if isinstance(module, RecurrentLayers | published.PyanNet):
            module.rnn.flatten_parameters()  # cuDNN wants the weights in one block.
        return Network(module, _floats_to(dtype, self.inputs))


def make(problem: Problem, device: str) -> Network:
    torch.manual_seed(0)
    with torch.device(device):
        module = _make_module(problem)
    inputs = draw_inputs(problem, device)
    for vector in module.parameters():  # Trained biases are not zero, nor gains one.
        if vector.dim() == 1:
            vector.data += 0.05 * torch.randn_like(vector)
    return Network(module.eval().to(DTYPES[problem.dtype]).requires_grad_(False), inputs)


@contextmanager
def traceable_attention() -> Iterator[None]:
    """PyTorch's fast path makes an encoder layer one op, which neither its exporter nor its compiler sees into."""
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(True)


def export(network: Network, path: Path) -> None:
    """The batch is dynamic, and so is a recurrent network's time, so a corner of the inputs is enough to trace."""
    if isinstance(network.module, flux.FluxPair):
        # The older exporter has no RMSNorm, and the newer one has not the op that it is on a GPU.
        on_host = copy.deepcopy(network.module).cpu()
        torch.onnx.export(on_host, tuple(x.cpu() for x in network.inputs.values()), path, verbose=False)
        return
    if isinstance(network.module, RecurrentLayers):
        axes, opset, corners = {0: "batch", 1: "time"}, 14, [x[:1, :1] for x in network.inputs.values()]
    else:
        axes, opset, corners = {0: "batch"}, 20, [x[:2] for x in network.inputs.values()]
    with warnings.catch_warnings(action="ignore"), traceable_attention():
        torch.onnx.export(
            network.module,
            tuple(x.contiguous() for x in corners),
            path,
            input_names=list(network.inputs),
            output_names=["output"],
            dynamic_axes=dict.fromkeys([*network.inputs, "output"], axes),
            opset_version=opset,
            dynamo=False,
        )
