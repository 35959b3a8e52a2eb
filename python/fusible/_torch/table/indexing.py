"""Ops that read or write elements at indices in a tensor."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from fusible._core import Error
from fusible._torch.table.registry import lowers
from fusible._torch.writer import Size, Value, Writer

Indices = Sequence[Value | None]

lowers("embedding")(lambda w, table, indices, *_: w("Gather", table, indices))
lowers("index_select")(lambda w, x, axis, indices: w.reshape(w("Gather", x, indices, axis=axis)))
lowers("gather")(lambda w, x, axis, indices, **_: w("GatherElements", x, indices, axis=axis))


@lowers("scatter.src scatter.value")
def _scatter(w: Writer, x: Value, axis: int, indices: Value, source: Any, reduction: str = "none") -> Value:
    if isinstance(source, Value):
        source = w("Slice", source, [0] * indices.rank, indices.shape)
    return w("ScatterElements", x, indices, w.full(indices.shape, source), axis=axis, reduction=reduction)


lowers("scatter_add")(partial(_scatter, reduction="add"))


def _is_mask(index: Value | None) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)


class _Points:
    """NumPy's advanced indexing, as ONNX has it: the indexed axes come first, and a tensor holds whole points."""

    def __init__(self, w: Writer, x: Value, indices: Indices) -> None:
        if any(map(_is_mask, indices)):
            raise Error("the number of elements that a mask picks depends on data")
        given = {axis: index for axis, index in enumerate(indices) if index is not None}
        others = [axis for axis in range(x.rank) if axis not in given]
        shape: list[Size] = list(torch.broadcast_shapes(*(index.shape for index in given.values())))
        columns = (w("Unsqueeze", w.full(shape, index, torch.int64), [-1]) for index in given.values())
        self.points = w("Concat", *columns, axis=-1)
        self.order = [*given, *others]
        # In PyTorch's result, the points take the place of the indexed axes if those are neighbours.
        first = min(given) if max(given) - min(given) < len(given) else 0
        axes = list(range(len(shape) + len(others)))
        self.result_order = axes[len(shape) :][:first] + axes[: len(shape)] + axes[len(shape) :][first:]
        sizes = shape + [x.shape[axis] for axis in others]
        self.result_shape = [sizes[axis] for axis in self.result_order]


def _inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


@lowers("index.Tensor _unsafe_index.Tensor")
def _index(w: Writer, x: Value, indices: Indices) -> Value:
    if all(index is None for index in indices[:-1]) and not _is_mask(indices[-1]):
        return w("Gather", x, indices[-1], axis=len(indices) - 1)
    found = _Points(w, x, indices)
    return w("Transpose", w("GatherND", w("Transpose", x, perm=found.order), found.points), perm=found.result_order)


@lowers("index_put")
def _put(w: Writer, x: Value, indices: Indices, values: Value, accumulate: bool = False) -> Value:
    if (mask := indices[-1]) and _is_mask(mask) and not any(indices[:-1]) and values.rank == 0:
        mask = w.reshape(w.cast(mask, torch.bool), mask.shape + [1] * (x.rank - mask.rank - len(indices) + 1))
        return w("Where", mask, w("Add", x, w.cast(values)) if accumulate else w.cast(values), x)
    found = _Points(w, x, indices)
    updates = w("Transpose", w.full(found.result_shape, values), perm=_inverse(found.result_order))
    reduction = "add" if accumulate else "none"
    result = w("ScatterND", w("Transpose", x, perm=found.order), found.points, updates, reduction=reduction)
    return w("Transpose", result, perm=_inverse(found.order))
