"""Linear layers that PyTorch runs at its best, and that write themselves as ONNX in Model Optimizer's spelling."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx
import torch
from onnx import TensorProto, helper
from torch import Tensor, nn
from torch.nn import functional

E4M3 = torch.float8_e4m3fn
ONNX_TYPES = {
    torch.float32: TensorProto.FLOAT,
    torch.float16: TensorProto.FLOAT16,
    torch.bfloat16: TensorProto.BFLOAT16,
    torch.int64: TensorProto.INT64,
    E4M3: TensorProto.FLOAT8E4M3FN,
}
INT4_BLOCK = 128
# As a calibration would find for activations of about 1.
LARGEST_ACTIVATION = 6.0


class Writer:
    """Collects the nodes of a model whose input is "x"."""

    def __init__(self) -> None:
        self._model = helper.make_model(helper.make_graph([], "model", [], []), ir_version=10, opset_imports=[])
        self._model.opset_import.extend([helper.make_opsetid("", 20), helper.make_opsetid("trt", 1)])

    def constant(self, value: Tensor, element_type: int | None = None) -> str:
        """With an `element_type`, the value holds 4-bit codes, one to a byte."""
        flat = value.flatten()
        stored = flat[::2] | flat[1::2] << 4 if element_type else flat.view(torch.uint8)
        tensors = self._model.graph.initializer
        tensor = tensors.add(name=f"constant{len(tensors)}", data_type=element_type or ONNX_TYPES[value.dtype])
        tensor.dims.extend(value.shape)
        tensor.raw_data = stored.cpu().numpy().tobytes()
        return str(tensor.name)

    def nodes(self, op: str, inputs: Sequence[str | Tensor], outputs: int, **attributes: Any) -> list[str]:
        name = f"/{op}_{len(self._model.graph.node)}"
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        results = [f"{name}_output_{i}" for i in range(outputs)]
        domain = "trt" if op.startswith("TRT_") else ""
        self._model.graph.node.append(helper.make_node(op, names, results, name, domain=domain, **attributes))
        return results

    def node(self, op: str, *inputs: str | Tensor, **attributes: Any) -> str:
        return self.nodes(op, inputs, 1, **attributes)[0]

    def save(self, path: Path, x: Tensor, output: str) -> None:
        self._model.graph.input.append(helper.make_tensor_value_info("x", ONNX_TYPES[x.dtype], x.shape))
        self._model.graph.output.append(helper.make_empty_tensor_value_info(output))
        onnx.save(self._model, path)


def quantize_nvfp4(x: Tensor, scale: float) -> tuple[Tensor, Tensor]:
    """The values of the codes, in blocks, and the blocks' scales."""
    blocks = x.float().unflatten(-1, (-1, 16))
    steps = (blocks.abs().amax(-1, keepdim=True) / (6 * scale)).clamp(max=448).to(E4M3).float()
    exact = torch.where(steps > 0, blocks / (steps * scale), 0.0)
    size = exact.abs().clamp(max=6)
    grid = torch.where(size < 2, 0.5, torch.where(size < 4, 1.0, 2.0))
    return torch.copysign(torch.round(size / grid) * grid, exact), steps


