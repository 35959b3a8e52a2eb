"""Checks and times fusible beside its peers: cuDNN on a GPU, and ONNX Runtime on the CPU.

Exits with 1 if a problem fails or misses a target. The verdict names each miss: WRONG (error), SLOW (ratio to the best
peer), BUILD and LOAD (seconds), HOST (microseconds of one Python call) or MEMORY (more than PyTorch takes).
"""

import argparse
import faulthandler
import json
import multiprocessing
import statistics
import sys
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from problems import WORKLOADS, Problem, Workload, draw_sweep, find_workload

Row = dict[str, Any]

CPU_MUST = 0.67
LAUNCH_FLOOR_MS = 0.015  # A call this short is fast enough, whatever the peer takes.
MOST_BUILD_S = 10
MOST_LOAD_S = 0.5
MOST_HOST_US = 15


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    names = ", ".join(workload.name for workload in WORKLOADS)
    parser.add_argument("workloads", nargs="*", type=find_workload, help=f"{names} (default), or a sweep's problem")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--target", help="run another card's kernels, such as rtx4090 or a100")
    parser.add_argument("--sweep", type=int, default=0, metavar="N", help="draw N random problems")
    parser.add_argument("--seed", type=int, default=0, help="of the sweep")
    parser.add_argument("--seconds", type=float, default=0.3, help="for timing each problem (default 0.3)")
    parser.add_argument("--timeout", type=float, default=90, help="seconds after which a problem fails (default 90)")
    parser.add_argument("--stop-after", type=float, default=float("inf"), metavar="S", help="start no problem later")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the rows there")
    return parser.parse_args()


def measure_in_worker(problem: Problem, arguments: argparse.Namespace) -> Row:
    from measure import measure_or_explain  # Only the worker pays for importing PyTorch.

    faulthandler.dump_traceback_later(arguments.timeout, exit=True)
    return measure_or_explain(problem, arguments.device, arguments.target, arguments.seconds)


def judge(workload: Workload, measured: Row, arguments: argparse.Namespace) -> Row:
    row = {"name": workload.name, "problem": str(workload.problem), **measured}
    if "failure" in row:
        return row | {"verdict": "FAILED"}
    ms = row["ms"]["fusible"]
    must = CPU_MUST if arguments.device == "cpu" else 1.0 if arguments.target else workload.must
    ratio = row["best_peer_ms"] / ms
    met = {
        "WRONG": row["error"] <= row["error_limit"],
        "SLOW": ratio >= must or (arguments.device == "cuda" and ms <= LAUNCH_FLOOR_MS),
        "BUILD": row["build_s"] <= MOST_BUILD_S,
        "LOAD": row["load_s"] <= MOST_LOAD_S,
    }
    if arguments.device == "cuda":
        met |= {"HOST": row["host_us"] <= MOST_HOST_US, "MEMORY": row["bytes"] <= row["peer_bytes"]}
    verdict = ",".join(miss for miss, is_met in met.items() if not is_met) or "ok"
    return row | {"ratio": ratio, "must": must, "verdict": verdict}


def measure_all(workloads: list[Workload], arguments: argparse.Namespace) -> Iterator[Row]:
    """A worker process measures, and is replaced if it crashes, hangs or loses its CUDA context."""
    deadline = time.monotonic() + arguments.stop_after
    waiting = workloads[::-1]
    while waiting and time.monotonic() < deadline:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
            while waiting and time.monotonic() < deadline:
                workload = waiting.pop()
                job = worker.submit(measure_in_worker, workload.problem, arguments)
                error = job.exception()
                yield judge(workload, {"failure": repr(error)} if error else job.result(), arguments)
                if error:
                    break


def cells_of(row: Row, on_gpu: bool) -> dict[str, str]:
    contenders = ["fusible", "fp16 eager", "fp16 graph", "tf32 graph"] if on_gpu else ["fusible", "onnxruntime"]
    cells = {f"{name} ms": f"{row['ms'][name]:.4f}" if name in row["ms"] else "-" for name in contenders}
    cells |= {"ratio": f"{row['ratio']:.2f}", "must": f"{row['must']:g}", "error": f"{row['error']:.1e}"}
    cells |= {"build s": f"{row['build_s']:.2f}", "load s": f"{row['load_s']:.3f}"}
    if on_gpu:
        cells |= {"host us": f"{row['host_us']:.1f}", "MB": f"{row['bytes'] / 1e6:.1f}"}
        cells |= {"torch MB": f"{row['peer_bytes'] / 1e6:.1f}"}
    return cells | {"verdict": row["verdict"]}


class Table:
    """Prints rows as they come, under a heading."""

    def __init__(self, name_width: int, on_gpu: bool) -> None:
        self._name_width = name_width
        self._on_gpu = on_gpu
        self._has_heading = False

    def add(self, row: Row) -> None:
        name = row["name"].ljust(self._name_width)
        if "failure" in row:
            print(f"{name} FAILED: {row['failure']}", flush=True)
            return
        cells = cells_of(row, self._on_gpu)
        if not self._has_heading:
            print(" " * self._name_width, *(title.rjust(8) for title in cells), " kernels")
            self._has_heading = True
        counts: Counter[str] = Counter(row["kernels"])
        kernels = "; ".join(f"{count} x {kernel}" for kernel, count in counts.items())
        print(name, *(cell.rjust(max(8, len(title))) for title, cell in cells.items()), "", kernels, flush=True)


def print_ranking(rows: list[Row], name_width: int) -> None:
    print("\nFrom best to worst:")
    for row in sorted(rows, key=lambda row: row.get("ratio", 0), reverse=True):
        print(row["name"].ljust(name_width), f"{row.get('ratio', 0):7.2f}", row["verdict"])
    ratios = [row["ratio"] for row in rows if "ratio" in row]
    if ratios:
        print(f"geometric mean {statistics.geometric_mean(ratios):.2f}")


def main() -> int:
    arguments = parse_arguments()
    most_flops = 5e11 if arguments.device == "cuda" else 1e10
    workloads = arguments.workloads + draw_sweep(arguments.sweep, arguments.seed, most_flops) or WORKLOADS
    name_width = max(len(workload.name) for workload in workloads)
    table = Table(name_width, on_gpu=arguments.device == "cuda")
    rows = []
    for row in measure_all(workloads, arguments):
        table.add(row)
        rows.append(row)
        if arguments.json:
            arguments.json.write_text(json.dumps(rows, indent=1))
    if arguments.sweep:
        print_ranking(rows, name_width)
    met = sum(row["verdict"] == "ok" for row in rows)
    print(f"{met} of {len(rows)} problems meet every target")
    return int(met < len(rows))


if __name__ == "__main__":
    sys.exit(main())
