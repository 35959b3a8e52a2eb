"""Checks and times quantized models on a GPU, each from an ONNX file in Model Optimizer's spelling.

An MLP workload runs beside PyTorch, and with its bias in the layer, as a separate parameter and left out. `block` is a
transformer block in FP8 beside its fp16 form. `rows` is a table of an MLP's times in each format.

The error is against the model's own quantized arithmetic. Exits with 1 if a result is wrong or a target is missed.
"""

import argparse
import sys
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import Tensor, nn

import fusible
import peers
import timing
from networks import Network
from problems import Mlp
from quantized_layers import FORMATS, Linear, Writer

# The format, the width, the rows, and how many times faster than the best peer it has to run on an H100.
MLPS = {
    "mlp-nvfp4": ("nvfp4", 1024, 32768, 1.5),
    "mlp-fp8": ("fp8", 1024, 32768, 1.15),
    "mlp-m16-nvfp4": ("nvfp4", 8192, 16, 2.3),
}
MOST_BIAS_COST = 1.02
# A last bit of the hidden layer can change a code, which alone moves the result by up to 2.5%.
ERROR_LIMIT = 0.04
CHECKED_ROWS = 16


def make_mlp(form: str, width: int) -> list[Linear]:
    return [FORMATS[form](*sizes, torch.bfloat16) for sizes in ((width, 4 * width), (4 * width, width))]


def build(write: Callable[[Writer], str], x: Tensor) -> fusible.Engine:
    writer = Writer()
    with TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        writer.save(Path(folder, "model.onnx"), x, write(writer))
        return fusible.compile(Path(folder, "model.onnx"), device="cuda")


def build_mlp(layers: list[Linear], x: Tensor, bias_form: str = "layer") -> fusible.Engine:
    return build(lambda writer: layers[1].write(writer, layers[0].write(writer, "x", bias_form), bias_form), x)


def error_of(engine: fusible.Engine, layers: list[Linear], x: Tensor) -> float:
    rows = torch.linspace(0, len(x) - 1, min(len(x), CHECKED_ROWS)).round().long()
    exact = layers[1].exact(layers[0].exact(x[rows])).double()
    return float((engine(x)[rows] - exact).norm() / exact.norm())


def show_steps(engine: fusible.Engine) -> None:
    for step in engine.plan().to_dict()["steps"]:
        print(f"    {step['name']}, {step['precision']}: {step['kernel']}", *step["notes"], sep="\n      ")


def run_mlp(name: str, arguments: argparse.Namespace) -> bool:
    form, width, rows, must = MLPS[name]
    layers, x = make_mlp(form, width), torch.randn(rows, width).bfloat16()
    engines = {bias: build_mlp(layers, x, bias) for bias in ("layer", "separate", "none")}
    error = error_of(engines["layer"], layers, x)
    rivals, _ = peers.on_gpu(
        Mlp(width, rows, "bf16"), Network(nn.Sequential(*layers), {"x": x}), not arguments.no_compile
    )
    times, best = timing.race_with_best(partial(engines["layer"], x), rivals, 0.5)
    ratio = times[best] / times["fusible"]
    times |= timing.race({bias: partial(engine, x) for bias, engine in engines.items()}, timing.cuda_ms, 2)
    bias_cost = max(times["layer"], times["separate"]) / times["none"]
    launches = {len(engine.plan().to_dict()["steps"]) for engine in engines.values()}
    print(f"{name}: {ratio:.2f}x (must {must}), bias {bias_cost - 1:+.1%}, steps {launches}, error {error:.1e}")
    print("  ms:", ", ".join(f"{'bias ' * (key in engines)}{key} {ms:.4f}" for key, ms in times.items()))
    if arguments.steps:
        for engine in engines.values():
            show_steps(engine)
    return ratio >= must and bias_cost <= MOST_BIAS_COST and len(launches) == 1 and error <= ERROR_LIMIT


def write_block(writer: Writer, form: str, x: Tensor, head: int = 64) -> str:
    batch, tokens, width = x.shape
    torch.manual_seed(0)

    def linear(name: str, inputs: int = width, outputs: int = width) -> str:
        return FORMATS[form](inputs, outputs, x.dtype).write(writer, name)

    def norm(name: str) -> str:
        return writer.node("LayerNormalization", name, *((0.05 * torch.randn(width) + i).to(x.dtype) for i in (1, 0)))

    normed = norm("x")
    q, k, v = (
        writer.node(
            "Transpose", writer.node("Reshape", linear(normed), torch.tensor([batch, tokens, -1, head])), perm=perm
        )
        for perm in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
    )
    scores = writer.node("Mul", writer.node("MatMul", q, k), torch.tensor(head**-0.5, dtype=x.dtype))
    heads = writer.node("Transpose", writer.node("MatMul", writer.node("Softmax", scores), v), perm=[0, 2, 1, 3])
    middle = writer.node("Add", "x", linear(writer.node("Reshape", heads, torch.tensor(x.shape))))
    hidden = writer.node("Gelu", linear(norm(middle), outputs=4 * width))
    return writer.node("Add", middle, linear(hidden, inputs=4 * width))


def run_block(arguments: argparse.Namespace) -> bool:
    x = torch.randn(16, 512, 1024).half()
    engines = {form: build(partial(write_block, form=form, x=x), x) for form in ("16-bit", "fp8", "nvfp4")}
    times = timing.race({form: partial(engine, x) for form, engine in engines.items()}, timing.cuda_ms, 0.5)
    exact = engines["16-bit"](x).float()
    for form, engine in engines.items():
        distance = float((engine(x) - exact).norm() / exact.norm())
        print(f"block {list(x.shape)}, {form}: {times[form]:.4f} ms, {distance:.1e} from the 16-bit result")
        if arguments.steps:
            show_steps(engine)
    return times["fp8"] < times["16-bit"]


def run_rows(arguments: argparse.Namespace) -> bool:
    errors = []
    print("width   rows", *(f"{form + ' ms':>10}" for form in arguments.formats))
    for width in arguments.widths:
        mlps = {form: make_mlp(form, width) for form in arguments.formats}
        for rows in arguments.rows:
            x = torch.randn(rows, width).bfloat16()
            engines = {form: build_mlp(layers, x) for form, layers in mlps.items()}
            errors += [error_of(engines[form], layers, x) for form, layers in mlps.items()]
            times = timing.race({form: partial(engine, x) for form, engine in engines.items()}, timing.cuda_ms, 0.1)
            print(f"{width:5} {rows:6}", *(f"{ms:10.4f}" for ms in times.values()), flush=True)
            for engine in engines.values() if arguments.steps else ():
                show_steps(engine)
    print(f"the largest error is {max(errors):.1e}")
    return all(error <= ERROR_LIMIT for error in errors)


def main() -> int:
    runs = {name: partial(run_mlp, name) for name in MLPS} | {"block": run_block, "rows": run_rows}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=runs, metavar="NAME", help=f"{', '.join(runs)} (default: all)")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile, the slowest to prepare")
    parser.add_argument("--steps", action="store_true", help="also print each plan's kernels, and the tuner's times")
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=list(FORMATS), help="of the table")
    parser.add_argument("--widths", type=int, nargs="+", default=[1536, 4096], help="of the table")
    parser.add_argument("--rows", type=int, nargs="+", default=[1, 16, 64, 256, 4096, 32768], help="of the table")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    torch.set_default_device("cuda")
    with torch.no_grad():
        missed = [name for name in arguments.names or runs if not runs[name](arguments)]
    if missed:
        print("missed:", *missed)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
