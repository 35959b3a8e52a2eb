"""Why does a bias cost 5 ms? The figures of docs/study-nvfp4-bias.md. It needs a GPU."""

from functools import partial

import torch
from onnx import TensorProto

import fusible
from studies import Writer, build, build_mlp, error_of, make_mlp, print_table, start, time_ms

ROWS, WIDTH = 32768, 1024
BIASES = {"No bias": "none", "A bias in each layer": "layer", "A separate bias": "separate"}


def cast(writer: Writer) -> str:
    return writer.node("Cast", "x", to=TensorProto.BFLOAT16)


def quantize(writer: Writer) -> str:
    return writer.nodes("TRT_FP4DynamicQuantize", ["x", torch.tensor(1 / 448)], 2, axis=-1, block_size=16)[0]


def main() -> None:
    start()
    layers, x = make_mlp("nvfp4", WIDTH), torch.randn(ROWS, WIDTH).bfloat16()
    engines = {name: build_mlp(layers, x, form) for name, form in BIASES.items()}
    times = time_ms({name: partial(engine, x) for name, engine in engines.items()}, seconds=1.5)
    profiles = {name: fusible.profile(engine, x, seconds=0.2) for name, engine in engines.items()}
    rows = []
    for name, profile in profiles.items():
        steps = profile.to_dict()["steps"]
        step_times = " + ".join(f"{step['measured_us']:.0f}" for step in steps)
        rows.append((name, times[name], len(steps), step_times, round(sum(step["bytes"] for step in steps) / 1e6)))
    print_table(["Model", "ms", "Steps", "Each step, us", "MB moved"], rows)
    _, in_layer, separate = profiles.values()
    print(
        in_layer,
        *fusible.compare(in_layer, separate, names=("the layers' bias", "the separate one")).sentences,
        sep="\n",
    )
    print(f"The error against the model's own arithmetic: {error_of(engines['A bias in each layer'], layers, x):.1e}")

    hidden = torch.randn(ROWS, 4 * WIDTH)
    passes = {"Cast the hidden layer to bf16": (cast, hidden), "Quantize it": (quantize, hidden.bfloat16())}
    alone = {name: fusible.profile(build(write, x), x, seconds=0.2).to_dict() for name, (write, x) in passes.items()}
    print_table(
        ["A pass of its own", "ms", "MB moved"],
        [
            (name, plan["measured_us"] / 1e3, round(sum(step["bytes"] for step in plan["steps"]) / 1e6))
            for name, plan in alone.items()
        ],
    )


if __name__ == "__main__":
    main()
