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
import peers
import timing
from networks import Network
from problems import Flux, Problem, Settings

Measurements = dict[str, Any]

CHECKED_ROWS = 8
HOST_CALLS = 40
FLOAT32_ERROR_LIMIT = 1e-3


def _relative_error(got: torch.Tensor, exact: torch.Tensor) -> float:
    return float((got.double() - exact).norm() / exact.norm())


def _check(engine: fusible.Engine, fresh: Network) -> Measurements:
    """The error against float64, over rows from all parts of the batch."""
    got = engine(*fresh.inputs.values())
    rows = torch.linspace(0, len(got) - 1, min(len(got), CHECKED_ROWS)).round().long()
    exact = fresh.on_rows(rows).converted(torch.float64)()
    limit = FLOAT32_ERROR_LIMIT if got.dtype == torch.float32 else 1.5 * _relative_error(fresh()[rows], exact)
    return {"error": _relative_error(got[rows], exact), "error_limit": limit}


def _eager_peak_bytes(network: Network) -> int:
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    network()
    return torch.cuda.max_memory_allocated() - before + sum(weight.nbytes for weight in network.module.parameters())


def _time_on_gpu(
    engine: fusible.Engine, twin: fusible.Engine | None, problem: Problem, network: Network, settings: Settings
) -> Measurements:
    inputs = list(network.inputs.values())
    rivals, others = peers.on_gpu(problem, network, settings.with_compile)
    ours = partial(engine, *inputs)
    times, best = timing.race_with_best(ours, rivals, settings.seconds)
    times |= timing.race(others, timing.cuda_ms, settings.seconds / 2) if others else {}
    if twin:
        pair = timing.race({"module": ours, "onnx": partial(twin, *inputs)}, timing.cuda_ms, settings.seconds)
        times["from onnx"] = times["fusible"] * pair["onnx"] / pair["module"]
    plan = engine.plan().to_dict()
    return {
        "ms": times,
        "best_peer_ms": times[best],
        "host_us": timing.enqueue_us(engine, inputs, HOST_CALLS),
        "bytes": plan["workspace_bytes"] + plan["weight_bytes"] + engine(*inputs).nbytes,
        "peer_bytes": _eager_peak_bytes(network),
    }


def _time_on_cpu(engine: fusible.Engine, network: Network, peer: timing.Call, seconds: float) -> Measurements:
    pairs = zip(engine.inputs, network.inputs.values())
    feed = {info.name: x if x.dtype == torch.bfloat16 else x.numpy() for info, x in pairs}
    times = timing.race({"fusible": partial(engine.run, feed), "onnxruntime": peer}, timing.host_ms, seconds)
    return {"ms": times, "best_peer_ms": times["onnxruntime"]}


def _load_seconds(engine: fusible.Engine, path: Path) -> float:
    engine.save(path)
    os.environ["FUSIBLE_CACHE_DIR"] = str(path.with_name("empty"))  # As on another machine.
    start = time.perf_counter()
    fusible.load(path, device=engine.device)
    return time.perf_counter() - start


def measure(problem: Problem, settings: Settings) -> Measurements:
    network = networks.make(problem, settings.device)
    shapes = {name: x.shape for name, x in network.inputs.items()}
    with TemporaryDirectory() as folder, torch.no_grad():
        model = Path(folder, "model.onnx")
        precision = problem.precision if isinstance(problem, Flux) else "auto"
        build = partial(fusible.compile, device=settings.device, target=settings.target, precision=precision)
        from_module = settings.from_module or isinstance(problem, Flux)
        if settings.from_module or not from_module or settings.device == "cpu":
            networks.export(network, model)
        os.environ["FUSIBLE_CACHE_DIR"] = str(Path(folder, "cache"))  # So that each build is a first one.
        start = time.perf_counter()
        engine = build(network.module, tuple(network.inputs.values())) if from_module else build(model, shapes=shapes)
        build_seconds = time.perf_counter() - start
        twin = build(model, shapes=shapes) if settings.from_module else None
        checked = _check(engine, Network(network.module, networks.draw_inputs(problem, settings.device)))
        if precision == "fp8":  # It is lossy, so its error is only reported.
            checked["error_limit"] = 1.0
        if settings.device == "cpu":
            timed = _time_on_cpu(engine, network, peers.on_cpu(problem, network, model), settings.seconds)
        else:
            timed = _time_on_gpu(engine, twin, problem, network, settings)
        return {
            "build_s": build_seconds,
            "kernels": [step["kernel"] for step in engine.plan().to_dict()["steps"]],
            "load_s": _load_seconds(engine, Path(folder, "model.engine")),
            "file_bytes": Path(folder, "model.engine").stat().st_size,
            **checked,
            **timed,
        }


def measure_or_explain(problem: Problem, settings: Settings) -> Measurements:
    """Raises only if the process can measure nothing more."""
    try:
        return measure(problem, settings)
    except (fusible.Error, RuntimeError) as error:
        if settings.device != "cpu":
            torch.cuda.synchronize()  # After a kernel's fault, every CUDA call fails.
        return {"failure": str(error)}
