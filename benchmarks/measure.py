"""Builds, checks and times one problem beside its peers."""

import os
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

import fusible
import networks
import timing
from networks import Recurrent
from problems import Problem

Measurements = dict[str, Any]

CHECKED_SEQUENCES = 8
FLOAT32_ERROR_LIMIT = 1e-3


def _relative_error(got: torch.Tensor, exact: torch.Tensor) -> float:
    return float((got.double() - exact).norm() / exact.norm())


def _check(engine: fusible.Engine, module: Recurrent, like: torch.Tensor) -> Measurements:
    """The error against float64 on a fresh input, over sequences from all parts of the batch."""
    x = torch.randn_like(like)
    rows = torch.linspace(0, len(x) - 1, min(len(x), CHECKED_SEQUENCES)).round().long()
    exact = module.converted(torch.float64)(x[rows].double())
    limit = FLOAT32_ERROR_LIMIT if x.dtype == torch.float32 else 1.5 * _relative_error(module(x)[rows], exact)
    return {"error": _relative_error(engine(x)[rows], exact), "error_limit": limit}


def _eager_peak_bytes(module: Recurrent, x: torch.Tensor) -> int:
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    module(x)
    return torch.cuda.max_memory_allocated() - before + sum(weight.nbytes for weight in module.parameters())


def _time_on_gpu(engine: fusible.Engine, module: Recurrent, x: torch.Tensor, seconds: float) -> Measurements:
    torch.backends.cudnn.allow_tf32 = True
    half = partial(module.converted(torch.float16), x.half())
    peers: dict[str, timing.Call] = {"fp16 eager": half, "fp16 graph": timing.in_cuda_graph(half)}
    others = {"tf32 graph": timing.in_cuda_graph(partial(module, x))} if x.dtype == torch.float32 else {}
    times = timing.race({"fusible": partial(engine, x), **peers, **others}, timing.cuda_ms, seconds)
    plan = engine.plan().to_dict()
    calls = int(min(50, max(3, seconds * 1e3 / 10 / times["fusible"])))
    return {
        "ms": times,
        "best_peer_ms": min(times[name] for name in peers),
        "host_us": timing.enqueue_us(engine, x, calls),
        "bytes": plan["workspace_bytes"] + plan["weight_bytes"] + engine(x).nbytes,
        "peer_bytes": _eager_peak_bytes(module, x),
    }


def _time_on_cpu(engine: fusible.Engine, model: Path, x: torch.Tensor, seconds: float) -> Measurements:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    options.add_session_config_entry("session.force_spinning_stop", "1")  # Or its threads spin in fusible's turn.
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    feed = {"input": x.numpy()}
    calls = {"fusible": partial(engine.run, feed), "onnxruntime": partial(session.run, None, feed)}
    times = timing.race(calls, timing.host_ms, seconds)
    return {"ms": times, "best_peer_ms": times["onnxruntime"]}


def _load_seconds(engine: fusible.Engine, path: Path) -> float:
    engine.save(path)
    os.environ["FUSIBLE_CACHE_DIR"] = str(path.with_name("empty"))  # As on another machine.
    start = time.perf_counter()
    fusible.load(path, device=engine.device)
    return time.perf_counter() - start


def measure(problem: Problem, device: str, target: str | None, seconds: float) -> Measurements:
    module, x = networks.make(problem, device)
    with TemporaryDirectory() as folder, torch.no_grad():
        model = Path(folder, "model.onnx")
        networks.export(module, x, model)
        os.environ["FUSIBLE_CACHE_DIR"] = str(Path(folder, "cache"))  # So that each build is a first one.
        start = time.perf_counter()
        engine = fusible.compile(model, device=device, target=target, shapes={"input": x.shape})
        build_seconds = time.perf_counter() - start
        checked = _check(engine, module, x)
        timed = _time_on_cpu(engine, model, x, seconds) if device == "cpu" else _time_on_gpu(engine, module, x, seconds)
        return {
            "build_s": build_seconds,
            "kernels": [step["kernel"] for step in engine.plan().to_dict()["steps"]],
            "load_s": _load_seconds(engine, Path(folder, "model.engine")),
            **checked,
            **timed,
        }


def measure_or_explain(problem: Problem, device: str, target: str | None, seconds: float) -> Measurements:
    """Raises only if the process can measure nothing more."""
    try:
        return measure(problem, device, target, seconds)
    except (fusible.Error, RuntimeError) as error:
        if device != "cpu":
            torch.cuda.synchronize()  # After a kernel's fault, every CUDA call fails.
        return {"failure": str(error)}
