import json
import math
import re

import numpy as np
import pytest

import samples
from samples import assert_names, sequences

BRIEFLY = ["--duration=0", "--warmUp=0"]


@pytest.fixture
def trtexec(command, device):
    return lambda *flags, status=0: command("trtexec", f"--device={device}", *BRIEFLY, *flags, status=status)


def summary_of(result):
    """The values of the summary's lines, by label."""
    block = result.stdout.split("=== Performance summary ===\n")[1]
    return dict(re.findall(r"^\[[-\d/:]+\] \[I\] ([\w ]+): (.*)$", block, re.MULTILINE))


def exported(path):
    rows = json.loads(path.read_text())
    return {row["name"]: np.float32(row["values"]).reshape([*map(int, row["dimensions"].split("x"))]) for row in rows}


def test_a_tensorrt_users_command_builds_saves_and_times(trtexec, tmp_path):
    lstm = samples.Lstm(tmp_path / "pyannet_lstm.onnx", features=293, hidden=128)
    flags = "--onnx=pyannet_lstm.onnx --minShapes=input:1x60x293 --optShapes=input:32x60x293"
    result = trtexec(*flags.split(), "--maxShapes=input:32x60x293", "--saveEngine=lstm.engine")
    assert_names(result.stdout, ["fusible engine, not a TensorRT plan", "input float32 32x60x293", "has 10 queries"])
    assert result.stdout.splitlines()[-1].startswith("&&&& PASSED")
    summary = summary_of(result)
    times = ["Latency", "Enqueue Time", "H2D Latency", "GPU Compute Time", "D2H Latency"]
    assert list(summary) == ["Throughput", *times, "Total Host Walltime", "Total GPU Compute Time"]
    statistics = ["min", "max", "mean", "median", "percentile(90%)", "percentile(95%)", "percentile(99%)"]
    for label in times:
        assert re.sub(r" = [-+.\de]+ ms", "", summary[label]).split(", ") == statistics

    x = sequences(5, 60, 293)
    x.tofile(tmp_path / "x.bin")
    flags = "--loadEngine=lstm.engine --shapes=input:5x60x293 --loadInputs=input:x.bin --exportOutput=y.json"
    trtexec(*flags.split())
    lstm.check_named(x, exported(tmp_path / "y.json"))


@pytest.fixture
def check(trtexec, tmp_path):
    """Runs y = x.T on [1, 2, 3, 4] against a reference."""

    def run(reference, *flags, status):
        np.float32([1, 2, 3, 4]).tofile(tmp_path / "x.bin")
        np.float32(reference).tofile(tmp_path / "y.bin")
        model = samples.transpose(tmp_path / "m.onnx", rank=1)
        files = ["--loadInputs=x:x.bin", "--loadRefOutputs=y:y.bin"]
        return trtexec(f"--onnx={model}", "--shapes=x:4", *files, *flags, status=status)

    return run


@pytest.mark.parametrize(
    ("algorithm", "loss"), [("l0", 0.25), ("l1", 0.5), ("l2", 1), ("lInf", 2), ("cos", 1 - 38 / math.sqrt(30 * 50))]
)
def test_outputs_are_held_against_their_references(check, algorithm, loss):
    flags = [f"--accuracyAlgorithm={algorithm}", "--accuracyThreshold=0.01"]
    assert "): 0.000000\n" in check([1, 2, 3, 4], *flags, status=0).stdout
    failed = check([1, 2, 3, 6], *flags, status=1)
    assert_names(failed.stdout, ["loss for tensor y", f"): {loss:.6f} [FAIL", "Performance summary", "&&&& FAILED"])
    assert "Accuracy validation FAILED" in failed.stderr
    check([1, 2, 3, math.nan], *flags, status=1)


