"""Quantized layers as Model Optimizer spells them, each with its arithmetic in NumPy."""

import ml_dtypes
import numpy as np
from onnx import helper

from models import make_model, normal

E2M1, E4M3, E8M0 = ml_dtypes.float4_e2m1fn, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e8m0fnu
FORMATS = ["nvfp4", "nvfp4-raw", "fp8", "fp8-raw", "mxfp8", "mxfp8-raw", "int8", "int4", "int4-raw"]


def round_to(dtype, x):
    """Saturating, and as float32."""
    if np.dtype(dtype).name.startswith(("int", "uint")):
        return np.rint(x).clip(ml_dtypes.iinfo(dtype).min, ml_dtypes.iinfo(dtype).max)
    largest = float(ml_dtypes.finfo(dtype).max)
    return np.float32(x).clip(-largest, largest).astype(dtype).astype(np.float32)


def peaks(x, block):
    return np.abs(np.float32(x)).reshape(*x.shape[:-1], -1, block).max(-1)


def spread(scales, block):
    return np.repeat(np.float32(scales), block, -1)


def nvfp4(x, scale, rounds_first=True):
    """The codes and the block scales."""
    exact = peaks(x, 16) / np.float32(6 * scale)
    steps = round_to(E4M3, exact)
    divisor = spread(steps if rounds_first else exact, 16) * np.float32(scale)
    return round_to(E2M1, np.float32(x) / np.where(divisor == 0, np.inf, divisor)), steps


def mxfp8(x):
    steps = np.exp2(np.ceil(np.log2(np.maximum(peaks(x, 32) / np.float32(448), 2.0**-127, dtype=np.float64))))
    return round_to(E4M3, np.float32(x) / spread(steps, 32)), steps


