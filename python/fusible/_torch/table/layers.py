"""Products, attention, norms, convolutions and pooling."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from fusible._core import Error
from fusible._torch.table.elementwise import arithmetic, scaled
from fusible._torch.table.registry import lowers
from fusible._torch.writer import Size, Value, Writer, formula_of

Numbers = Sequence[int]

lowers("einsum")(lambda w, equation, operands, **_: w("Einsum", *map(w.cast, operands), equation=equation))
lowers("outer")(lambda w, a, b: arithmetic("Mul", w, w("Unsqueeze", w.cast(a), [1]), b))


@lowers("matmul mm bmm mv dot")
def _product(w: Writer, a: Value, b: Value) -> Value:
    return w("MatMul", w.cast(a), w.cast(b))


@lowers("linear")
def _linear(w: Writer, x: Value, weight: Value, bias: Value | None = None) -> Value:
    product = w("MatMul", w.cast(x), w("Transpose", w.cast(weight)))
    return w("Add", product, w.cast(bias)) if bias else product


@lowers("addmm addmv baddbmm")
def _product_and_sum(w: Writer, addend: Value, a: Value, b: Value, beta: float = 1, alpha: float = 1) -> Value:
    product: Value = scaled(w, _product(w, a, b), alpha)
    return product if beta == 0 else w("Add", product, w.cast(scaled(w, addend, beta)))


@lowers("_scaled_mm")
def _scaled_product(
    w: Writer, a: Value, b: Value, a_scale: Value, b_scale: Value, bias: Value | None = None, *_: Any, **__: Any
) -> Value:
    """The scales are for whole tensors, or for the rows of `a` and the columns of `b`."""
    if w.result.dtype.itemsize == 1:
        raise Error("a result of 8 bits is not supported")
    a, b = (
        w("DequantizeLinear", x, w.reshape(scale, [] if scale.traced.numel() == 1 else [x.shape[axis]]), axis=axis)
        for axis, (x, scale) in enumerate(((a, a_scale), (b, b_scale)))
    )
    return w.cast(w("Add", w("MatMul", a, b), w.cast(bias, torch.float32)) if bias else w("MatMul", a, b))


@lowers("scaled_dot_product_attention")
def _attention(
    w: Writer,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    dropout: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Value:
    *batch, heads = [1] * (4 - w.first_result.dim()) + list(w.first_result.shape[:-2])

    def with_four_axes(x: Value, shape: Sequence[Size]) -> Value:
        x = w("Expand", x, [*batch, *shape])
        return x if len(batch) == 1 else w.reshape(x, [-1, *shape])

    own_heads = [x.shape[-3] if enable_gqa else heads for x in (query, key, value)]
    operands = [with_four_axes(w.cast(x), [n, *x.shape[-2:]]) for x, n in zip((query, key, value), own_heads)]
    if mask and mask.dtype == torch.bool:
        mask = w("Where", mask, w.cast(0), w.cast(-torch.inf))
    if mask:
        operands.append(with_four_axes(mask, [heads, query.shape[-2], key.shape[-2]]))
    return w.reshape(w("Attention", *operands, is_causal=is_causal, scale=None if scale is None else 1.0 * scale))


@lowers("_scaled_dot_product_flash_attention _scaled_dot_product_flash_attention_for_cpu")
def _flash_attention(
    w: Writer, q: Value, k: Value, v: Value, dropout: float = 0, is_causal: bool = False, *_: Any, **options: Any
) -> list[Value]:
    return [_attention(w, q, k, v, options.get("attn_mask"), dropout, is_causal, options.get("scale"), True)]


@lowers("_scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention")
def _attention_with_bias(
    w: Writer, q: Value, k: Value, v: Value, bias: Value | None, _: bool, *settings: Any, scale: float | None = None
) -> list[Value]:
    return _flash_attention(w, q, k, v, *settings, attn_mask=bias, scale=scale)


def _gain(w: Writer, weight: Value | None, dtype: torch.dtype) -> Value:
    return weight or w.constant(1, dtype)


@lowers("layer_norm")
def _layer_norm(
    w: Writer,
    x: Value,
    shape: Numbers,
    weight: Value | None = None,
    bias: Value | None = None,
    eps: float = 1e-5,
    *_: Any,
) -> Value:
    gain = _gain(w, weight, w.result.dtype)
    return w.cast(w("LayerNormalization", x, gain, bias, axis=-len(shape), epsilon=1.0 * eps))


@lowers("native_layer_norm")
def _layer_norm_and_statistics(
    w: Writer, x: Value, shape: Numbers, weight: Value | None, bias: Value | None, eps: float
) -> list[Value]:
    results = w.several(3, "LayerNormalization", x, _gain(w, weight, x.dtype), bias, axis=-len(shape), epsilon=eps)
    return [w.cast(result, traced.dtype) for result, traced in zip(results, w.result)]


@lowers("rms_norm")
def _rms_norm(w: Writer, x: Value, shape: Numbers, weight: Value | None = None, eps: float | None = None) -> Value:
    eps = torch.finfo(torch.promote_types(x.dtype, torch.float32)).eps if eps is None else 1.0 * eps
    return w.cast(w("RMSNormalization", x, _gain(w, weight, x.dtype), axis=-len(shape), epsilon=eps))


def _per_channel(w: Writer, x: Value, weight: Value | None, bias: Value | None) -> tuple[Value, Value]:
    return weight or w.full(x.shape[1:2], 1, x.dtype), bias or w.full(x.shape[1:2], 0, x.dtype)


@lowers("batch_norm")
def _batch_norm(
    w: Writer,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value | None,
    variance: Value | None,
    training: bool,
    momentum: float,
    eps: float,
    *_: Any,
) -> Value:
    if training and mean:
        raise Error("it updates its running statistics")
    if training:
        order = [1, 0, *range(2, x.rank)]
        sample = w("Unsqueeze", w("Transpose", x, perm=order), [0])
        normalized = w("InstanceNormalization", sample, *_per_channel(w, x, weight, bias), epsilon=1.0 * eps)
        return w("Transpose", w("Squeeze", normalized, [0]), perm=order)
    return w("BatchNormalization", x, *_per_channel(w, x, weight, bias), mean, variance, epsilon=1.0 * eps)


lowers("_native_batch_norm_legit_no_training")(lambda w, *given: [_batch_norm(w, *given[:5], False, *given[5:])])
lowers("_native_batch_norm_legit.no_stats")(lambda w, *given: [_batch_norm(w, *given[:3], None, None, *given[3:])])


@lowers("group_norm")
def _group_norm(
    w: Writer, x: Value, groups: int, weight: Value | None = None, bias: Value | None = None, eps: float = 1e-5, *_: Any
) -> Value:
    return w.cast(w("GroupNormalization", x, *_per_channel(w, x, weight, bias), num_groups=groups, epsilon=1.0 * eps))


@lowers("instance_norm")
def _instance_norm(
    w: Writer,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value | None,
    variance: Value | None,
    uses_input: bool,
    momentum: float,
    eps: float,
    *_: Any,
) -> Value:
    if not uses_input:
        return _batch_norm(w, x, weight, bias, mean, variance, False, momentum, eps)
    if mean:
        raise Error("it updates its running statistics")
    return w("InstanceNormalization", x, *_per_channel(w, x, weight, bias), epsilon=1.0 * eps)


def _for_each_axis(numbers: Numbers, axes: int) -> list[int]:
    return list(numbers) * (axes // len(numbers))


def _on_batch(w: Writer, op: str, axes: int, x: Value, *operands: Any, **attributes: Any) -> Value:
    """PyTorch also takes one sample, without the batch's axis."""
    if x.rank == axes + 2:
        return w(op, w.cast(x), *operands, **attributes)
    return w("Squeeze", w(op, w("Unsqueeze", w.cast(x), [0]), *operands, **attributes), [0])


