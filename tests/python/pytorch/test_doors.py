"""The benchmarks' networks, at small sizes, get the same plan from the module as from its ONNX export."""

import pytest
import torch
from torch.export import Dim

import fusible
import networks
from modules import signatures
from problems import find_workloads

PROBLEMS = [
    "lstm-i20-h32-l2-d2-b3-t5-f32",
    "gru-i20-h32-l2-d1-b3-t5-f16",
    "encoder-w64-h2-l2-b3-t24-f16",
    "encoder-w64-h2-l2-b3-t24-f32",
    "bert-w64-h2-l2-b1-t24-f16",
    "padded-w64-h2-l2-b3-t24-f16",
    "vit-w64-h2-l2-b1-t5-f16",
    "mlp-w64-b16-bf16",
]


@pytest.mark.parametrize("problem", PROBLEMS)
def test_both_front_ends_give_one_plan(problem, tmp_path):
    network = networks.make(find_workloads(problem)[0].problem, "cpu")
    networks.export(network, tmp_path / "model.onnx")
    shapes = {name: x.shape for name, x in network.inputs.items()}
    from_onnx = fusible.explain(tmp_path / "model.onnx", target="h100", shapes=shapes)
    batch = [{0: Dim("batch")}] * len(shapes)
    from_module = fusible.explain(network.module, tuple(network.inputs.values()), dynamic_shapes=batch, target="h100")
    # PyTorch gives zeros for a row whose keys are all masked, and the older exporter's graph gives NaN.
    assert [step.removesuffix(" zeroes masked rows") for step in signatures(from_module)] == signatures(from_onnx)


@pytest.mark.parametrize("problem", PROBLEMS[:2])
@pytest.mark.filterwarnings("ignore")
def test_the_zero_states_of_a_static_export_change_no_plan(problem, tmp_path):
    network = networks.make(find_workloads(problem)[0].problem, "cpu")
    inputs = tuple(network.inputs.values())
    torch.onnx.export(network.module, inputs, tmp_path / "model.onnx", dynamo=False)
    from_onnx = fusible.explain(tmp_path / "model.onnx", target="h100")
    assert signatures(fusible.explain(network.module, inputs, target="h100")) == signatures(from_onnx)