class Linear(nn.Module):
    """Unquantized. `bias_form` is "layer", "separate" or "none", and a subclass gives the two operands."""

    def __init__(self, inputs: int, outputs: int, dtype: torch.dtype) -> None:
        super().__init__()
        self.weight = nn.Buffer((torch.randn(outputs, inputs) / inputs**0.5).to(dtype))
        self.bias = nn.Buffer((0.05 * torch.randn(outputs)).to(dtype))

    def forward(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.weight, self.bias)

    def exact_operands(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return x.double(), self.weight.double()

    def write_operands(self, writer: Writer, x: str) -> tuple[str, str]:
        return x, writer.constant(self.weight)

    def exact(self, x: Tensor) -> Tensor:
        """The layer's own arithmetic in float64, rounded once."""
        return functional.linear(*self.exact_operands(x), self.bias.double()).to(x.dtype)

    def write(self, writer: Writer, x: str, bias_form: str = "separate") -> str:
        rows, weights = self.write_operands(writer, x)
        if bias_form == "layer":
            return writer.node("Gemm", rows, weights, self.bias, transB=1)
        sums = writer.node("MatMul", rows, writer.node("Transpose", weights, perm=[1, 0]))
        return sums if bias_form == "none" else writer.node("Add", sums, self.bias)


class Nvfp4Linear(Linear):
    """PyTorch has no FP4 product on an H100, so it gets its weights unpacked ahead of time."""

    input_scale = LARGEST_ACTIVATION / 6 / 448

    def __init__(self, inputs: int, outputs: int, dtype: torch.dtype) -> None:
        super().__init__(inputs, outputs, dtype)
        self.scale = float(self.weight.abs().max()) / 6 / 448
        values, steps = quantize_nvfp4(self.weight, self.scale)
        self.values, self.steps = values.to(dtype), steps.to(E4M3)
        self.weight.copy_((values * steps * (self.scale * self.input_scale)).flatten(-2))

    def forward(self, x: Tensor) -> Tensor:
        values, steps = quantize_nvfp4(x, self.input_scale)
        return super().forward((values * steps).flatten(-2).to(x.dtype))

    def exact_operands(self, x: Tensor) -> tuple[Tensor, Tensor]:
        values, steps = quantize_nvfp4(x, self.input_scale)
        rows = (values * steps).flatten(-2).double() * self.input_scale * self.scale
        return rows, (self.values * self.steps.to(self.values.dtype)).flatten(-2).double()

    def write_operands(self, writer: Writer, x: str) -> tuple[str, str]:
        def dequantize(codes: str, steps: str | Tensor, scale: Tensor) -> str:
            scales = writer.node("DequantizeLinear", steps, scale)
            wide = writer.node("DequantizeLinear", codes, scales, axis=-1, block_size=16)
            return writer.node("Cast", wide, to=ONNX_TYPES[self.bias.dtype])

        scale = torch.tensor(self.input_scale)
        codes, steps = writer.nodes("TRT_FP4DynamicQuantize", [x, scale], 2, axis=-1, block_size=16, scale_type=17)
        size = self.values.flatten(-2).abs()
        bits = torch.where(size < 2, 2 * size, (size + 2).clamp(max=7)) + 8 * self.values.flatten(-2).signbit()
        weights = writer.constant(bits.to(torch.uint8), TensorProto.FLOAT4E2M1)
        return dequantize(codes, steps, scale), dequantize(weights, self.steps[..., 0], torch.tensor([self.scale]))


class Fp8Linear(Linear):
    def __init__(self, inputs: int, outputs: int, dtype: torch.dtype) -> None:
        super().__init__(inputs, outputs, dtype)
        self.scale = nn.Buffer((self.weight.abs().max() / 448).float())
        self.input_scale = nn.Buffer(torch.tensor(LARGEST_ACTIVATION / 448).to(dtype).float())
        self.weight = nn.Buffer(self._quantize(self.weight, self.scale))

    @staticmethod
    def _quantize(x: Tensor, scale: Tensor) -> Tensor:
        return (x.float() / scale).clamp(-448, 448).to(E4M3)

    def forward(self, x: Tensor) -> Tensor:
        rows = self._quantize(x, self.input_scale).flatten(0, -2)
        y = torch._scaled_mm(rows, self.weight.t(), self.input_scale, self.scale, self.bias, out_dtype=x.dtype)
        return y.view(*x.shape[:-1], -1)

    def exact_operands(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self._quantize(x, self.input_scale).double() * self.input_scale, self.weight.double() * self.scale

    def write_operands(self, writer: Writer, x: str) -> tuple[str, str]:
        scale, dtype = self.input_scale.to(self.bias.dtype), self.bias.dtype
        codes = writer.node("QuantizeLinear", x, scale, torch.zeros(1, dtype=E4M3), saturate=1)
        return writer.node("DequantizeLinear", codes, scale), writer.node(
            "DequantizeLinear", self.weight, self.scale.to(dtype)
        )


class Int4Linear(Linear):
    def __init__(self, inputs: int, outputs: int, dtype: torch.dtype) -> None:
        super().__init__(inputs, outputs, dtype)
        blocks = self.weight.unflatten(-1, (-1, INT4_BLOCK))
        self.steps = blocks.abs().amax(-1, keepdim=True) / 7
        self.codes = (blocks / self.steps).round().clamp(-8, 7).to(torch.int8)
        self.weight.copy_((self.codes * self.steps).flatten(-2))

    def write_operands(self, writer: Writer, x: str) -> tuple[str, str]:
        codes = writer.constant(self.codes.flatten(-2).view(torch.uint8) & 15, TensorProto.INT4)
        return x, writer.node("DequantizeLinear", codes, self.steps[..., 0], axis=1, block_size=INT4_BLOCK)


FORMATS: dict[str, type[Linear]] = {"16-bit": Linear, "fp8": Fp8Linear, "nvfp4": Nvfp4Linear, "int4": Int4Linear}
