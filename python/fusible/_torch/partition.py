"""Divides a trace between engines and PyTorch, which keeps the ops that fusible lacks."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from fusible._core import Error
from fusible._torch.nodes import inverse, is_symbolic, live_nodes, memory_order
from fusible._torch.translate import Translation, is_complex, is_in_table

Weights = Mapping[fx.Node, Any]
"""The nodes whose values are built into the engines."""


@dataclass
class Part:
    """What one engine computes."""

    nodes: list[fx.Node]
    outputs: list[fx.Node]
    inputs: list[fx.Node] = field(default_factory=list)
    translation: Translation = field(default_factory=Translation)
    examples: dict[str, torch.Tensor] = field(default_factory=dict)
    sizes: list[tuple[fx.Node, int]] | None = None
    """Dynamic sizes of the trace's inputs that the part's own lack. It takes them as the shape of an empty tensor."""

    def translate(self, weights: Weights, all_sizes: Mapping[Any, tuple[fx.Node, int]]) -> None:
        read = dict.fromkeys(x for node in self.nodes for x in node.all_input_nodes if not is_symbolic(x))
        own = set(self.nodes)
        for node in (node for node in read if node not in own):
            if node in weights:
                self.translation.add_weight(node.name, node, weights[node], is_replaceable=False)
            elif isinstance(node.meta["val"], torch.Tensor):
                self.inputs.append(node)
                self._add_input(node.name, node.meta["val"], node)
        missing = [place for size, place in all_sizes.items() if not self.translation.has_size(size)]
        if missing or not self.inputs:
            self.sizes = missing
            shape = [node.meta["val"].shape[axis] for node, axis in missing]
            self._add_input("sizes", SimpleNamespace(shape=[0, *shape], dtype=torch.uint8), None)
        self.translation.add_nodes(self.nodes)
        for node in self.outputs:
            self.translation.add_output(node.name, node, _turned_axes(node))

    def _add_input(self, name: str, traced: Any, node: fx.Node | None) -> None:
        self.examples[self.translation.add_input(name, traced, node)] = traced


def _turned_axes(node: fx.Node) -> list[int] | None:
    """An engine gives a tensor in the order that PyTorch would have in memory, on which later views depend."""
    order = memory_order(node.meta["val"])
    return None if order == sorted(order) else order


def _op_behind(node: fx.Node) -> fx.Node:
    """An op with several results has a node for each of them."""
    return node.all_input_nodes[0] if node.target is operator.getitem else node


def _results_of(op: fx.Node) -> list[fx.Node]:
    return list(op.users) if isinstance(op.meta.get("val"), list | tuple) else [op]


def _base_of(node: fx.Node) -> fx.Node:
    """The tensor whose memory a view shares."""
    while sources := _op_behind(node).all_input_nodes:
        pair: list[Any] = [sources[0].meta.get("val"), node.meta.get("val")]
        if not all(isinstance(x, torch.Tensor) for x in pair) or len({x.untyped_storage() for x in pair}) > 1:
            break
        node = sources[0]
    return node


class Partition:
    def __init__(self, graph: fx.Graph, weights: Weights, device: torch.device) -> None:
        self._graph, self._weights, self._device = graph, weights, device
        self._outputs = graph.output_node().all_input_nodes
        self._assertions = graph.find_nodes(op="call_function", target=torch.ops.aten._assert_async.msg)
        live = live_nodes(graph, self._outputs + self._assertions)
        self._nodes = [node for node in live if node.op == "call_function"]
        self._sizes: dict[Any, tuple[fx.Node, int]] = {}
        for node in graph.find_nodes(op="placeholder"):
            for axis, size in enumerate(getattr(node.meta["val"], "shape", ())):
                if isinstance(size, torch.SymInt):
                    self._sizes.setdefault(size.node.expr, (node, axis))
        lacking = (node for node in self._nodes if not is_in_table(node) and node not in self._assertions)
        self.unsupported = dict.fromkeys(lacking, "")
        # Complex tensors cannot pass between parts, and PyTorch's Fourier transforms are faster for long signals.
        self.unsupported |= {x: "complex numbers" for x in self._nodes if is_complex(x) and not is_symbolic(x)}
        self._in_pytorch = {*self.unsupported, *self._views_to_keep(), *filter(self._is_elsewhere, self._nodes)}
        self._in_pytorch.update(self._assertions)
        try:
            self.parts = self._divide()
        except Error:  # Only then is each node tried alone.
            self._find_unsupported()
            self.parts = self._divide()

    def _is_elsewhere(self, node: fx.Node) -> bool:
        """Whether it works on another device, or on sizes and numbers that come from data."""
        values = torch.utils._pytree.tree_leaves([x.meta.get("val") for x in (node, *node.all_input_nodes)])
        devices = {x.device for x in values if isinstance(x, torch.Tensor)}
        traced = [x for x in values if isinstance(x, torch.Tensor | torch.SymInt | torch.SymFloat | torch.SymBool)]
        return bool(devices - {self._device} or free_unbacked_symbols(traced))

    def _views_to_keep(self) -> set[fx.Node]:
        """An engine's outputs are new tensors, but one that shares memory with an input or an output must go on so."""
        bases = [_base_of(node) for node in self._outputs]
        shared = {base for base in bases if base.op == "placeholder" or bases.count(base) > 1}
        return {node for node in self._nodes if (base := _base_of(node)) is not node and base in shared}

    def _checked(self, nodes: list[fx.Node], outputs: list[fx.Node]) -> Part:
        part = Part(nodes, outputs)
        part.translate(self._weights, self._sizes)
        if part.translation.unsupported:
            raise Error(next(iter(part.translation.unsupported.values())))
        part.translation.definition.check()
        return part

    def _find_unsupported(self) -> None:
        for node in self._nodes:
            if node in self._in_pytorch or is_symbolic(node) or _op_behind(node) is not node:
                continue
            try:
                results = [result for result in _results_of(node) if result.users]
                self._checked(list(dict.fromkeys([node, *results])), results)
            except Error as error:
                self.unsupported[node] = str(error).rpartition("): ")[2]
        self._in_pytorch |= self.unsupported.keys()

    def _find_stages(self) -> dict[fx.Node, int]:
        """Engines have the even stages. Each node takes the first stage of its kind after those of its inputs."""
        stages: dict[fx.Node, int] = {}
        for node in self._nodes:
            first = max((stages.get(x, 0) for x in node.all_input_nodes), default=0)
            is_odd = not self._in_pytorch.isdisjoint([_op_behind(node), *_results_of(_op_behind(node))])
            stages[node] = first if is_symbolic(node) and not is_odd else first + (first % 2 != is_odd)
        return stages

    def _find_needed(self) -> set[fx.Node]:
        """The values that PyTorch must hold. An engine works out the sizes that it needs for itself."""
        needed = set(self._outputs)
        for node in reversed(self._nodes):
            if self._is_left(node, needed):
                needed.update(node.all_input_nodes)
            elif not is_symbolic(node):
                tensors = (x for x in node.all_input_nodes if not is_symbolic(x))
                needed.update(x for x in tensors if self._stages.get(x) != self._stages[node])
        return needed

    def _is_left(self, node: fx.Node, needed: set[fx.Node]) -> bool:
        return node in needed if is_symbolic(node) else self._stages[node] % 2 == 1

    def _divide(self) -> dict[int, Part]:
        self._stages = self._find_stages()
        self._needed = self._find_needed()
        by_stage: dict[int, list[fx.Node]] = {}
        for node in self._nodes:
            if self._stages[node] % 2 == 0 and not is_symbolic(node):
                by_stage.setdefault(self._stages[node], []).append(node)
        outputs = {stage: [node for node in nodes if node in self._needed] for stage, nodes in by_stage.items()}
        return {stage: self._checked(nodes, outputs[stage]) for stage, nodes in by_stage.items() if outputs[stage]}

    def assemble(self, root: torch.nn.Module, build: Callable[[Part], Callable[..., Sequence[Any]]]) -> fx.GraphModule:
        """The graph again, with a call in the place of each part."""
        graph = fx.Graph()
        moved = {node: graph.node_copy(node) for node in self._graph.nodes if node.op in ("placeholder", "get_attr")}
        for stage in sorted(set(self._stages.values())):
            if part := self.parts.get(stage):
                inputs = [moved[node] for node in part.inputs]
                if part.sizes is not None:
                    shape: Any = [0, *(graph.call_method("size", (moved[node], axis)) for node, axis in part.sizes)]
                    inputs.append(
                        graph.call_function(torch.empty, (shape,), {"dtype": torch.uint8, "device": self._device})
                    )
                call = graph.call_function(build(part), tuple(inputs))
                moved |= {node: graph.call_function(operator.getitem, (call, i)) for i, node in enumerate(part.outputs)}
                turned = {node: order for node in part.outputs if (order := _turned_axes(node))}
                moved |= {node: graph.call_method("permute", (moved[node], *inverse(x))) for node, x in turned.items()}
            for node in self._nodes:
                if self._stages[node] == stage and self._is_left(node, self._needed):
                    moved[node] = graph.node_copy(node, moved.__getitem__)
        graph.node_copy(self._graph.output_node(), moved.__getitem__)
        return fx.GraphModule(root, graph)