def test_tolerances_and_further_pairs(check, tmp_path):
    check([1, 2, 3, 4.1], "--accuracyThreshold=0.01", "--atol=0.2", status=0)
    check([1, 2, 3, 4.1], "--accuracyThreshold=0.01", "--rtol=0.02", status=1)
    np.float32([5, 6, 7, 8]).tofile(tmp_path / "other.bin")
    second = ["--accuracyThreshold=0.01", "--refPair=1", "--loadInputs=x:other.bin"]
    assert check([1, 2, 3, 4], *second, "--loadRefOutputs=y:other.bin", status=0).stdout.count("Accuracy loss") == 2
    check([1, 2, 3, 4], *second, "--loadRefOutputs=y:y.bin", status=1)


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        ("", 2, ["positive --accuracyThreshold"]),
        ("--accuracyThreshold=1", 1, ["y.bin has 12 bytes", "output y float32 4 takes 16"]),
        ("--accuracyThreshold=1 --skipInference", 2, ["--skipInference"]),
        ("--accuracyThreshold=1 --refPair=1", 2, ["--refPair=1 needs"]),
        ("--accuracyThreshold=1 --loadInputs=x:x.bin", 2, ["--loadInputs is given twice"]),
        ("--accuracyThreshold=1 --accuracyAlgorithm=l2 --atol=1", 2, ["only for"]),
    ],
)
def test_a_check_that_cannot_be_made_fails(check, flags, status, words):
    assert_names(check([1, 2, 3], *flags.split(), status=status).stderr, words)


def test_the_summary_follows_from_the_exported_times(trtexec, lstm, tmp_path):
    flags = ["--shapes=input:2x5x13", "--iterations=37", "--percentile=50,90", "--exportTimes=t.json"]
    summary = summary_of(trtexec(f"--onnx={lstm.path}", *flags))
    runs = json.loads((tmp_path / "t.json").read_text())
    assert len(runs) == 37
    assert all(run["latencyMs"] == pytest.approx(run["h2dMs"] + run["computeMs"] + run["d2hMs"]) for run in runs)
    times = sorted(run["computeMs"] for run in runs)
    percentiles = [times[36 - math.floor((1 - p / 100) * 37)] for p in (50, 90)]
    printed = [float(number) for number in re.findall(r"= (\S+) ms", summary["GPU Compute Time"])]
    assert printed == pytest.approx([times[0], times[-1], np.mean(times), np.median(times), *percentiles], rel=1e-5)


def test_the_profile_is_in_trtexecs_layouts(trtexec, command, lstm, tmp_path):
    flags = ["--shapes=input:8x200x13", "--iterations=12", "--dumpProfile", "--exportProfile=p.json"]
    log = trtexec(f"--onnx={lstm.path}", *flags, "--separateProfileRun").stdout
    count, *layers = json.loads((tmp_path / "p.json").read_text())
    assert count == {"count": 12}
    assert sum(layer["percentage"] for layer in layers) == pytest.approx(100)
    assert all(layer["timeMs"] == pytest.approx(12 * layer["averageMs"]) for layer in layers)
    row = "{timeMs:11.2f}{averageMs:13.4f}{medianMs:13.4f}{percentage:10.1f}   {name}"
    head = ["=== Profile (12 iterations ) ===", "   Time(ms)     Avg.(ms)   Median(ms)   Time(%)   Layer"]
    assert_names(log, [f"[I] {line}\n" for line in [*head, *(row.format(**layer) for layer in layers)]])
    read_back = json.loads(command("profile", "-", "--json", input=log).stdout)
    assert [step["name"] for step in read_back["steps"]] == [layer["name"] for layer in layers]


