"""Ops that make a tensor from sizes and numbers, and copies, which at most change the type."""

from functools import partial
from typing import Any

import torch

from fusible._torch.table.registry import lowers
from fusible._torch.writer import Size, Value, Writer, formula_of

_EMPTY = "empty.memory_format empty_like new_empty empty_strided empty_permuted"
lowers(f"zeros zeros_like new_zeros {_EMPTY}")(lambda w, *_, **__: w.full(w.result.shape, 0))
lowers("ones ones_like new_ones")(lambda w, *_, **__: w.full(w.result.shape, 1))
lowers("full full_like fill.Scalar fill.Tensor copy")(lambda w, _, x, *__, **___: w.full(w.result.shape, x))
lowers("new_full")(lambda w, _, shape, fill, **__: w.full(shape, fill))
lowers("scalar_tensor")(lambda w, number, **_: w.cast(number))
lowers("item _local_scalar_dense")(lambda w, x: w.bind(w.result, w.reshape(x, [])))


@lowers("alias clone contiguous detach detach_ lift_fresh_copy resolve_conj resolve_neg positive")
@lowers("dropout feature_dropout alpha_dropout feature_alpha_dropout dropout_ feature_dropout_")
@lowers("_to_copy to.dtype to.dtype_layout to.device to.other type_as")
def _convert(w: Writer, x: Value, *_: Any, **__: Any) -> Value:
    return w.cast(x)


@lowers("arange.start arange.start_step")
def _count(w: Writer, start: Any, end: Any, step: Any = 1, **_: Any) -> Value:
    if all(isinstance(bound, int | torch.SymInt) for bound in (start, end, step)):
        return w.cast(w("Range", start, end, step))
    wide = torch.float64 if w.result.dtype == torch.float64 else torch.float32
    positions = w.cast(w("Range", 0, w.result.shape[0], 1), wide)
    return w.cast(w("Add", w("Mul", positions, w.cast(step, wide)), w.cast(start, wide)))


lowers("arange")(lambda w, end, **_: _count(w, 0, end))


def _window(op: str, w: Writer, length: Size, periodic: bool = True, **_: Any) -> Value:
    if formula_of(length) == 1:
        return w.full([1], 1)
    coefficients = {"alpha": 0.54, "beta": 0.46} if op == "HammingWindow" else {}
    return w.cast(w(op, length, periodic=periodic, **coefficients))


for _name in ("hann", "hamming", "blackman"):
    lowers(f"{_name}_window {_name}_window.periodic")(partial(_window, f"{_name.title()}Window"))