@lowers("convolution")
def _convolution(
    w: Writer,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Numbers,
    padding: Numbers | str,
    dilation: Numbers,
    transposed: bool,
    output_padding: Numbers,
    groups: int,
) -> Value:
    axes = weight.rank - 2
    options: dict[str, Any] = {"strides": _for_each_axis(stride, axes), "dilations": _for_each_axis(dilation, axes)}
    if padding == "same":
        totals = [step * (size - 1) for step, size in zip(options["dilations"], weight.shape[2:])]
        options["pads"] = [total // 2 for total in totals] + [total - total // 2 for total in totals]
    elif not isinstance(padding, str):
        options["pads"] = _for_each_axis(padding, axes) * 2
    if transposed:
        options["output_padding"] = _for_each_axis(output_padding, axes)
    op = "ConvTranspose" if transposed else "Conv"
    return _on_batch(w, op, axes, x, w.cast(weight), bias and w.cast(bias), group=groups, **options)


lowers("conv1d conv2d conv3d conv1d.padding conv2d.padding conv3d.padding")(
    lambda w, x, weight, bias=None, stride=(1,), padding=(0,), dilation=(1,), groups=1: _convolution(
        w, x, weight, bias, stride, padding, dilation, False, (0,), groups
    )
)
lowers("conv_transpose1d conv_transpose2d.input conv_transpose3d.input")(
    lambda w, x, weight, bias=None, stride=(1,), padding=(0,), extra=(0,), groups=1, dilation=(1,): _convolution(
        w, x, weight, bias, stride, padding, dilation, True, extra, groups
    )
)


def _window(axes: int, kernel: Numbers, stride: Numbers, padding: Numbers, ceil_mode: bool) -> dict[str, Any]:
    return {
        "kernel_shape": _for_each_axis(kernel, axes),
        "strides": _for_each_axis(stride or kernel, axes),
        "pads": _for_each_axis(padding, axes) * 2,
        "ceil_mode": ceil_mode,
    }


def _max_window(
    axes: int,
    kernel: Numbers,
    stride: Numbers = (),
    padding: Numbers = (0,),
    dilation: Numbers = (1,),
    ceil_mode: bool = False,
) -> dict[str, Any]:
    return _window(axes, kernel, stride, padding, ceil_mode) | {"dilations": _for_each_axis(dilation, axes)}


def _max_pool(axes: int, w: Writer, x: Value, *window: Any) -> Value:
    return _on_batch(w, "MaxPool", axes, x, **_max_window(axes, *window))


def _max_pool_with_indices(axes: int, w: Writer, x: Value, *window: Any) -> list[Value]:
    """ONNX counts the elements of the whole tensor, and PyTorch those of one channel."""
    batch = x if x.rank == axes + 2 else w("Unsqueeze", x, [0])
    _, places = w.several(2, "MaxPool", batch, **_max_window(axes, *window))
    return [_max_pool(axes, w, x, *window), w.reshape(w("Mod", places, math.prod(x.shape[-axes:])))]


def _average_pool(
    axes: int,
    w: Writer,
    x: Value,
    kernel: Numbers,
    stride: Numbers = (),
    padding: Numbers = (0,),
    ceil_mode: bool = False,
    counts_padding: bool = True,
    divisor: int | None = None,
) -> Value:
    if divisor is not None:
        raise Error("divisor_override is not supported")
    window = _window(axes, kernel, stride, padding, ceil_mode)
    return _on_batch(w, "AveragePool", axes, x, count_include_pad=counts_padding, **window)


def _adaptive_pool(op: str, w: Writer, x: Value, counts: Numbers) -> Value:
    """The windows are boxes, so they can be reduced one axis at a time."""
    axes = range(-len(counts), 0)
    if all(formula_of(count) == 1 for count in counts):
        return w(op, x, list(axes))
    for axis, count, size in zip(axes, counts, x.shape[-len(counts) :]):
        if formula_of(count) == formula_of(size):
            continue
        if not formula_of(count).is_number:
            raise Error("its number of windows depends on a dynamic size")
        bounds = [(i * size // count, ((i + 1) * size + count - 1) // count) for i in range(count)]
        x = w("Concat", *(w(op, w("Slice", x, [a], [b], [axis]), [axis]) for a, b in bounds), axis=axis)
    return x


for _axes in (1, 2, 3):
    lowers(f"max_pool{_axes}d")(partial(_max_pool, _axes))
    lowers(f"max_pool{_axes}d_with_indices")(partial(_max_pool_with_indices, _axes))
    lowers(f"avg_pool{_axes}d")(partial(_average_pool, _axes))
    lowers(f"adaptive_avg_pool{_axes}d")(partial(_adaptive_pool, "ReduceMean"))
    lowers(f"adaptive_max_pool{_axes}d")(lambda *given: [_adaptive_pool("ReduceMax", *given)])
lowers("_adaptive_avg_pool2d _adaptive_avg_pool3d")(partial(_adaptive_pool, "ReduceMean"))
