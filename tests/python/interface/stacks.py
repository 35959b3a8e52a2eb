"""Stacks of named layers, for the tests of reports."""

from itertools import pairwise

import numpy as np
import onnx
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


def node_names(graph):
    for place, node in enumerate(graph.node):
        yield node.name or f"{node.op_type}_{place}"
        for attribute in node.attribute:
            yield from node_names(attribute.g)


def reasons_for_all_nodes(path, report):
    """Checks that each node is in a step or is removed, and gives the reasons by node."""
    plan = report.to_dict()
    in_steps = {source for step in plan["steps"] for source in step["sources"]}
    removed = [source for removal in plan["removed"] for source in removal["sources"]]
    assert sorted([*in_steps, *removed]) == sorted(node_names(onnx.load(path).graph))
    return {source: removal["reason"] for removal in plan["removed"] for source in removal["sources"]}
