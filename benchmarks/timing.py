"""Times back-to-back calls: with CUDA events on a GPU, and with the host's clock on the CPU."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import torch

Call = Callable[[], object]
Clock = Callable[[Call, int], float]


def cuda_ms(call: Call, count: int) -> float:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    for _ in range(count):
        call()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / count


def host_ms(call: Call, count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - start) * 1e3 / count


def race(calls: Mapping[str, Call], clock: Clock, seconds: float) -> dict[str, float]:
    """The median milliseconds of each call, over rounds in which they take turns. Three rounds may exceed `seconds`."""
    least_rounds, usual_rounds = 3, 9
    turn_ms = seconds * 1e3 / (usual_rounds * len(calls))
    counts = {}
    for name, call in calls.items():
        clock(call, 1)
        count = max(1, int(turn_ms / clock(call, 1)))
        counts[name] = count if count == 1 else max(1, int(turn_ms / clock(call, count)))
    samples: dict[str, list[float]] = {name: [] for name in calls}
    deadline = time.perf_counter() + seconds
    rounds = 0
    while rounds < least_rounds or time.perf_counter() < deadline:
        for name, call in calls.items():
            samples[name].append(clock(call, counts[name]))
        rounds += 1
    return {name: statistics.median(times) for name, times in samples.items()}


def race_with_best(ours: Call, peers: Mapping[str, Call], seconds: float) -> tuple[dict[str, float], str]:
    """Also names the best peer. A card at its power limit runs faster after a slow one, so that takes turns alone."""
    times = race(peers, cuda_ms, seconds / 2)
    best = min(times, key=lambda name: times[name])
    return times | race({"fusible": ours, best: peers[best]}, cuda_ms, seconds), best


@dataclass(frozen=True)
class _Replay:
    graph: torch.cuda.CUDAGraph
    captured: Call
    """Keeps alive the tensors that the graph reads."""

    def __call__(self) -> None:
        self.graph.replay()


def in_cuda_graph(call: Call) -> Call:
    call()  # Libraries set themselves up on first use, which a graph cannot capture.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()
    return _Replay(graph, call)


def enqueue_us(call: Callable[..., torch.Tensor], like: Sequence[torch.Tensor], count: int) -> float:
    """The median host time of a call that does not wait, with new inputs and a new output each time."""
    y = call(*like)
    inputs = [[x.clone() for x in like] for _ in range(count)]
    # These are freed into PyTorch's cache, so that no call has to ask the driver for memory.
    outputs = [torch.empty_like(y) for _ in range(count)]
    outputs.clear()
    torch.cuda.synchronize()
    times = []
    for fresh in inputs:
        start = time.perf_counter()
        outputs.append(call(*fresh))
        times.append(time.perf_counter() - start)
    torch.cuda.synchronize()
    return statistics.median(times) * 1e6
