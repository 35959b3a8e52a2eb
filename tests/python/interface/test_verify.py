import json

import numpy as np
import pytest
import torch

import fusible
import quantized
import samples
import stacks
from models import normal, save
from samples import assert_names, sequences


def first_bad(verification):
    report = verification.to_dict()
    assert not verification
    step = report["steps"][report["first_bad_step"]]
    assert step["layer"] in report["verdict"]
    return step["layer"], step["finding"], step["is_in_reference"]


def test_every_step_of_a_right_model_is_good(engine):
    verification = fusible.verify(engine, sequences(3, 7))
    steps = verification.to_dict()["steps"]
    assert verification.passed
    assert {step["finding"] for step in steps if step["name"].startswith(("lstm", "product"))} == {"good"}
    assert all(0 < step["error"] < 1e-3 for step in steps if step["finding"] == "good")


def test_a_target_brings_its_rounding_even_without_a_gpu(command, lstm):
    arguments = ["verify", lstm.path, "--shape", "input=3x7x13", "--json"]
    exact, rounded = (
        json.loads(command(*arguments, *more).stdout) for more in (["--device", "cpu"], ["--target", "h100"])
    )
    assert exact["outputs"][0]["error"] < 1e-6 < 2e-5 < rounded["outputs"][0]["error"] < 1e-3
    assert {step["precision"] for step in rounded["steps"] if step["name"].startswith("lstm")} == {"fp16"}


@pytest.mark.parametrize("options", [{}, {"target": "h100"}], ids=str)
def test_a_module_is_checked_at_each_step(options):
    verification = fusible.verify(stacks.encoder(), torch.randn(2, 9, 64), **options)
    assert verification
    assert {step["finding"] for step in verification.to_dict()["steps"] if "pack" not in step["name"]} == {"good"}


@pytest.mark.filterwarnings("ignore:the quantized model is not valid ONNX")
@pytest.mark.parametrize("form", ["nvfp4", "fp8", "int8", "int4"])
def test_quantized_layers_are_checked_and_named(device, tmp_path, form):
    writer = quantized.Writer(normal(80, 64))
    path = save(writer.model(writer.linear(writer.linear(writer.x, 256, form), 64, form)[0]), tmp_path)
    assert {step["finding"] for step in fusible.verify(path, device=device).to_dict()["steps"]} <= {
        "good",
        "not checked",
    }
    plan = fusible.explain(path, target="h100").to_dict()
    assert plan["parameters"] == pytest.approx(2 * 64 * 256, rel=0.1)
    assert plan["steps"][0]["name"].startswith("quantize") == (form != "int4")


def test_the_first_step_that_overflows_is_named(command, device, tmp_path):
    model = stacks.mlp(tmp_path / "m.onnx", [512] * 6, dtype=np.float16, gain=60)
    assert first_bad(fusible.verify(model, normal(4, 512, dtype=np.float16), device=device)) == (
        "/layers.2",
        "overflow",
        True,
    )
    assert_names(
        command("verify", model, "--device", device, status=1).stdout, ["Failed", "/layers.2", "It overflows float16"]
    )


def test_a_nan_of_the_models_own_is_told_apart(device, tmp_path):
    nodes = "[fine] a = MatMul(x, w) [rows] s = Softmax(a) [less] c = Sub(s, x) [root] r = Sqrt(c) y = MatMul(r, w)"
    model = samples.save(tmp_path / "m.onnx", nodes, {"x": normal(4, 8)}, constants={"w": normal(8, 8)})
    layer, *finding = first_bad(fusible.verify(model, {"x": normal(4, 8)}, device=device))
    assert "root" in layer
    assert finding == ["nan", True]


def test_the_first_step_that_is_off_is_named(tmp_path):
    # The difference of two nearly equal columns loses the bits that their rounding has dropped.
    w = np.float32([[1, 1], [-1, -1]])
    nodes = "[shift] a = Add(x, big) [rows] m = ReduceMax(a, last) [cancel] y = MatMul(a, w)"
    constants = {"w": w, "big": np.float32(500), "last": [1]}
    model = samples.save(tmp_path / "m.onnx", nodes, {"x": normal(64, 2)}, constants=constants)
    assert first_bad(fusible.verify(model, target="h100")) == ("cancel", "off", False)
    assert fusible.verify(model, target="h100", precision="strict")
    assert fusible.verify(model, target="h100", tolerance=0.5)


def test_the_minus_infinity_of_a_mask_is_no_overflow(device, tmp_path):
    model = samples.save(tmp_path / "m.onnx", "y = Log(x)", {"x": normal(3)})
    assert fusible.verify(model, np.float32([0, 1, 2]), device=device)


def test_a_nan_of_the_models_own_stays_so_where_rounding_adds_some(tmp_path):
    inputs = {"x": normal(2000, 64)}
    model = samples.save(tmp_path / "m.onnx", "p = MatMul(x, w) y = Log(p)", inputs, constants={"w": normal(64, 64)})
    assert first_bad(fusible.verify(model, inputs, target="h100"))[1:] == ("nan", True)


def test_a_few_near_ties_do_not_fail_an_argmax(tmp_path):
    inputs, nodes = {"x": normal(5000, 64)}, "p = MatMul(x, w) y = ArgMax<axis = 1>(p)"
    model = samples.save(tmp_path / "m.onnx", nodes, inputs, constants={"w": normal(64, 200, seed=1)})
    verification = fusible.verify(model, inputs, target="h100")
    assert verification
    assert verification.to_dict()["outputs"][0]["error"] > 0
