"""Small models for the tests of the command and the Python package."""

import warnings

import numpy as np
import onnx
import torch
from onnx import helper

from models import make_model

FEATURES = 13
OUTPUTS = ["output", "h_out", "c_out"]
TABLE = np.arange(12, dtype=np.float32).reshape(4, 3)


class Lstm:
    """A two-layer bidirectional LSTM as PyTorch exports it, with dynamic batch and time."""

    def __init__(self, path, features=FEATURES, hidden=32):
        torch.manual_seed(0)
        self.path = path
        self.module = torch.nn.LSTM(features, hidden, 2, bidirectional=True, batch_first=True).requires_grad_(False)
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                self.module,
                (torch.zeros(1, 2, features),),
                path,
                input_names=["input"],
                output_names=OUTPUTS,
                dynamic_axes={"input": {0: "batch", 1: "time"}},
                opset_version=14,
                dynamo=False,
            )
        self.module.double()

    def check(self, x, outputs):
        """Takes the outputs in order, as arrays or tensors."""
        sequence, (h, c) = self.module(torch.as_tensor(x).cpu().double())
        for got, exact in zip(outputs, (sequence, h, c), strict=True):
            got = torch.as_tensor(got).cpu()
            assert (got.dtype, got.shape) == (torch.float32, exact.shape)
            assert (got - exact).norm() <= 1e-3 * exact.norm()

    def check_named(self, x, outputs):
        assert sorted(outputs) == sorted(OUTPUTS)
        self.check(x, [outputs[name] for name in OUTPUTS])


def sequences(batch, steps, features=FEATURES, seed=0):
    return np.random.default_rng(seed).standard_normal((batch, steps, features), np.float32)


def save(path, nodes, inputs, **options):
    onnx.save(make_model(nodes, inputs, **options), path)
    return path


def transpose(path, dtype=np.float32, rank=2):
    """y = x.T, which is exact in every type."""
    sizes = [f"n{axis}" for axis in range(rank)]
    return save(path, "y = Transpose(x)", {"x": np.zeros((), dtype)}, axes={"x": sizes})


def difference(path, names=("a", "b"), output="y"):
    """The first input less the second. Both are [rows, 3]."""
    nodes = [helper.make_node("Sub", names, [output])]
    return save(path, nodes, dict.fromkeys(names, np.float32(0)), axes={name: ["rows", 3] for name in names})


def lookup(path):
    return save(path, "y = Gather(table, ids)", {"ids": np.int64(0)}, constants={"table": TABLE}, axes={"ids": ["n"]})


def unsupported(path):
    return save(path, "[first] t = Frobnicate(x) [second] y = Twiddle(t)", {"x": np.float32(0)})


def write(path, content):
    path.write_bytes(content)
    return path


def bad_models(folder, good):
    """Files by what is wrong with them, each with the words that its refusal must hold."""
    whole = good.read_bytes()
    return {
        "missing": (folder / "missing.onnx", ["missing.onnx", "No such file"]),
        "folder": (folder, [folder.name, "folder"]),
        "empty": (write(folder / "empty.onnx", b""), ["empty.onnx", "is empty"]),
        "cut-off": (write(folder / "half.onnx", whole[: len(whole) // 2]), ["half.onnx", "cut off"]),
        "text": (write(folder / "notes.onnx", b"These are notes about a model.\n"), ["notes.onnx", "ONNX"]),
        "unsupported": (unsupported(folder / "odd.onnx"), ["Frobnicate", "first", "Twiddle", "second"]),
    }


BAD_MODELS = ["missing", "folder", "empty", "cut-off", "text", "unsupported"]

# For the LSTM, with the words that each refusal must hold.
BAD_INPUTS = {
    "name": ({"x": sequences(2, 3)}, ["input", "'x'"]),
    "extra": ({"input": sequences(2, 3), "mask": sequences(2, 3)}, ["'mask'"]),
    "type": ({"input": sequences(2, 3).astype(np.int16)}, ["'input'", "int16", "float32"]),
    "overflow": ({"input": np.full((2, 3, 13), 1e39)}, ["'input'", "float64", "float32", "1e+39"]),
    "rank": ({"input": sequences(2, 3)[0]}, ["'input'", "[3, 13]", "[batch, time, 13]"]),
    "size": ({"input": sequences(2, 3, 14)}, ["'input'", "[2, 3, 14]", "[batch, time, 13]"]),
}


def assert_names(message, words):
    assert [word for word in words if word not in str(message)] == [], str(message)


def assert_one_error(result, words):
    assert result.stdout == ""
    assert result.stderr.startswith("fusible: error: ")
    assert result.stderr.count("\n") == 1
    assert_names(result.stderr, words)
