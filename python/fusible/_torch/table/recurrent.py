"""PyTorch's stacks of recurrent layers, as one LSTM, GRU or RNN for each layer."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from fusible._torch import recurrent as traced
from fusible._torch.table.layout import cut
from fusible._torch.table.registry import LOWERINGS, lowers
from fusible._torch.writer import Value, Writer

# The op, where each of its gates is among PyTorch's, and its attributes for one direction.
_CELLS: dict[str, tuple[str, list[int], dict[str, Any]]] = {
    "lstm": ("LSTM", [0, 3, 1, 2], {}),
    "gru": ("GRU", [1, 0, 2], {"linear_before_reset": 1}),
    "rnn_tanh": ("RNN", [0], {}),
    "rnn_relu": ("RNN", [0], {"activations": ["Relu"]}),
}


class _Stack:
    """Sequences are [steps, batch, features]."""

    def __init__(self, w: Writer, cell: str, x: Value, lengths: Value | None, has_biases: bool, directions: int):
        self.w, self.has_biases, self.directions = w, has_biases, directions
        self.op, self.gates, attributes = _CELLS[cell]
        self.attributes = {key: a * directions if isinstance(a, list) else a for key, a in attributes.items()}
        self.attributes["direction"] = "bidirectional" if directions == 2 else "forward"
        self.dtype = x.dtype
        self.lengths = lengths and w.cast(lengths, torch.int32)

    def _join(self, parts: Sequence[Value]) -> Value:
        """[directions, rows, columns], with 1 column for a bias."""
        matrices = (self.w.reshape(self.w.cast(part, self.dtype), [1, part.shape[0], -1]) for part in parts)
        return self.w("Concat", *matrices, axis=0)

    def _reorder(self, weights: Value, rows: int) -> Value:
        by_gate = self.w.reshape(weights, [self.directions, len(self.gates), -1])
        return self.w.reshape(self.w("Gather", by_gate, self.gates, axis=1), [self.directions, rows, -1])

    def _at_first_steps(self, x: Value, state: Value) -> Value:
        """For each direction, features that are its `state` at its first step, and zero at the others."""
        w = self.w
        count = w("Gather", w("Shape", x), 0)
        steps = w("Unsqueeze", w("Range", 0, count, 1), [1, 2])
        last = w("Sub", w("Unsqueeze", w.cast(self.lengths, torch.int64), [1]) if self.lengths else count, 1)
        starts = [w("Equal", steps, first) for first in (0, last)[: self.directions]]
        parts = (w("Where", at, w("Gather", state, i), w.cast(0, self.dtype)) for i, at in enumerate(starts))
        return w("Concat", *parts, axis=2)

    def _own_blocks(self, weights: Value) -> Value:
        """Weights for those features, so that each direction sees only its own."""
        w, count = self.w, self.directions
        own = w.reshape(w.constant([i == j for i in range(count) for j in range(count)], torch.bool), [count, 1, -1, 1])
        return w("Reshape", w("Where", own, w("Unsqueeze", weights, [2]), w.cast(0, self.dtype)), [0, 0, -1])

    def layer(self, x: Value, weights: Sequence[Value], states: list[Value | None]) -> tuple[Value, list[Value]]:
        w, rows = self.w, int(weights[0].shape[0])
        count = len(weights) // self.directions
        from_input, from_state, *others = (self._join(weights[i::count]) for i in range(count))
        projection = others.pop() if count % 2 else None
        if projection:
            # The loop keeps the state as it is before the projection, which joins the recurrent weights. An initial
            # state has no such form, and enters beside the input.
            if states[0]:
                x = w("Concat", x, self._at_first_steps(x, states[0]), axis=2)
                from_input = w("Concat", from_input, self._own_blocks(from_state), axis=2)
            from_state, states = w("MatMul", from_state, projection), [None, *states[1:]]
        biases = w("Squeeze", w("Concat", *(self._reorder(b, rows) for b in others), axis=1), [2]) if others else None
        operands = x, self._reorder(from_input, rows), self._reorder(from_state, rows), biases, self.lengths, *states
        y, *finals = w.several(
            1 + len(states), self.op, *operands, hidden_size=rows // len(self.gates), **self.attributes
        )
        if projection:
            turned = w("Transpose", projection, perm=[0, 2, 1])
            parts = (w("MatMul", w("Gather", y, i, axis=1), w("Gather", turned, i)) for i in range(self.directions))
            return w("Concat", *parts, axis=2), [w("MatMul", finals[0], turned), finals[1]]
        return w("Reshape", w("Transpose", y, perm=[0, 2, 1, 3]), [0, 0, -1]), finals


def _stack(
    w: Writer,
    cell: str,
    x: Value,
    lengths: Value | None,
    states: Sequence[Value],
    weights: Sequence[Value],
    has_biases: bool,
    layers: int,
    directions: int,
    batch_first: bool,
) -> list[Value]:
    """Without states, they start as zeros."""
    stack = _Stack(w, cell, x, lengths, has_biases, directions)
    swap = partial(w, "Transpose", perm=[1, 0, 2]) if batch_first else lambda sequences: sequences
    x, count, finals = swap(x), len(weights) // layers, []
    for i in range(layers):
        initial: list[Value | None] = [cut(w, state, 0, i * directions, (i + 1) * directions) for state in states]
        x, final = stack.layer(x, weights[i * count : (i + 1) * count], initial or [None] * (len(w.result) - 1))
        finals.append(final)
    return [swap(x), *(w("Concat", *parts, axis=0) for parts in zip(*finals))]


def _whole_module(cell: str, w: Writer, x: Value, *arguments: Any) -> list[Value]:
    """As an ExportedProgram has it."""
    states, weights, has_biases, layers, _, _, both, batch_first = arguments
    states = states if cell == "lstm" else [states]
    return _stack(w, cell, x, None, states, weights, has_biases, layers, 1 + both, batch_first)


LOWERINGS[traced.STACK] = _stack
LOWERINGS[traced.TRIM] = lambda w, x, lengths: w("Slice", x, [0], w("ReduceMax", lengths), [0])
for _cell in _CELLS:
    lowers(f"{_cell}.input")(partial(_whole_module, _cell))
