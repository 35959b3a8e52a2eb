"""Checks and times fusible beside its peers: PyTorch on a GPU, and ONNX Runtime on the CPU.

On a GPU, the peer of a recurrent problem is cuDNN in fp16, eager or in a CUDA graph. That of a transformer is the
fastest of eager, eager in a CUDA graph, and torch.compile with frozen weights in a CUDA graph, with TF32 allowed.

Exits with 1 if a problem fails or misses a target. The verdict names each miss: WRONG (error), SLOW (ratio to the best
peer), BUILD and LOAD (seconds), HOST (microseconds of one Python call), MEMORY (more than PyTorch takes) or ONNX
(an engine from the module is slower than one from its export).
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

from problems import KINDS, RECURRENT, WORKLOADS, Problem, Recurrent, Settings, Workload, draw_sweep, find_workloads

Row = dict[str, Any]

CPU_MUST = 0.67
LAUNCH_FLOOR_MS = 0.015  # A call this short is fast enough, whatever the peer takes.
MOST_BUILD_S = 10
MOST_LOAD_S = 0.5
MOST_BYTES_TO_LOAD = 500e6  # In that time.
MOST_HOST_US = 15
MOST_OVER_ONNX = 1.03
COMPILE_TIMEOUT_S = 120  # What torch.compile adds to the timeout.


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    names = ", ".join([*KINDS, *(workload.name for workload in WORKLOADS)])
    parser.add_argument(
        "names", nargs="*", help=f"{names}, or a sweep's problem (default: all on a GPU, recurrent on the CPU)"
    )
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--target", help="run another card's kernels, such as rtx4090 or a100")
    parser.add_argument("--sweep", type=int, default=0, metavar="N", help="draw N random problems")
    parser.add_argument(
        "--sweep-kind",
        choices=["recurrent", "transformers"],
        default="recurrent",
        help="what to draw",
    )
    parser.add_argument("--seed", type=int, default=0, help="of the sweep")
    parser.add_argument("--module", action="store_true", help="build from the module, and time ONNX's engine beside it")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile, the slowest to prepare")
    parser.add_argument("--seconds", type=float, default=0.6, help="for timing each problem (default 0.6)")
    parser.add_argument("--timeout", type=float, default=90, help="seconds after which a problem fails (default 90)")
    parser.add_argument("--stop-after", type=float, default=float("inf"), metavar="S", help="start no problem later")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the rows there")
    arguments = parser.parse_args()
    try:
        arguments.workloads = [workload for name in arguments.names for workload in find_workloads(name)]
    except ValueError as error:
        parser.error(str(error))
    return arguments


def has_compiled_peer(problem: Problem, device: str) -> bool:
    return device == "cuda" and not isinstance(problem, Recurrent)


def contenders_of(problem: Problem, device: str) -> list[str]:
    if device == "cpu":
        return ["fusible", "onnxruntime"]
    if isinstance(problem, Recurrent):
        return ["fusible", "fp16 eager", "fp16 graph", "tf32 graph"]
    return ["fusible", "eager", "graph", "compiled"]


def measure_in_worker(problem: Problem, arguments: argparse.Namespace) -> Row:
    from measure import measure_or_explain  # Only the worker pays for importing PyTorch.

    with_compile = has_compiled_peer(problem, arguments.device) and not arguments.no_compile
    faulthandler.dump_traceback_later(arguments.timeout + (COMPILE_TIMEOUT_S if with_compile else 0), exit=True)
    settings = Settings(arguments.device, arguments.target, arguments.seconds, with_compile, arguments.module)
    return measure_or_explain(problem, settings)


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
        "LOAD": row["load_s"] <= MOST_LOAD_S or row["file_bytes"] > MOST_BYTES_TO_LOAD,
    }
    if arguments.device == "cuda":
        met |= {"HOST": row["host_us"] <= MOST_HOST_US, "MEMORY": row["bytes"] <= row["peer_bytes"]}
    met["ONNX"] = ms <= MOST_OVER_ONNX * row["ms"].get("from onnx", ms)
    verdict = ",".join(miss for miss, is_met in met.items() if not is_met) or "ok"
    lacks_peer = has_compiled_peer(workload.problem, arguments.device) and "compiled" not in row["ms"]
    return row | {"ratio": ratio, "must": must, "verdict": verdict, "best_peer_may_be_missing": lacks_peer}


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


def ratio_of(row: Row) -> str:
    return f"{row.get('ratio', 0):.2f}" + ("*" if row.get("best_peer_may_be_missing") else "")


def cells_of(row: Row, problem: Problem, device: str) -> dict[str, str]:
    contenders = contenders_of(problem, device) + ["from onnx"] * ("from onnx" in row["ms"])
    cells = {f"{name} ms": f"{row['ms'][name]:.4f}" if name in row["ms"] else "-" for name in contenders}
    cells |= {"ratio": ratio_of(row), "must": f"{row['must']:g}", "error": f"{row['error']:.1e}"}
    cells |= {"limit": f"{row['error_limit']:.1e}"}
    cells |= {"build s": f"{row['build_s']:.2f}", "load s": f"{row['load_s']:.3f}"}
    if device == "cuda":
        cells |= {"host us": f"{row['host_us']:.1f}", "MB": f"{row['bytes'] / 1e6:.1f}"}
        cells |= {"torch MB": f"{row['peer_bytes'] / 1e6:.1f}"}
    return cells | {"verdict": row["verdict"]}


class Table:
    """Prints rows as they come, under a new heading whenever the columns change."""

    def __init__(self, name_width: int, device: str) -> None:
        self._name_width = name_width
        self._device = device
        self._titles: list[str] = []

    def add(self, row: Row, problem: Problem) -> None:
        name = row["name"].ljust(self._name_width)
        if "failure" in row:
            print(f"{name} FAILED: {row['failure']}", flush=True)
            return
        cells = cells_of(row, problem, self._device)
        if self._titles != list(cells):
            print(" " * self._name_width, *(title.rjust(8) for title in cells), " kernels")
            self._titles = list(cells)
        counts: Counter[str] = Counter(row["kernels"])
        kernels = "; ".join(f"{count} x {kernel}" for kernel, count in counts.items())
        print(name, *(cell.rjust(max(8, len(title))) for title, cell in cells.items()), "", kernels, flush=True)


def print_ranking(rows: list[Row], name_width: int) -> None:
    print("\nFrom best to worst:")
    for row in sorted(rows, key=lambda row: row.get("ratio", 0), reverse=True):
        print(row["name"].ljust(name_width), ratio_of(row).rjust(7), row["verdict"])
    ratios = [row["ratio"] for row in rows if "ratio" in row]
    if ratios:
        print(f"geometric mean {statistics.geometric_mean(ratios):.2f}")


def main() -> int:
    arguments = parse_arguments()
    most_flops = 5e11 if arguments.device == "cuda" else 1e10
    sweep = draw_sweep(arguments.sweep_kind, arguments.sweep, arguments.seed, most_flops)
    workloads = arguments.workloads + sweep or (WORKLOADS if arguments.device == "cuda" else RECURRENT)
    name_width = max(len(workload.name) for workload in workloads)
    table = Table(name_width, arguments.device)
    rows = []
    for row, workload in zip(measure_all(workloads, arguments), workloads):
        table.add(row, workload.problem)
        rows.append(row)
        if arguments.json:
            arguments.json.write_text(json.dumps(rows, indent=1))
    if arguments.sweep:
        print_ranking(rows, name_width)
    if any(row.get("best_peer_may_be_missing") for row in rows):
        print("* Timed without torch.compile: the best peer may be missing, and the ratio too high.")
    met = sum(row["verdict"] == "ok" for row in rows)
    print(f"{met} of {len(rows)} problems meet every target")
    return int(met < len(rows))


if __name__ == "__main__":
    sys.exit(main())
