"""Checks `profile` and the cost models on a GPU, on problems that no cost model was fitted to.

For each, it prints the time of a plain run, the sum of the profile's steps, and the prediction.
"""

import argparse
import statistics
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import fusible
import networks
import timing
from problems import find_workloads

UNFITTED = [
    "lstm-i77-h96-l2-d2-b12-t150-f32",
    "gru-i40-h192-l1-d1-b48-t300-f32",
    "lstm-i200-h400-l1-d1-b24-t90-f16",
    "gru-i128-h640-l1-d2-b100-t64-f32",
    "encoder-w320-h5-l2-b20-t300-f16",
    "encoder-w192-h3-l2-b50-t96-f32",
    "encoder-w640-h10-l2-b12-t600-bf16",
    "bert-w512-h8-l2-b4-t77-f16",
    "mlp-w1536-b3000-f16",
]


def measure(name: str) -> tuple[float, float]:
    """The errors of the steps' sum and of the prediction, as shares of the plain run's time."""
    network = networks.make(find_workloads(name)[0].problem, "cuda")
    with TemporaryDirectory() as folder:
        networks.export(network, path := Path(folder, "model.onnx"))
        engine = fusible.compile(path, device="cuda", shapes={key: x.shape for key, x in network.inputs.items()})
    run_us = 1e3 * timing.race({name: partial(engine, *network.inputs.values())}, timing.cuda_ms, 0.1)[name]
    profile = fusible.profile(engine, network.inputs, seconds=0.1).to_dict()
    print(f"{name:36}{run_us:10.1f}{profile['measured_us']:10.1f}{profile['predicted_us']:10.1f}", flush=True)
    return abs(profile["measured_us"] / run_us - 1), abs(profile["predicted_us"] / run_us - 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=UNFITTED, metavar="PROBLEM", help="as run.py takes them")
    names = parser.parse_args().names
    print(f"{'us':36}{'run':>10}{'steps':>10}{'predicted':>10}")
    for title, errors in zip(["The steps' sum", "The prediction"], zip(*map(measure, names))):
        print(f"{title} is off by {statistics.median(errors):.1%} in the median, and at most by {max(errors):.1%}.")


if __name__ == "__main__":
    main()
