import json
import os
import pty
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import fusible
import samples
import stacks
from samples import assert_names, sequences


def table_of(text):
    return text.split("layer\n", 1)[1].split("\n\n")[0].splitlines()


@pytest.mark.parametrize("target", ["h100", "cpu"])
def test_flops_agree_with_hand_counts(lstm, target):
    batch, tokens, width, layers = 2, 512, 256, 3
    plan = fusible.explain(stacks.encoder(width, layers), torch.zeros(batch, tokens, width), target=target).to_dict()
    assert plan["flops"] == pytest.approx(batch * tokens * layers * width * (24 * width + 4 * tokens), rel=0.02)
    assert plan["parameters"] == sum(weight.numel() for weight in stacks.encoder(width, layers).parameters())
    plan = fusible.explain(lstm.path, target=target, shapes={"input": (4, 9, 13)}).to_dict()
    assert plan["flops"] == pytest.approx(2 * 4 * 9 * 2 * 4 * 32 * (13 + 32 + 64 + 32), rel=0.02)
    assert [step["dependent_steps"] for step in plan["steps"] if step["kind"] == "rnn"] == [9, 9]
    assert plan["is_estimate"] == (target != "h100")


@pytest.mark.parametrize("window", [3, 50])
def test_overlapping_windows_count_each_element_once(window):
    plan = fusible.explain(torch.nn.MaxPool1d(window, stride=1), torch.zeros(1, 1, 1000), target="h100").to_dict()
    assert [step["bytes"] for step in plan["steps"]] == [4 * (1000 + 1001 - window)]


def assert_every_node_is_explained(path, **options):
    return stacks.reasons_for_all_nodes(path, fusible.explain(path, **options))


@pytest.mark.parametrize("target", ["h100", "cpu"])
def test_every_node_is_in_a_step_or_removed(lstm, tmp_path, target):
    assert_every_node_is_explained(lstm.path, target=target)
    nodes = """[same] a = Identity(x) [idle] d = Dropout(a) [zeros] z = ConstantOfShape(size) [plus] s = Add(d, z)
        [unused] u = Exp(x) [kept] y = Tanh(s)"""
    path = samples.save(
        tmp_path / "m.onnx", nodes, {"x": np.zeros(3, np.float32)}, outputs=["y"], constants={"size": [3]}
    )
    reasons = assert_every_node_is_explained(path, target=target)
    assert [reasons[name] for name in ("idle", "plus", "unused")] == [
        "changes no value",
        "added a tensor of zeros",
        "no output needs it",
    ]


def test_repeated_layers_fold_and_steps_say_what_they_hold():
    plan = fusible.explain(stacks.encoder(512, layers=12), torch.zeros(1, 128, 512), target="h100")
    steps = plan.to_dict()["steps"]
    assert len(table_of(str(plan))) < 15 < 12 * 6 <= len(steps)
    assert_names(plan, ["layers.{0..11}.linear2", "not fused into the product before it"])
    assert "layer norm" in steps[-1]["fused"]
    assert steps[-1]["after"] == [len(steps) - 2]


def test_a_layer_made_eight_times_wider_is_the_top_line(command, device, tmp_path):
    # The other layers share a row, and together they take longer.
    model = stacks.mlp(tmp_path / "m.onnx", [512] * 21 + [4096])
    arguments = [model, "--shape", "x=1024x512", "--device", device]
    top, *others = table_of(command("profile", *arguments, "--seconds", "0").stdout)
    assert top.endswith(" /layers.20")
    assert len(others) < 6
    assert "The slowest step is /layers.20: product" in command("explain", *arguments).stdout


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = torch.nn.Linear(320, 640), torch.nn.Linear(640, 320)

    def forward(self, x):
        return x + self.down(self.up(x).relu())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [True, False], ids=["named by the Dynamo exporter", "unnamed"])
