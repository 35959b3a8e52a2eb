"""Calls that do not wait: PyTorch's CUDA tensors, streams and graphs."""

import numpy as np
import pytest
import torch

import fusible
import samples
from samples import sequences

pytestmark = pytest.mark.gpu


def on_gpu(batch, steps, seed=0):
    return torch.tensor(sequences(batch, steps, seed=seed), device="cuda")


def capture(engine, x):
    engine(x)
    graph = torch.cuda.CUDAGraph(keep_graph=True)
    with torch.cuda.graph(graph):
        outputs = engine(x)
    return graph, outputs


def count_nodes(graph):
    from cuda.bindings import driver

    status, _, count = driver.cuGraphGetNodes(graph.raw_cuda_graph())
    assert status == driver.CUresult.CUDA_SUCCESS
    return count


def test_a_call_follows_the_work_in_the_callers_stream(engine, lstm):
    x, staged = on_gpu(4, 9), torch.zeros(4, 9, samples.FEATURES, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        engine(staged)
        torch.cuda._sleep(50_000_000)  # A call in any other stream would read the zeros.
        staged.copy_(x)
        lstm.check(x, engine(staged))


def test_streams_share_an_engine(engine, lstm):
    streams = [torch.cuda.Stream() for _ in range(3)]
    inputs = [on_gpu(4, 200, seed) for seed in range(12)]
    torch.cuda.synchronize()
    results = []
    for index, x in enumerate(inputs):
        with torch.cuda.stream(streams[index % len(streams)]):
            results.append(engine(x))
    engine.synchronize()
    for x, outputs in zip(inputs, results):
        lstm.check(x, outputs)


def test_queued_calls_keep_their_own_pointers_and_shapes(engine, lstm):
    inputs = [on_gpu(4, 9 if seed % 8 else 10 + seed, seed) for seed in range(64)]
    torch.cuda._sleep(50_000_000)  # So that later calls are made before earlier ones have run.
    results = [engine(x) for x in inputs]
    for x, outputs in zip(inputs, results):
        lstm.check(x, outputs)


def test_a_callers_graph_captures_a_call_and_survives_larger_ones(engine, lstm):
    x = on_gpu(4, 9)
    graph, outputs = capture(engine, x)
    larger = on_gpu(40, 700)
    larger_graph, larger_outputs = capture(engine, larger)
    for seed in (1, 2):
        x.copy_(on_gpu(4, 9, seed))
        larger_graph.replay()
        graph.replay()
        lstm.check(x, outputs)
    lstm.check(larger, larger_outputs)


def test_the_launch_count_is_the_same_at_60_steps_and_at_600(engine):
    """A library's product may be more than one launch, so the plan's steps give only the least."""
    short, long = (count_nodes(capture(engine, on_gpu(4, steps))[0]) for steps in (60, 600))
    assert short == long >= len(engine.plan({"input": (4, 60, samples.FEATURES)}).to_dict()["steps"])


def test_nothing_compiles_within_the_declared_range_or_after_loading(lstm, tmp_path, monkeypatch):
    """Whatever is compiled or tuned is written to the cache's folder, so an empty one shows that nothing was."""
    monkeypatch.setenv("FUSIBLE_CACHE_DIR", str(tmp_path / "building"))
    shapes = {"min": (1, 1, samples.FEATURES), "opt": (32, 60, samples.FEATURES), "max": (200, 300, samples.FEATURES)}
    built = fusible.compile(lstm.path, device="cuda", shapes={"input": shapes})
    assert list(tmp_path.glob("building/*"))
    built.save(tmp_path / "m.engine")

    monkeypatch.setenv("FUSIBLE_CACHE_DIR", str(tmp_path / "running"))
    for engine in (built, fusible.load(tmp_path / "m.engine")):
        for batch, steps in [(1, 1), (1, 300), (2, 7), (9, 1), (17, 33), (32, 60), (65, 2), (200, 1), (200, 300)]:
            x = on_gpu(batch, steps)
            lstm.check(x, engine(x))
    assert list(tmp_path.glob("running/*")) == []


def test_synchronize_reports_an_index_out_of_range_once(tmp_path):
    engine = fusible.compile(samples.lookup(tmp_path / "m.onnx"), device="cuda")
    engine(torch.tensor([1, 4], device="cuda"))
    with pytest.raises(fusible.Error, match="out of range"):
        engine.synchronize()
    y = engine(torch.tensor([1, 3], device="cuda"))
    engine.synchronize()
    np.testing.assert_array_equal(y.cpu(), samples.TABLE[[1, 3]])


def test_host_tensors_come_back_to_the_host(engine, lstm):
    x = torch.tensor(sequences(3, 7))
    outputs = engine(x)
    assert not any(output.is_cuda for output in outputs)
    lstm.check(x, outputs)


def test_a_cpu_engine_refuses_gpu_tensors(lstm):
    with pytest.raises(fusible.Error, match="'input' is on cuda:0, but the engine runs on cpu"):
        fusible.compile(lstm.path, device="cpu")(on_gpu(3, 7))
