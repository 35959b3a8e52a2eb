"""Walks the nodes of a trace through the table."""

import operator
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, cast

import sympy
import torch
from torch import fx

from fusible._core import Buffer, Error
from fusible._torch.nodes import is_symbolic, module_of, op_of
from fusible._torch.table import LOWERINGS, complex_numbers
from fusible._torch.writer import Value, Writer


def is_in_table(node: fx.Node) -> bool:
    return (
        node.op != "call_function" or node.target in LOWERINGS or node.target is operator.getitem or is_symbolic(node)
    )


def is_complex(node: fx.Node) -> bool:
    return complex_numbers.has_complex([x.meta.get("val") for x in (node, *node.all_input_nodes)])


def describe_unsupported(reasons: Mapping[fx.Node, str]) -> str:
    """Each op once, with the first place where it is used."""
    uses: dict[tuple[str, str], list[fx.Node]] = {}
    for node, reason in reasons.items():
        uses.setdefault((op_of(node), reason), []).append(node)
    parts = []
    for (op, reason), nodes in sorted(uses.items()):
        others = f" and {len(nodes) - 1} more" if len(nodes) > 1 else ""
        parts.append(f"{op} (in '{module_of(nodes[0]) or 'forward'}'{others}{reason and ': '}{reason})")
    return ", ".join(parts)


class Translation:
    def __init__(self, labels: Mapping[sympy.Basic, str] | None = None) -> None:
        self.writer = Writer()
        self.definition = self.writer.definition
        self.unsupported: dict[fx.Node, str] = {}
        """With the reason, unless the op is not in the table at all."""
        self._labels = dict(labels or {})
        self._values: dict[fx.Node, Any] = {}
        self._names: set[str] = set()
        self._sources: Counter[str] = Counter()

    def _unique(self, name: str) -> str:
        while name in self._names:
            name += "_"
        self._names.add(name)
        return name

    def reserve(self, weights: Iterable[str]) -> None:
        """Weights keep their names, and an input or an output of the same name gives way."""
        self._names.update(weights)

    def add_input(self, name: str, traced: torch.Tensor, node: fx.Node | None = None) -> str:
        value = self.writer.add_input(self._unique(name), traced, self._labels)
        if node is not None:
            self._values[node] = value
        return value.name

    def has_size(self, size: sympy.Basic) -> bool:
        return size in self._labels

    def add_weight(self, name: str, node: fx.Node, data: Buffer, is_replaceable: bool) -> None:
        (self.definition.add_weight if is_replaceable else self.definition.add_constant)(name, data)
        self._values[node] = Value(name, node.meta["val"])
        self.writer.source = name
        self.writer("Identity", self._values[node])  # An unused weight stays too, so that a whole state_dict fits.
        if node.meta["val"].is_complex():
            pair, like = complex_numbers.split(self.writer, Value(name)), complex_numbers.real_like(node.meta["val"])
            self._values[node] = complex_numbers.Pair(Value(pair.real.name, like), Value(pair.imag.name, like))

    def add_view(self, node: fx.Node, base: fx.Node, places: Buffer) -> None:
        """A tensor that shares a weight's memory, and so follows a refit. `places` has its elements' places there."""
        self.writer.source = self._values[base].name
        self.definition.add_constant(name := self._unique(f"{self.writer.source}.places"), places)
        view = self.writer("Gather", self.writer("Reshape", self._values[base], [-1]), Value(name))
        self._values[node] = Value(view.name, node.meta["val"])

    def require(self, condition: sympy.Basic) -> None:
        self.writer.source = "forward"
        names = {size: sympy.Symbol(label, integer=True) for size, label in self._labels.items()}
        text = f"{condition.xreplace(names)}, which the module was traced under,"
        self.writer.write("fusible.Require", [self.writer.evaluate(condition)], [], {"text": text})

    def check_inputs(self) -> None:
        """An input's size that is a formula in other sizes must agree with them."""
        for size in list(self._labels):
            if not size.is_Symbol:
                self.writer.source = "forward"
                computed = self.writer.evaluate(size, from_parts=True)
                text = f"the relation between {self._labels[size]} and the other sizes"
                same = self.writer("Equal", self.writer.evaluate(size), computed)
                self.writer.write("fusible.Require", [same], [], {"text": text})

    def _name(self, node: fx.Node) -> str:
        name = f"{module_of(node)}/{op_of(node).rpartition('.')[2]}".lstrip("/")
        self._sources[name] += 1
        return name if self._sources[name] == 1 else f"{name}_{self._sources[name] - 1}"

    def _lower(self, node: fx.Node) -> Any:
        def value_of(argument: fx.Node) -> Any:
            return argument.meta["val"] if is_symbolic(argument) else self._values[argument]

        if node.target is operator.getitem and not is_symbolic(node):
            results, index = value_of(node.all_input_nodes[0]), cast(int, node.args[1])
            if index >= len(results):
                self.unsupported[node.all_input_nodes[0]] = f"its result number {index} is not supported"
            return results[index] if index < len(results) else Value("")
        if node.target not in LOWERINGS:
            if is_symbolic(node):
                return None
            raise Error("")
        self.writer.source, self.writer.result = self._name(node), node.meta["val"]
        args, kwargs = fx.node.map_arg((node.args, node.kwargs), value_of)
        if is_complex(node):
            return complex_numbers.lower(node.target, self.writer, *args, **kwargs)
        return LOWERINGS[node.target](self.writer, *args, **kwargs)

    def add_nodes(self, nodes: Iterable[fx.Node]) -> None:
        for node in nodes:
            if node.op != "call_function":
                continue
            traced: Any = node.meta.get("val")
            try:
                result = self._lower(node)
            except Error as error:
                self.unsupported[node] = str(error)
                result = [Value("")] * len(traced) if isinstance(traced, list | tuple) else Value("")
                if complex_numbers.has_complex(traced) and isinstance(traced, torch.Tensor):
                    result = complex_numbers.Pair(*[Value("", complex_numbers.real_like(traced))] * 2)
            is_real = isinstance(traced, torch.Tensor) and not traced.is_complex()
            self._values[node] = self.writer.learn(result, traced) if is_real else result

    def add_output(self, name: str, node: fx.Node, order: Sequence[int] | None = None) -> None:
        """`order` transposes it."""
        self.writer.source = name = self._unique(name)
        if isinstance(self._values[node], complex_numbers.Pair):
            raise Error(f"the output '{name}' is complex; return torch.view_as_real of it")
        value = self._values[node] or node.meta["val"]
        self.writer.write("Transpose" if order else "Identity", [value], [Value(name)], {"perm": order})
        self.definition.add_output(name)
