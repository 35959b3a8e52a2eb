import io
import json
import os
import resource
import signal
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import fusible
import samples
from samples import assert_names, assert_one_error, sequences


def limit_file_size():
    """As a full disk does, this makes a write fail part of the way through."""
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))


def test_the_package_starts_the_command():
    printed = subprocess.check_output([sys.executable, "-m", "fusible", "--version"], text=True)
    assert printed == f"fusible {fusible.__version__}\n"


def test_help_lists_the_commands(command):
    assert_names(command("--help").stdout, ["run", "build", "bench", "explain", "trtexec"])


def test_run_reads_npy_and_writes_npz(command, lstm, device, tmp_path):
    x = sequences(3, 7)
    np.save(tmp_path / "x.npy", x)
    result = command("run", lstm.path, "--device", device, "--input", "input=x.npy", "--output", "y.npz")
    lstm.check_named(x, np.load(tmp_path / "y.npz"))
    assert result.stdout.startswith("output float32 3x7x64: min ")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_run_reads_npz_and_summarises_as_json(command, device, tmp_path, save):
    model = samples.difference(tmp_path / "m.onnx", names=("x:0", "größe/1"), output="a/b")
    save(tmp_path / "in.npz", **{"x:0": np.float32([[1, 5, np.inf]]), "größe/1": np.float32([[2, 2, 2]])})
    result = command("run", model, "--device", device, "--inputs", "in.npz", "-o", "out.npz", "--json")
    summary = {"name": "a/b", "dtype": "float32", "shape": [1, 3], "min": -1, "max": 3, "mean": 1, "not_finite": 1}
    assert json.loads(result.stdout)["outputs"] == [summary]
    assert np.load(tmp_path / "out.npz")["a/b"].tolist() == [[-1, 3, np.inf]]


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int16, np.int64, np.float16, ml_dtypes.bfloat16, np.float64])
def test_files_keep_their_type(command, device, tmp_path, dtype):
    x = np.arange(6).reshape(2, 3).astype(dtype)
    np.save(tmp_path / "x.npy", x)
    model = samples.transpose(tmp_path / "m.onnx", dtype)
    command("run", model, "--device", device, "--input", "x=x.npy", "-o", "y.npz")
    y = np.load(tmp_path / "y.npz")["y"]
    assert (y.dtype, y.shape, y.tobytes()) == (np.load(tmp_path / "x.npy").dtype, (3, 2), x.T.tobytes())


@pytest.mark.parametrize("shape", [(), (5,), (2, 0, 3), (2, 3, 4)])
@pytest.mark.parametrize(("order", "dtype", "version"), [("F", "<f4", (1, 0)), ("C", ">f4", (2, 0))])
def test_every_layout_of_npy_is_read(command, tmp_path, shape, order, dtype, version):
    x = np.random.default_rng(0).random(shape).astype(dtype, order)
    with open(tmp_path / "x.npy", "wb") as file:
        np.lib.format.write_array(file, x, version)
    model = samples.transpose(tmp_path / "m.onnx", rank=len(shape))
    command("run", model, "--device", "cpu", "--input", "x=x.npy", "-o", "y.npz")
    np.testing.assert_array_equal(np.load(tmp_path / "y.npz")["y"], x.T.astype(np.float32), strict=True)


def test_without_inputs_run_says_that_they_are_random_and_which_device_it_took(command, lstm):
    first, second = (command("run", lstm.path, "--shape", "input=2x5x13") for _ in range(2))
    assert_names(first.stderr, ["random", "input float32 2x5x13", "using "])
    assert first.stdout == second.stdout


