"""Builds diffusers' whole FLUX.1 transformer with random weights, and times a step at 1024 x 1024 pixels.

It needs a GPU with 64 GB, and 32 GB of host memory.
"""

import argparse
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import diffusers
import torch

import fusible
import timing


def make_transformer(doubles: int, singles: int) -> tuple[Any, dict[str, Any]]:
    torch.manual_seed(0)
    torch.set_default_dtype(torch.bfloat16)
    with torch.device("cuda"):
        module = diffusers.FluxTransformer2DModel(num_layers=doubles, num_single_layers=singles, guidance_embeds=True)
        rows, columns = torch.meshgrid(torch.arange(64), torch.arange(64), indexing="ij")
        inputs = {
            "hidden_states": torch.randn(1, 4096, 64),
            "encoder_hidden_states": torch.randn(1, 512, 4096),
            "pooled_projections": torch.randn(1, 768),
            "timestep": torch.tensor([0.5]),
            "guidance": torch.tensor([4.0]),
            "img_ids": torch.stack([0 * rows, rows, columns], -1).flatten(0, 1).bfloat16(),
            "txt_ids": torch.zeros(512, 3),
        }
    torch.set_default_dtype(torch.float32)
    return module.eval(), inputs


def build_and_watch(build: Callable[[], fusible.Engine]) -> tuple[fusible.Engine, float, int]:
    """Also gives the seconds, and the most GPU memory that it took, sampled every 10 ms."""
    free = [torch.cuda.mem_get_info()[0]]
    done = threading.Event()

    def watch() -> None:
        while not done.wait(0.01):
            free.append(torch.cuda.mem_get_info()[0])

    threading.Thread(target=watch, daemon=True).start()
    start = time.perf_counter()
    engine = build()
    done.set()
    return engine, time.perf_counter() - start, free[0] - min(free)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--blocks", type=int, nargs=2, default=(19, 38), metavar=("DOUBLE", "SINGLE"))
    parser.add_argument("--precision", choices=["auto", "fp8"], default="auto")
    parser.add_argument("--only", choices=["fusible", "torch.compile"], help="leave the other out")
    arguments = parser.parse_args()
    module, inputs = make_transformer(*arguments.blocks)
    eager = module(**inputs).sample.float()
    calls: dict[str, timing.Call] = {}
    if arguments.only != "torch.compile":
        engine, seconds, peak = build_and_watch(partial(fusible.compile, module, inputs, precision=arguments.precision))
        weights = sum(weight.nbytes for weight in module.parameters())
        print(f"built in {seconds:.1f} s, at a peak of {peak / weights:.2f} x its {weights / 1e9:.1f} GB of weights")
        difference = (engine(**inputs).sample - eager).norm() / eager.norm()
        print(f"{len(engine.plan().to_dict()['steps'])} steps, which differ from eager by {difference:.1e}", flush=True)
        calls["fusible"] = partial(engine, **inputs)
    if arguments.only != "fusible":
        module.compile_repeated_blocks(fullgraph=True, dynamic=False)
        calls["torch.compile"] = timing.in_cuda_graph(partial(module, **inputs))
    for name, ms in timing.race(calls, timing.cuda_ms, seconds=1).items():
        print(f"{name}: {ms:.1f} ms a step")


if __name__ == "__main__":
    main()
