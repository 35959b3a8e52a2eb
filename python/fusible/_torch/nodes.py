"""Facts about the nodes of a trace."""

from collections.abc import Iterable, Sequence

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import size_hint

ROOT = "traced_module"
"""The attribute under which a module is traced."""


def is_symbolic(node: fx.Node) -> bool:
    """Whether it gives a number and not a tensor. The trace has that number's formula."""
    return isinstance(node.meta.get("val"), torch.SymInt | torch.SymFloat | torch.SymBool | int | float)


def live_nodes(graph: fx.Graph, outputs: Iterable[fx.Node]) -> list[fx.Node]:
    live = set(outputs)
    for node in reversed(graph.nodes):
        if node in live:
            live.update(node.all_input_nodes)
    return [node for node in graph.nodes if node in live]


def module_of(node: fx.Node) -> str:
    """The innermost module that it ran in, such as "blocks.0.mlp"."""
    paths = ["", *(path for path, _ in node.meta.get("nn_module_stack", {}).values())]
    return paths[-1].removeprefix(ROOT).lstrip(".")


def op_of(node: fx.Node) -> str:
    """Such as "aten.linear"."""
    return str(getattr(node.target, "overloadpacket", getattr(node.target, "__name__", node.target)))


def memory_order(tensor: torch.Tensor) -> list[int]:
    """Its axes from the outermost in memory to the innermost. Those that take no room keep their places."""
    sizes, strides = ([size_hint(n, 2) for n in numbers] for numbers in (tensor.shape, tensor.stride()))
    moving = [axis for axis, (size, stride) in enumerate(zip(sizes, strides)) if size > 1 and stride > 0]
    moved = dict(zip(moving, sorted(moving, key=lambda axis: -strides[axis])))
    return [moved.get(axis, axis) for axis in range(len(sizes))]


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)
