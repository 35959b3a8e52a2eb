"""Stacks of named layers, for the tests of reports."""

from itertools import pairwise

import numpy as np
import torch
from onnx import helper

import samples
from models import normal


def mlp(path, widths, names=None, dtype=np.float32, gain=1.0):
    """Linear layers with a bias and ReLU, on x[rows, widths[0]], named as PyTorch's exporter names them."""
    nodes, constants, value = [], {}, "x"
    for i, (inputs, outputs) in enumerate(pairwise(widths)):
        layer = names[i] if names else f"/layers.{i}"
        constants[f"w{i}"] = (normal(inputs, outputs, seed=i) * gain / np.sqrt(inputs)).astype(dtype)
        constants[f"b{i}"] = normal(outputs, seed=i, dtype=dtype)
        for op, more in [("MatMul", [f"w{i}"]), ("Add", [f"b{i}"]), ("Relu", [])]:
            nodes.append(helper.make_node(op, [value, *more], [value := f"{op}{i}"], name=f"{layer}/{op}"))
    return samples.save(path, nodes, {"x": np.zeros((), dtype)}, constants=constants, axes={"x": ["rows", widths[0]]})


def encoder(width=64, layers=3):
    layer = torch.nn.TransformerEncoderLayer(width, 4, 4 * width, batch_first=True)
    return torch.nn.TransformerEncoder(layer, layers, enable_nested_tensor=False).eval()