def test_a_built_engine_runs_without_its_model_and_at_other_shapes(command, lstm, device, tmp_path):
    model = samples.write(tmp_path / "copy.onnx", lstm.path.read_bytes())
    shapes = "input=1x5x13,2x5x13,4x9x13"
    built = command("build", model, "--device", device, "--shape", shapes, "-o", "m.engine", "--json")
    assert json.loads(built.stdout)["bytes"] == (tmp_path / "m.engine").stat().st_size
    model.unlink()
    assert command("run", "m.engine", "--device", device).stdout.startswith("output float32 2x5x64")
    x = sequences(6, 11)
    np.savez(tmp_path / "x.npz", input=x)
    command("run", "m.engine", "--device", device, "--inputs", "x.npz", "-o", "y.npz")
    lstm.check_named(x, np.load(tmp_path / "y.npz"))


def test_bench_reports_ordered_percentiles(command, lstm, device):
    arguments = ["bench", lstm.path, "--device", device, "--shape", "input=2x5x13", "--seconds", "0", "--runs", "25"]
    report = json.loads(command(*arguments, "--transfers", "--json").stdout)
    assert (report["runs"], report["shapes"]) == (25, {"input": [2, 5, 13]})
    latencies = [report["latency_ms"][key] for key in ("min", "median", "p90", "p95", "p99", "max")]
    assert latencies[0] > 0
    assert latencies == sorted(latencies)
    assert_names(command(*arguments).stdout, ["median", "p99", "over 25 runs"])


@pytest.mark.parametrize("target", ["h100", "rtx4090", "cpu"])
def test_explain_needs_no_gpu_and_agrees_with_python(command, lstm, target):
    arguments = ["explain", lstm.path, "--target", target, "--shape", "input=4x9x13"]
    no_gpu = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    plan = json.loads(command(*arguments, "--json", env=no_gpu).stdout)
    expected = fusible.explain(lstm.path, target=target, shapes={"input": (4, 9, 13)})
    assert plan["target"] == target
    assert [step["kind"] for step in plan["steps"]].count("rnn") == 2
    assert [step["signature"] for step in plan["steps"]] == [step["signature"] for step in expected.to_dict()["steps"]]
    assert_names(command(*arguments, env=no_gpu).stdout, [step["name"] for step in plan["steps"]])


@pytest.mark.parametrize("arguments", [["run"], ["bench"], ["explain"], ["build", "-o", "m.engine"]], ids=" ".join)
def test_a_bad_model_gets_one_message(command, bad_model, arguments):
    path, words = bad_model
    assert_one_error(command(*arguments, path, "--device", "cpu", status=1), words)


@pytest.mark.parametrize(("inputs", "words"), samples.BAD_INPUTS.values(), ids=samples.BAD_INPUTS)
def test_a_bad_input_gets_one_message(command, lstm, device, tmp_path, inputs, words):
    np.savez(tmp_path / "x.npz", **inputs)
    assert_one_error(command("run", lstm.path, "--device", device, "--inputs", "x.npz", status=1), words)


def saved(save, array):
    file = io.BytesIO()
    save(file, array)
    return file.getvalue()


NPY, NPZ = saved(np.save, sequences(2, 3)), saved(lambda file, x: np.savez(file, input=x), sequences(2, 3))
BAD_FILES = {
    "cut-off npy": ("--input=input=", NPY[:-1], "cut off"),
    "cut-off header": ("--input=input=", NPY[:20], "cut off"),
    "huge shape": ("--input=input=", NPY.replace(b"13), }" + b" " * 12, b"13000000000000), }"), "cut off"),
    "text": ("--input=input=", b"1,2,3\n", "not a .npy file"),
    "trailing bytes": ("--input=input=", NPY + b"more", "4 bytes after"),
    "objects": ("--input=input=", saved(np.save, np.array([None])), "not supported"),
    "complex": ("--input=input=", saved(np.save, np.zeros(2, np.complex64)), "not supported"),
    "cut-off npz": ("--inputs=", NPZ[:-30], "damaged"),
    "flipped bit": ("--inputs=", NPZ[:300] + bytes([NPZ[300] ^ 1]) + NPZ[301:], "damaged"),
    "npy as npz": ("--inputs=", NPY, "not a .npz file"),
}