class Writer:
    """Each method adds nodes that read a (name, array) pair, and returns such a pair. The arrays are float32."""

    def __init__(self, x, axes=None):
        self.inputs, self.axes, self.dtype = {"x": x}, axes and {"x": axes}, x.dtype
        self.x = ("x", np.float32(x))
        self.nodes, self.constants = [], {}

    def node(self, op, *inputs, outputs=1, **attributes):
        names = []
        for value in inputs:
            names.append(value if isinstance(value, str) else f"c{len(self.constants)}")
            if not isinstance(value, str):
                self.constants[names[-1]] = value
        name, (*domain, op) = f"n{len(self.nodes)}", op.split("::")
        results = [f"{name}_{i}" for i in range(outputs)]
        self.nodes.append(helper.make_node(op, names, results, name=name, domain="".join(domain), **attributes))
        return results if outputs > 1 else results[0]

    def model(self, *outputs):
        return make_model(self.nodes, self.inputs, list(outputs), constants=self.constants, axes=self.axes)

    def rounded(self, name, array):
        return name, array.astype(self.dtype).astype(np.float32)

    def cast(self, name):
        return self.node("Cast", name, to=helper.np_dtype_to_tensor_dtype(self.dtype))

    def dequantize_nvfp4(self, codes, steps, scale):
        scales = self.node("DequantizeLinear", steps, np.float32(scale))
        return self.cast(self.node("DequantizeLinear", codes, scales, axis=-1, block_size=16))

    def dequantize_mxfp8(self, codes, steps):
        to = helper.np_dtype_to_tensor_dtype(self.dtype)
        return self.node("trt::TRT_MXFP8DequantizeLinear", codes, steps, axis=-1, block_size=32, output_dtype=to)

    def activation(self, x, form, scale=None):
        (name, array), kind = x, form.removesuffix("-raw")
        if kind == "nvfp4":
            scale = np.float32(scale or 4 / 6 / 448)
            pair = self.node("trt::TRT_FP4DynamicQuantize", name, scale, outputs=2, axis=-1, block_size=16)
            codes, steps = nvfp4(array, scale)
            return self.dequantize_nvfp4(*pair, scale), codes * spread(steps, 16) * scale
        if kind == "mxfp8":
            pair = self.node("trt::TRT_MXFP8DynamicQuantize", name, outputs=2, axis=-1, block_size=32)
            codes, steps = mxfp8(array)
            return self.dequantize_mxfp8(*pair), codes * spread(steps, 32)
        if kind == "int4":
            return x
        dtype = E4M3 if kind == "fp8" else np.int8
        scale = np.array(scale or (3 / 448 if kind == "fp8" else 3 / 127), self.dtype)
        if form == "fp8-raw":
            name = self.node(
                "trt::TRT_FP8DequantizeLinear", self.node("trt::TRT_FP8QuantizeLinear", name, scale), scale
            )
        else:
            name = self.node("DequantizeLinear", self.node("QuantizeLinear", name, scale, np.zeros(1, dtype)), scale)
        return name, round_to(dtype, array / np.float32(scale)) * np.float32(scale)

    def weights(self, w, form):
        """`w` is [columns, depth]."""
        stored = w.astype(self.dtype)
        w, peak = np.float32(stored), np.float32(np.abs(stored).max())
        if form.startswith("nvfp4"):
            scale = peak / np.float32(6) / np.float32(448)
            codes, steps = nvfp4(w, scale, rounds_first=False)
            value = codes * spread(steps, 16) * scale
            if form == "nvfp4-raw":
                return self.node("trt::TRT_FP4QDQ", stored, block_size=16), value
            return self.dequantize_nvfp4(codes.astype(E2M1), steps.astype(E4M3), [scale]), value
        if form.startswith("mxfp8"):
            codes, steps = mxfp8(w)
            final = codes.astype(E4M3), np.uint8(np.log2(steps) + 127)
            inputs = (stored, np.ones((), self.dtype)) if form == "mxfp8-raw" else final
            return self.dequantize_mxfp8(*inputs), codes * spread(steps, 32)
        if form.startswith("int4"):
            steps = (peaks(w, 32) / 7).astype(self.dtype)
            codes = round_to(ml_dtypes.int4, w / spread(steps, 32))
            data = stored if form == "int4-raw" else codes.astype(ml_dtypes.int4)
            name = self.node("trt::DequantizeLinear", data, steps, axis=0, block_size=32)  # The axis is wrong.
            return self.rounded(name, codes * spread(steps, 32))
        if form == "fp8-raw":
            return self.activation((stored, w), form, peak / 448)
        dtype = E4M3 if form == "fp8" else np.int8
        steps = (peak / 448 if form == "fp8" else np.abs(w).max(1) / 127).astype(self.dtype)
        codes = round_to(dtype, w / np.float32(steps).reshape(-1, 1))
        name = self.node("DequantizeLinear", codes.astype(dtype), np.asarray(steps), axis=0)
        return name, codes * np.float32(steps).reshape(-1, 1)

    def linear(self, x, columns, form, bias="layer", seed=0, w=None):
        """`bias` is "layer", "separate" or None."""
        depth = x[1].shape[-1]
        name, a = self.activation(x, form)
        weights, w = self.weights(normal(columns, depth, seed=seed) / np.sqrt(depth) if w is None else w, form)
        b = (0.2 * normal(columns, seed=seed + 1)).astype(self.dtype)
        y = a @ w.T + (np.float32(b) if bias else 0)
        if bias == "layer" and a.ndim == 2:
            return self.rounded(self.node("Gemm", name, weights, b, transB=1), y)
        name = self.node("MatMul", name, self.node("Transpose", weights, perm=[1, 0]))
        return self.rounded(self.node("Add", name, b) if bias else name, y)

    def relu(self, x):
        return self.node("Relu", x[0]), np.maximum(x[1], 0)

    def add(self, x, y):
        return self.rounded(self.node("Add", x[0], y[0]), x[1] + y[1])

    def norm(self, x):
        gain = (1 + 0.1 * normal(x[1].shape[-1])).astype(self.dtype)
        centred = x[1] - x[1].mean(-1, keepdims=True)
        y = centred / np.sqrt(np.square(centred).mean(-1, keepdims=True) + 1e-5) * np.float32(gain)
        return self.rounded(self.node("LayerNormalization", x[0], gain), y)