def test_layers_have_their_modules_names_where_nodes_do_not(dynamo, tmp_path):
    module, path = torch.nn.Sequential(Block(), Block()).eval(), tmp_path / "m.onnx"
    torch.onnx.export(module, (torch.zeros(8, 320),), path, dynamo=dynamo, verbose=False)
    if not dynamo:
        model = onnx.load(path)
        for node in model.graph.node:
            node.name = ""
        onnx.save(model, path)
    fusible.compile(path, device="cpu").save(tmp_path / "m.engine")
    engine = fusible.load(tmp_path / "m.engine", device="cpu")
    for report in [fusible.explain(path, target="cpu"), engine.plan(), fusible.verify(engine)]:
        assert [step["layer"] for step in report.to_dict()["steps"]] == ["0.up", "0.down", "1.up", "1.down"]
    stacks.reasons_for_all_nodes(path, engine.plan())
    assert "{0..1}.up" in str(engine.plan())


def test_a_profile_is_the_plan_with_times_that_add_up(engine):
    profile = fusible.profile(engine, sequences(3, 50), seconds=0).to_dict()
    plan = engine.plan({"input": (3, 50, 13)}).to_dict()
    assert [step["signature"] for step in profile["steps"]] == [step["signature"] for step in plan["steps"]]
    assert all(step["measured_us"] > 0 for step in profile["steps"])
    assert sum(step["measured_us"] for step in profile["steps"]) == pytest.approx(profile["measured_us"])
    assert sum(step["share"] for step in profile["steps"]) == pytest.approx(1)
    assert sum(group["time_us"] for group in profile["groups"]) == pytest.approx(profile["measured_us"])


def test_a_module_is_profiled_on_its_example(device):
    profile = fusible.profile(stacks.encoder(), torch.rand(2, 16, 64), device=device, seconds=0)
    assert [step["kind"] for step in profile.to_dict()["steps"]].count("attention") == 3


def test_the_trace_has_the_steps_one_after_another(command, lstm, device, tmp_path):
    result = command("profile", lstm.path, "--device", device, "--seconds", "0", "--json", "--trace", "t.json")
    steps = json.loads(result.stdout)["steps"]
    events = [event for event in json.loads((tmp_path / "t.json").read_text())["traceEvents"] if event["ph"] == "X"]
    assert [event["name"] for event in events] == [f"{step['layer']}: {step['name']}" for step in steps]
    ends = np.cumsum([step["measured_us"] for step in steps])
    assert [event["ts"] + event["dur"] for event in events] == pytest.approx(ends)


def test_a_saved_profile_reads_back(command, lstm, device, tmp_path):
    saved = command("profile", lstm.path, "--device", device, "--seconds", "0", "--json").stdout
    (tmp_path / "saved.json").write_text(saved)
    assert command("profile", "saved.json", "--json").stdout == saved
    assert fusible.profile(tmp_path / "saved.json").to_dict() == json.loads(saved)


def test_a_report_does_not_replace_its_model(command, tmp_path):
    model = stacks.mlp(tmp_path / "m.onnx", [4, 4])
    assert "would replace" in command("explain", model, "--html", model, status=1).stderr


def test_verbose_prints_the_stages_of_a_build(command, lstm, device):
    stages = command("build", lstm.path, "-o", "m.engine", "--device", device, "--shape", "input=1x2x13", "-v").stderr
    assert_names(stages, ["reading", "compiling for", "preparing the weights", "loading the kernels"])


def test_long_work_shows_progress_on_a_terminal_and_then_removes_it(lstm):
    ours, theirs = pty.openpty()
    line = [Path(fusible.__file__).with_name("bin") / "fusible", "bench", lstm.path, "--seconds", "1.5"]
    subprocess.run(line, stdout=theirs, stderr=theirs, check=True)
    progress, result = os.read(ours, 10_000).decode().rsplit("\r\x1b[K", 1)
    assert " s: measuring" in progress
    assert result.startswith("latency")
