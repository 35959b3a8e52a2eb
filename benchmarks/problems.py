"""The recurrent problems that speed is measured on: named workloads, and a random sweep of other sizes."""

import math
import random
import re
from dataclasses import dataclass

GATES = {"lstm": 4, "gru": 3, "rnn": 1}


@dataclass(frozen=True)
class Problem:
    cell: str
    inputs: int
    hidden: int
    layers: int
    directions: int
    batch: int
    steps: int
    bits: int = 32

    def __str__(self) -> str:
        layers = f"i{self.inputs}-h{self.hidden}-l{self.layers}-d{self.directions}"
        return f"{self.cell}-{layers}-b{self.batch}-t{self.steps}-f{self.bits}"

    @property
    def weights(self) -> int:
        widths = self.inputs + (self.layers - 1) * self.directions * self.hidden + self.layers * self.hidden
        return self.directions * GATES[self.cell] * self.hidden * widths


@dataclass(frozen=True)
class Workload:
    name: str
    problem: Problem
    must: float = 1.0
    """How many times faster than the best peer it has to run on an H100."""


WORKLOADS = [
    Workload("bilstm", Problem("lstm", 293, 128, layers=2, directions=2, batch=32, steps=60), must=5),
    Workload("bilstm-b1", Problem("lstm", 293, 128, layers=2, directions=2, batch=1, steps=60), must=7),
    Workload("pyannet-lstm", Problem("lstm", 60, 128, layers=4, directions=2, batch=32, steps=589), must=5),
    Workload("gru256", Problem("gru", 80, 256, layers=2, directions=2, batch=16, steps=200), must=6),
    Workload("lstm312", Problem("lstm", 312, 312, layers=5, directions=1, batch=128, steps=1024), must=3.5),
    Workload("lstm1024", Problem("lstm", 1024, 1024, layers=2, directions=1, batch=64, steps=256), must=1.5),
]


def find_workload(name: str) -> Workload:
    """Takes a workload's name, or a problem as the sweep prints it."""
    for workload in WORKLOADS:
        if workload.name == name:
            return workload
    match = re.fullmatch(r"(lstm|gru|rnn)-i(\d+)-h(\d+)-l(\d+)-d([12])-b(\d+)-t(\d+)-f(16|32)", name)
    if not match:
        raise ValueError(name)
    cell, *sizes = match.groups()
    return Workload(name, Problem(cell, *map(int, sizes)))


def _draw_size(rng: random.Random, least: int, most: int) -> int:
    """Uniform in its logarithm. Half of the sizes are round: a power of two, or one and a half times one."""
    size = round(math.exp(rng.uniform(math.log(least), math.log(most))))
    if rng.random() < 0.5:
        return size
    round_sizes = [factor << shift for factor in (1, 3) for shift in range(most.bit_length())]
    return min((n for n in round_sizes if least <= n <= most), key=lambda n: abs(n - size))


def _draw_problem(rng: random.Random) -> Problem:
    return Problem(
        cell=rng.choice(["lstm", "lstm", "gru", "gru", "rnn"]),
        inputs=_draw_size(rng, 4, 1024),
        hidden=_draw_size(rng, 8, 2048),
        layers=rng.randint(1, 3),
        directions=rng.randint(1, 2),
        batch=_draw_size(rng, 1, 512),
        steps=_draw_size(rng, 1, 2000),
        bits=16 if rng.random() < 0.2 else 32,
    )


def draw_sweep(count: int, seed: int, most_flops: float) -> list[Workload]:
    most_weights = 50e6  # Exporting and building take longer than measuring.
    most_activations = 100e6
    rng = random.Random(seed)
    sweep: list[Workload] = []
    while len(sweep) < count:
        p = _draw_problem(rng)
        rows = p.batch * p.steps
        activations = rows * max(p.inputs, p.directions * p.hidden)
        if p.weights <= most_weights and 2 * rows * p.weights <= most_flops and activations <= most_activations:
            sweep.append(Workload(str(p), p))
    return sweep