def test_layer_information_has_names_or_details(trtexec, lstm, tmp_path):
    flags = [f"--onnx={lstm.path}", "--shapes=input:2x5x13", "--skipInference", "--exportLayerInfo=i.json"]
    log = trtexec(*flags, "--dumpLayerInfo").stdout
    info = json.loads((tmp_path / "i.json").read_text())
    assert info["Bindings"] == ["input", *samples.OUTPUTS]
    assert_names(log, [f"[I] {line}\n" for line in ["Layers:", *info["Layers"], "Bindings:", "h_out"]])
    assert "LayerType: rnn" in trtexec(*flags, "--dumpLayerInfo", "--profilingVerbosity=detailed").stdout
    layers = json.loads((tmp_path / "i.json").read_text())["Layers"]
    assert [layer["Name"] for layer in layers] == info["Layers"]
    assert layers[-1]["Outputs"][0] == {"Name": "output", "Dimensions": [5, 2, 2, 32], "Format/Datatype": "float32"}


@pytest.mark.parametrize("shapes", ["'x:0':4x3,'x:1':4x3", "x:0:4x3,x:1:4x3", "x*:4x3", "x:0:4x3", "*:4x3,x:1:4x3"])
def test_shapes_take_quotes_colons_and_wildcards(trtexec, tmp_path, shapes):
    model = samples.difference(tmp_path / "m.onnx", names=("x:0", "x:1"))
    result = trtexec(f"--onnx={model}", f"--shapes={shapes}")
    assert_names(result.stdout, ["x:0 float32 4x3", "x:1 float32 4x3"])


@pytest.mark.parametrize("shapes", ["x:scalar", "x:"])
def test_shapes_take_scalars(trtexec, tmp_path, shapes):
    model = samples.transpose(tmp_path / "m.onnx", rank=0)
    assert "x float32 scalar" in trtexec(f"--onnx={model}", f"--shapes={shapes}").stdout


def test_dynamic_sizes_default_to_1_with_a_warning(trtexec, lstm):
    result = trtexec(f"--onnx={lstm.path}")
    assert "input float32 1x1x13" in result.stdout
    assert "[W] No shape was given for 'input'" in result.stderr


def test_skip_inference_only_builds_and_idle_flags_say_so(trtexec, lstm, tmp_path):
    flags = [
        "--saveEngine=m.engine",
        "--skipInference",
        "--useCudaGraph",
        "--memPoolSize=workspace:1024",
        "--fp16",
        "--atol=1",
        "--vc",
    ]
    result = trtexec(f"--onnx={lstm.path}", *flags)
    assert (tmp_path / "m.engine").exists()
    assert "Performance summary" not in result.stdout
    assert_names(result.stderr, ["--useCudaGraph has no effect", "--memPoolSize has no effect"])


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        ("--turbo", 2, ["Unknown option: --turbo"]),
        ("--minShapes=input:1x5x13", 2, ["--minShapes"]),
        ("--shapes=input:1,5,13", 2, ["NAME:VALUE"]),
        ("--iterations=many", 2, ["--iterations"]),
        ("--shapes=x:1x5x13", 1, ["no input 'x'", "input"]),
        ("--shapes=input:1x5", 1, ["[1, 5]", "[batch, time, 13]"]),
        ("--loadInputs=input:short.bin", 1, ["short.bin has 4 bytes", "takes 52"]),
    ],
)
def test_a_refusal_names_its_cause_and_ends_with_failed(trtexec, lstm, tmp_path, flags, status, words):
    samples.write(tmp_path / "short.bin", bytes(4))
    result = trtexec(f"--onnx={lstm.path}", flags, status=status)
    assert_names(result.stderr, ["[E]", *words])
    assert result.stdout.splitlines()[-1].startswith("&&&& FAILED")


def test_a_bad_model_leaves_the_old_engine_whole(trtexec, bad_model, tmp_path):
    path, words = bad_model
    old = samples.write(tmp_path / "m.engine", b"an earlier engine")
    assert_names(trtexec(f"--onnx={path}", "--saveEngine=m.engine", status=1).stderr, words)
    assert old.read_bytes() == b"an earlier engine"


def test_only_fusible_engines_load(trtexec, tmp_path):
    samples.write(tmp_path / "m.plan", b"ftrt" + bytes(100))
    assert "not a fusible engine" in trtexec("--loadEngine=m.plan", status=1).stderr
