"""The calls that fusible is timed beside."""

import copy
import os
import sys
from functools import partial
from pathlib import Path

import torch
import torch._inductor.config

import networks
from networks import Network
from problems import Problem, Published, Recurrent
from timing import Call, in_cuda_graph

Calls = dict[str, Call]


def _compiled_in_cuda_graph(network: Network) -> Call:
    torch.compiler.reset()  # After a few problems, PyTorch would stop compiling the same code anew.
    settings = {"freezing": True, "compile_threads": 1}  # A pool of compilers would start up while calls are timed.
    with torch._inductor.config.patch(settings), networks.traceable_attention():
        compiled = torch.compile(network.module, dynamic=False)
        return in_cuda_graph(partial(compiled, *network.inputs.values()))


def on_gpu(problem: Problem, network: Network, with_compile: bool) -> tuple[Calls, Calls]:
    """The peers, and the calls that are timed only to be shown."""
    torch.backends.cudnn.allow_tf32 = True
    torch.backends.cuda.matmul.allow_tf32 = True
    if isinstance(problem, Recurrent):
        half = network.converted(torch.float16)
        peers: Calls = {"fp16 eager": half, "fp16 graph": in_cuda_graph(half)}
        return peers, {"tf32 graph": in_cuda_graph(network)} if problem.dtype == "f32" else {}
    if isinstance(problem, Published) and problem.architecture == "resnet50":
        network = Network(copy.deepcopy(network.module).to(memory_format=torch.channels_last), network.inputs)  # type: ignore[call-overload]
    peers = {"eager": network, "graph": in_cuda_graph(network)}
    if with_compile:
        try:
            peers["compiled"] = _compiled_in_cuda_graph(network)
        except RuntimeError as error:  # The row keeps its other times, and says that this one is missing.
            print(f"{problem}: torch.compile failed: {error}", file=sys.stderr)
    return peers, {}


def on_cpu(problem: Problem, network: Network, model: Path) -> Call:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Otherwise it reports to its makers.
    import onnxruntime

    if problem.dtype != "f32" and not isinstance(problem, Recurrent):
        # On the CPU, ONNX Runtime has no bf16 products, and 1.32 crashes on loading PyTorch's encoder in fp16.
        network, model = network.converted(torch.float32), model.with_stem("float32")
        networks.export(network, model)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    options.add_session_config_entry("session.force_spinning_stop", "1")  # Or its threads spin in fusible's turn.
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return partial(session.run, None, {name: x.numpy() for name, x in network.inputs.items()})
