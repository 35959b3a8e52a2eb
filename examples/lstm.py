"""Exports a two-layer bidirectional LSTM from PyTorch to the given file, runs it in fusible, and compares."""

import sys
import warnings

import torch

import fusible


def export(lstm: torch.nn.LSTM, path: str) -> None:
    sequence, state = {0: "batch", 1: "time"}, {1: "batch"}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            lstm,
            (torch.zeros(1, 60, lstm.input_size),),
            path,
            input_names=["input"],
            output_names=["output", "h_out", "c_out"],
            dynamic_axes={"input": sequence, "output": sequence, "h_out": state, "c_out": state},
            opset_version=14,
            dynamo=False,
        )


def main(path: str) -> None:
    torch.manual_seed(0)
    lstm = torch.nn.LSTM(293, 128, num_layers=2, bidirectional=True, batch_first=True).eval().requires_grad_(False)
    export(lstm, path)

    x = torch.randn(32, 60, 293)
    engine = fusible.compile(path, shapes={"input": x.shape})
    output, _h_out, _c_out = engine(x)

    expected = lstm(x)[0]
    error = float((output - expected).norm() / expected.norm())
    print(engine.plan())
    print(f"On {engine.device}, the output differs from PyTorch's by {error:.1e} of its norm.")
    if not error < 1e-3:
        sys.exit("That is too much.")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "pyannet_lstm.onnx")
