"""Was my LSTM fused? The figures of docs/study-bilstm.md. It needs a GPU."""

import copy
import tempfile
from functools import partial
from pathlib import Path

import torch

import fusible
from lstm import export
from studies import Call, in_cuda_graph, print_table, start, time_ms

BATCH, HIDDEN, LAYERS = 32, 128, 2


def print_kernels(title: str, call: Call) -> None:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        call()
        torch.cuda.synchronize()
    kernels = [event for event in profiler.key_averages() if event.device_type.name == "CUDA"]
    kernels.sort(key=lambda event: -event.device_time_total)
    rows = [(event.key[:80], event.count, round(event.device_time_total)) for event in kernels]
    print_table([title, "Launches", "us in all"], [*rows, ("All", sum(r[1] for r in rows), sum(r[2] for r in rows))])


def make_lstm(features: int, path: Path) -> torch.nn.LSTM:
    lstm = torch.nn.LSTM(features, HIDDEN, LAYERS, bidirectional=True, batch_first=True)
    export(lstm.eval().requires_grad_(False), str(path))
    return lstm


def measure(lstm: torch.nn.LSTM, frames: int, path: Path) -> dict[str, Call]:
    """Returns PyTorch's calls."""
    print(f"\n## {lstm.input_size} features, {frames} frames")
    lstm.cuda()
    x = torch.randn(BATCH, frames, lstm.input_size)
    half = copy.deepcopy(lstm).half()
    half.flatten_parameters()
    engine = fusible.compile(path, shapes={"input": x.shape})
    without_clusters = fusible.compile(path, shapes={"input": x.shape}, target="rtx4090")
    eager: dict[str, Call] = {"cuDNN, float32": partial(lstm, x), "cuDNN, fp16": partial(half, x.half())}
    calls = eager | {f"{name}, in a CUDA graph": in_cuda_graph(call) for name, call in eager.items()}
    calls |= {"fusible": partial(engine, x), "fusible, the RTX 4090's kernels": partial(without_clusters, x)}
    print_table(["Runs in", "ms"], time_ms(calls).items())

    exact = copy.deepcopy(lstm).double()(x.double())[0]
    print(f"fusible's error: {(engine(x)[0] - exact).norm() / exact.norm():.1e}")
    print(fusible.profile(engine, x, seconds=0.2))
    return {f"{name}, {frames} frames": call for name, call in eager.items()}


def main() -> None:
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        report, pyannet = Path(folder, "report.onnx"), Path(folder, "pyannet.onnx")
        # Exported first: PyTorch's exporter has crashed with a GPU as the default device.
        as_reported, as_pyannet = make_lstm(293, report), make_lstm(60, pyannet)
        start()
        calls = measure(as_reported, 60, report) | measure(as_pyannet, 293, pyannet)
    # Last, since launches stay slower once PyTorch's profiler has run.
    for title, call in calls.items():
        print_kernels(title, call)


if __name__ == "__main__":
    main()
