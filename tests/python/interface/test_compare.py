import json

import pytest
import torch

import fusible
import stacks
from samples import assert_names

PREDICTED = ["--target", "h100", "--shape", "x=8192x512"]


@pytest.fixture
def narrow(tmp_path):
    return stacks.mlp(tmp_path / "narrow.onnx", [512, 512, 512, 512])


@pytest.fixture
def wide(tmp_path):
    return stacks.mlp(tmp_path / "wide.onnx", [512, 512, 512, 4096])


def test_the_wider_layer_gets_the_blame(command, narrow, wide):
    comparison = json.loads(command("compare", narrow, wide, *PREDICTED, "--json").stdout)
    first, second = (plan["predicted_us"] for plan in comparison["plans"])
    assert sum(difference["added_us"] for difference in comparison["differences"]) == pytest.approx(second - first)
    assert comparison["differences"][0]["layer"] == "/layers.2"
    sentences = comparison["sentences"]
    assert sentences[0].startswith(f"wide.onnx takes {second / first:.2f} times as long as narrow.onnx")
    assert_names(sentences[-1], ["/layers.2", "34.4 GFLOP against 4.29 GFLOP"])
    assert command("compare", narrow, wide, *PREDICTED).stdout.splitlines()[-len(sentences) :] == sentences


def test_one_model_under_other_names_has_the_same_steps(narrow, tmp_path):
    renamed = stacks.mlp(tmp_path / "renamed.onnx", [512] * 4, ["/a", "/b", "/c"])
    comparison = fusible.compare(narrow, renamed, target="h100", shapes={"x": (64, 512)})
    assert_names(comparison.sentences, ["about as long", "Both run the same"])
    assert [each for each in comparison.to_dict()["differences"] if each["added_us"] != 0] == []


def test_two_precisions_or_targets_of_one_model(command, narrow):
    text = command("compare", narrow, *PREDICTED, "--precision", "auto,strict").stdout
    assert_names(text, ["narrow.onnx in precision strict takes", "fp32 against tf32", "about the same work"])
    text = command("compare", narrow, "--shape", "x=8192x512", "--target", "h100,l4").stdout
    assert_names(text, ["narrow.onnx for l4 takes", "estimated against", "the l4 multiplies at"])
    in_python = fusible.compare(narrow, target="h100", second_options={"target": "l4"}, shapes={"x": (8192, 512)})
    assert in_python.sentences[1] in text


def test_times_are_measured_unless_a_target_is_given(command, narrow, wide, device):
    comparison = json.loads(command("compare", narrow, wide, "--device", device, "--seconds", "0", "--json").stdout)
    assert all(plan["measured_us"] > 0 for plan in comparison["plans"])


def test_a_sweep_marks_where_the_order_flips():
    width, sizes = 256, [64, 256, 1024, 4096, 16384, 65536]
    lstm = torch.nn.LSTM(width, width, 3, batch_first=True)
    models, x = (stacks.encoder(width), lstm), torch.zeros(8, 64, width)
    options = {"dynamic_shapes": [{1: torch.export.Dim("tokens")}], "target": "h100"}
    comparison = fusible.compare(*models, x, sweep=("tokens", sizes), names=("encoder", "lstm"), **options)
    sweep = comparison.to_dict()["sweep"]
    [crossing] = sweep["crossings"]
    assert [ours < theirs for ours, theirs in zip(*sweep["time_us"])] == [size < crossing for size in sizes]
    assert comparison.sentences[-1] == f"encoder is the faster at tokens 64, and lstm from about {crossing:.0f}."
    assert "they cross" in str(comparison)


def test_a_sweep_takes_an_input_and_an_axis(command, narrow, wide):
    text = command("compare", narrow, wide, "--target", "h100", "--sweep", "x:0=4096,64,512").stdout
    assert text.endswith("narrow.onnx is the faster for x:0 from 64 to 4096: they do not cross.\n")


def test_a_sweep_takes_each_models_own_name_and_says_what_stays_1(command, narrow, lstm):
    result = command("compare", narrow, lstm.path, "--target", "h100", "--sweep", "rows,time=8,64", "--json")
    assert json.loads(result.stdout)["plans"][1]["steps"][-1]["dependent_steps"] == 64
    assert "'input' is [batch, time, 13] and there is no --shape" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("", 2, ["two models"]),
        ("--target h100,l4,a100", 2, ["one value or two"]),
        ("--precision auto,exact", 2, ["no precision 'exact'"]),
        ("wide.onnx --sweep rows=4", 2, ["two or more"]),
        ("wide.onnx --sweep rows=4,many", 2, ["positive sizes"]),
        ("wide.onnx --sweep time=4,8", 1, ["narrow.onnx", "no dynamic size 'time'", "rows (x:0)"]),
        ("wide.onnx --shape y=4x512", 1, ["'y'"]),
        ("missing.onnx", 1, ["missing.onnx"]),
    ],
)
def test_a_refusal_names_its_cause(command, narrow, wide, arguments, status, words):
    assert_names(command("compare", narrow.name, *arguments.split(), status=status).stderr, words)
