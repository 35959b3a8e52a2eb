"""Facts about the nodes of a trace."""

from collections.abc import Iterable

import torch
from torch import fx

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