@pytest.mark.parametrize(("option", "content", "cause"), BAD_FILES.values(), ids=BAD_FILES)
def test_a_bad_array_file_gets_one_message(command, lstm, tmp_path, option, content, cause):
    samples.write(tmp_path / "data.bin", content)
    assert_one_error(command("run", lstm.path, option + "data.bin", status=1), ["data.bin", cause])


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("--shape=x=1x2x13", ["'x'", "input"]),
        ("--shape=input=1x2x14", ["[1, 2, 14]", "[batch, time, 13]"]),
        ("--shape=input=4x2x13,2x2x13,8x2x13", ["'input'"]),
        ("--target=h1000", ["h1000", "h100"]),
        ("--device=tpu", ["tpu", "cuda"]),
        ("--device=cuda:99", ["cuda:99"]),
    ],
)
def test_an_option_that_does_not_fit_is_refused(command, lstm, option, words):
    assert_one_error(command("build", lstm.path, option, "-o", "m.engine", status=1), words)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "command is required"),
        ("compile m.onnx", "compile"),
        ("run", "MODEL"),
        ("build m.onnx", "--output"),
        ("run m.onnx --fast", "--fast"),
        ("run m.onnx --precision half", "half"),
        ("run m.onnx --shape 1x2x3", "NAME=VALUE"),
        ("run m.onnx --shape x=1,2", "one shape or three"),
        ("run m.onnx --shape x=1x-2", "1x-2"),
        ("run m.onnx --shape x=1 --shape x=2", "twice"),
        ("run m.onnx --output y.npy", ".npz"),
        ("bench m.onnx --runs 0", "--runs"),
    ],
)
def test_a_wrong_call_exits_with_2(command, arguments, cause):
    assert_one_error(command(*arguments.split(), status=2), [cause])


def test_a_failed_build_leaves_the_old_engine_whole(command, lstm, tmp_path):
    build = ["build", "--device", "cpu", "-o", "m.engine"]
    command(*build, lstm.path)
    model = samples.unsupported(tmp_path / "odd.onnx")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    command(*build, model, status=1)
    assert_one_error(command(*build, lstm.path, status=1, preexec_fn=limit_file_size), ["m.engine", "too large"])
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_failed_write_leaves_the_old_outputs_whole(command, lstm, tmp_path):
    old = samples.write(tmp_path / "y.npz", NPZ)
    arguments = ["run", lstm.path, "--device", "cpu", "--shape", "input=2x50x13", "-o", old]
    assert_names(command(*arguments, status=1, preexec_fn=limit_file_size).stderr, ["y.npz", "too large"])
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == {old: NPZ}


@pytest.mark.parametrize("name", ["run", "build"])
def test_no_output_replaces_the_model(command, lstm, tmp_path, name):
    model = samples.write(tmp_path / "m.onnx", lstm.path.read_bytes())
    assert_one_error(command(name, model, "-o", "./m.onnx", status=1), ["m.onnx", "replace"])
    assert model.read_bytes() == lstm.path.read_bytes()


def test_an_output_needs_a_folder(command, lstm):
    assert_one_error(command("build", lstm.path, "-o", "nowhere/m.engine", status=1), ["no folder nowhere"])


@pytest.mark.gpu
def test_a_gpu_engine_does_not_quietly_run_on_the_cpu(command, lstm):
    command("build", lstm.path, "--device", "cuda", "-o", "m.engine")
    no_gpu = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    assert_one_error(command("run", "m.engine", status=1, env=no_gpu), ["GPU", "cpu"])
    assert command("run", "m.engine", "--device", "cpu", env=no_gpu).stdout.startswith("output float32")


def test_a_models_names_cannot_drive_the_terminal(command, tmp_path):
    model = samples.difference(tmp_path / "m.onnx", ("a\x1b[2J", "b"), "y\x1b[2J")
    for result in (command("run", model), command("run", model, "--shape", "c=1", status=1)):
        assert "\x1b" not in result.stdout + result.stderr
        assert r"a\x1b[2J" in result.stderr
