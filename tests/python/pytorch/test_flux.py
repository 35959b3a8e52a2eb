"""FLUX gets one plan, whatever its spelling and its front end."""

import copy
import runpy
import sys
import warnings
from pathlib import Path

import diffusers
import pytest
import torch
from torch.export import Dim

import flux
import fusible
from modules import kinds, on, signatures

WIDTH, HEADS, TEXT, IMAGE = 256, 2, 24, 40


def make_pair(spelling, batch=1):
    inputs = flux.draw_inputs(WIDTH, HEADS, TEXT, IMAGE, batch)
    inputs = [x if name in flux.TABLES else x.bfloat16() for name, x in inputs.items()]
    module = flux.FluxPair(WIDTH, HEADS, spelling)
    for gain in (weight for name, weight in module.named_parameters() if "norm" in name):
        gain.data.normal_(1, 0.1)
    return module.bfloat16().eval(), tuple(inputs)


def make_transformer(doubles, singles, batch=1, image=IMAGE):
    sizes = {"num_attention_heads": HEADS, "joint_attention_dim": 32, "pooled_projection_dim": 16}
    module = diffusers.FluxTransformer2DModel(num_layers=doubles, num_single_layers=singles, **sizes)
    shapes = {"hidden_states": (image, 64), "encoder_hidden_states": (TEXT, 32), "pooled_projections": (16,)}
    inputs = {name: torch.randn(batch, *shape) for name, shape in shapes.items()}
    positions = {"img_ids": torch.randint(9, (image, 3)), "txt_ids": torch.zeros(TEXT, 3)}
    inputs |= {"timestep": torch.full([batch], 0.5), **positions}
    return module.bfloat16().eval(), {name: x.bfloat16() for name, x in inputs.items()}


def error_of(got, exact):
    return float((got.double() - exact).norm() / exact.norm())


def steps_of(plan, source):
    return [step for step in plan.to_dict()["steps"] if any(source in name for name in step["sources"])]


@pytest.fixture(scope="module")
def pair_plan():
    return fusible.explain(*make_pair("sdpa"), target="h100")


@pytest.mark.parametrize("spelling", flux.SPELLINGS[1:])
def test_spellings_get_the_same_signatures(pair_plan, spelling):
    assert signatures(fusible.explain(*make_pair(spelling), target="h100")) == signatures(pair_plan)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_program_in_core_aten_gets_the_same_signatures(pair_plan):
    program = torch.export.export(*make_pair("sdpa")).run_decompositions()
    assert signatures(fusible.explain(program, target="h100")) == signatures(pair_plan)


@pytest.mark.parametrize(("spelling", "opset"), [("sdpa", 20), ("sdpa", 23), ("decomposed", 23), ("addmm", 20)])
def test_the_onnx_export_gets_the_same_signatures(pair_plan, spelling, opset, tmp_path):
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(*make_pair(spelling), tmp_path / "pair.onnx", opset_version=opset, verbose=False)
    assert signatures(fusible.explain(tmp_path / "pair.onnx", target="h100")) == signatures(pair_plan)


@pytest.mark.parametrize("batch", [1, 3])
def test_the_streams_join_without_copies(device, batch):
    module, inputs = on(device, make_pair("sdpa", batch))
    plan = fusible.explain(module, inputs, target="h100")
    assert "copy" not in kinds(plan)
    assert len(steps_of(plan, "modulation/")) == 1
    exact = copy.deepcopy(module).double()(*(x.double() for x in inputs))
    got = fusible.compile(module, inputs, device=device)(*inputs)
    assert error_of(got, exact) <= 1.5 * error_of(module(*inputs), exact)


def test_a_block_is_planned_alike_alone_and_in_a_deeper_model():
    plans = [fusible.explain(*make_transformer(*blocks), target="h100") for blocks in ((1, 1), (3, 2))]
    products = [step["signature"] for plan in plans for step in steps_of(plan, "ff_context.net.0.proj")]
    assert products == products[:1] * 4
    assert len(steps_of(plans[1], ".linear/linear")) == 1
    assert "copy" not in [step["kind"] for step in steps_of(plans[1], "transformer_blocks")]


def test_the_transformer_of_diffusers_matches_eager(device):
    module, inputs = on(device, make_transformer(2, 2, batch=2))
    tokens = Dim("tokens")
    engine = fusible.compile(
        module, inputs, dynamic_shapes={"hidden_states": {1: tokens}, "img_ids": {0: tokens}}, device=device
    )
    for call in (inputs, on(device, make_transformer(0, 0, batch=2, image=7)[1])):
        exact = copy.deepcopy(module).double()(**{name: x.double() for name, x in call.items()}).sample
        assert error_of(engine(**call).sample, exact) <= 1.5 * error_of(module(**call).sample, exact)


@pytest.mark.parametrize("precision", ["auto", "fp8"])
def test_the_example_runs_a_pipeline(precision, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["flux_pipeline.py", "--precision", precision])
    runpy.run_path(Path(__file__).parents[3] / "examples" / "flux_pipeline.py", run_name="__main__")
    assert "the latents differ" in capsys.readouterr().out
