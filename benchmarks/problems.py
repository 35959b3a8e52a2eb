"""The problems that speed is measured on: named workloads, and random sweeps of other sizes."""

import math
import random
import re
from dataclasses import dataclass

GATES = {"lstm": 4, "gru": 3, "rnn": 1}
VOCABULARY = 30522
PATCH = 16


@dataclass(frozen=True)
class Recurrent:
    cell: str
    inputs: int
    hidden: int
    layers: int
    directions: int
    batch: int
    steps: int
    dtype: str = "f32"

    def __str__(self) -> str:
        layers = f"i{self.inputs}-h{self.hidden}-l{self.layers}-d{self.directions}"
        return f"{self.cell}-{layers}-b{self.batch}-t{self.steps}-{self.dtype}"

    @property
    def weights(self) -> int:
        widths = self.inputs + (self.layers - 1) * self.directions * self.hidden + self.layers * self.hidden
        return self.directions * GATES[self.cell] * self.hidden * widths

    @property
    def flops(self) -> int:
        return 2 * self.batch * self.steps * self.weights

    @property
    def activations(self) -> int:
        return self.batch * self.steps * max(self.inputs, self.directions * self.hidden)


@dataclass(frozen=True)
class Encoder:
    form: str
    """`encoder` is PyTorch's own class, `bert` takes token ids, `padded` also a mask, and `vit` a square image."""
    width: int
    heads: int
    layers: int
    batch: int
    tokens: int
    dtype: str = "f16"

    def __post_init__(self) -> None:
        if self.width % self.heads:
            raise ValueError(f"the heads of {self} do not divide its width")
        if self.form == "vit" and (self.tokens == 1 or self.tokens != self.patches_a_side**2 + 1):
            raise ValueError(f"the tokens of {self} are not a square of patches plus one")

    def __str__(self) -> str:
        return f"{self.form}-w{self.width}-h{self.heads}-l{self.layers}-b{self.batch}-t{self.tokens}-{self.dtype}"

    @property
    def patches_a_side(self) -> int:
        return math.isqrt(self.tokens - 1)

    @property
    def weights(self) -> int:
        return 12 * self.layers * self.width**2 + (VOCABULARY * self.width if self.form in ("bert", "padded") else 0)

    @property
    def flops(self) -> int:
        return self.batch * self.tokens * self.layers * self.width * (24 * self.width + 4 * self.tokens)

    @property
    def activations(self) -> int:
        return self.batch * self.tokens * 4 * self.width


@dataclass(frozen=True)
class Mlp:
    """Two products with biases and nothing between them."""

    width: int
    batch: int
    dtype: str

    def __str__(self) -> str:
        return f"mlp-w{self.width}-b{self.batch}-{self.dtype}"


@dataclass(frozen=True)
class Flux:
    """One double-stream and one single-stream block, with the sizes of FLUX.1 at 1024 x 1024 pixels."""

    spelling: str
    precision: str = "auto"
    width: int = 3072
    heads: int = 24
    text: int = 512
    image: int = 4096
    dtype: str = "bf16"

    def __str__(self) -> str:
        return f"flux-{self.spelling}-{self.precision}-w{self.width}-h{self.heads}-t{self.text}-i{self.image}"


@dataclass(frozen=True)
class Published:
    architecture: str
    batch: int
    dtype: str = "f32"

    def __str__(self) -> str:
        return f"{self.architecture}-b{self.batch}-{self.dtype}"


Problem = Published | Recurrent | Encoder | Mlp | Flux


@dataclass(frozen=True)
class Settings:
    """How to measure a problem."""

    device: str
    target: str | None
    seconds: float
    with_compile: bool
    from_module: bool = False
    """Whether to build from the module, and time the engine from its ONNX export beside that one."""


@dataclass(frozen=True)
class Workload:
    name: str
    problem: Problem
    must: float = 1.0
    """How many times faster than the best peer it has to run on an H100."""


RECURRENT = [
    Workload("bilstm", Recurrent("lstm", 293, 128, layers=2, directions=2, batch=32, steps=60), must=5),
    Workload("bilstm-b1", Recurrent("lstm", 293, 128, layers=2, directions=2, batch=1, steps=60), must=7),
    Workload("pyannet-lstm", Recurrent("lstm", 60, 128, layers=4, directions=2, batch=32, steps=589), must=5),
    Workload("gru256", Recurrent("gru", 80, 256, layers=2, directions=2, batch=16, steps=200), must=6),
    Workload("lstm312", Recurrent("lstm", 312, 312, layers=5, directions=1, batch=128, steps=1024), must=3.5),
    Workload("lstm1024", Recurrent("lstm", 1024, 1024, layers=2, directions=1, batch=64, steps=256), must=1.5),
]
TRANSFORMERS = [
    Workload("encoder256", Encoder("encoder", 256, heads=4, layers=5, batch=128, tokens=1024), must=1.5),
    Workload("encoder256-fp32", Encoder("encoder", 256, 4, layers=5, batch=128, tokens=1024, dtype="f32"), must=5),
    Workload("bert-b1", Encoder("bert", 768, heads=12, layers=12, batch=1, tokens=128), must=1.3),
    Workload("bert-b32", Encoder("bert", 768, heads=12, layers=12, batch=32, tokens=128), must=1.25),
    Workload("bert-b32-padded", Encoder("padded", 768, heads=12, layers=12, batch=32, tokens=128), must=1.25),
    Workload("minilm-b64", Encoder("bert", 384, heads=12, layers=6, batch=64, tokens=128), must=1.3),
    Workload("vit-b1", Encoder("vit", 768, heads=12, layers=12, batch=1, tokens=197), must=1.4),
    Workload("mlp", Mlp(1024, batch=32768, dtype="bf16"), must=0.98),
]
PUBLISHED = [
    Workload("pyannet", Published("pyannet", batch=32), must=3),
    Workload("resnet50-b1", Published("resnet50", batch=1)),
    Workload("resnet50-b32", Published("resnet50", batch=32)),
    *(
        Workload(name, Published(name, batch=1))
        for name in ("wav2vec2", "whisper-encoder", "whisper-decoder", "distilgpt2")
    ),
]
FLUX = [
    Workload("flux-pair", Flux("sdpa"), must=1.1),
    Workload("flux-pair-decomposed", Flux("decomposed"), must=1.1),
    Workload("flux-pair-fp8", Flux("sdpa", precision="fp8"), must=1.4),
]
WORKLOADS = RECURRENT + TRANSFORMERS + FLUX + PUBLISHED
KINDS = {"recurrent": RECURRENT, "transformers": TRANSFORMERS, "flux": FLUX, "published": PUBLISHED}


def _parse_problem(name: str) -> Problem:
    n = r"([1-9]\d*)"
    architectures = "|".join(w.problem.architecture for w in PUBLISHED if isinstance(w.problem, Published))
    if match := re.fullmatch(rf"(lstm|gru|rnn)-i{n}-h{n}-l{n}-d([12])-b{n}-t{n}-(f16|f32)", name):
        inputs, hidden, layers, directions, batch, steps = map(int, match.groups()[1:-1])
        return Recurrent(match[1], inputs, hidden, layers, directions, batch, steps, match[8])
    if match := re.fullmatch(rf"(encoder|bert|padded|vit)-w{n}-h{n}-l{n}-b{n}-t{n}-(f16|bf16|f32)", name):
        width, heads, layers, batch, tokens = map(int, match.groups()[1:-1])
        return Encoder(match[1], width, heads, layers, batch, tokens, match[7])
    if match := re.fullmatch(rf"mlp-w{n}-b{n}-(f16|bf16|f32)", name):
        return Mlp(int(match[1]), int(match[2]), match[3])
    if match := re.fullmatch(rf"flux-(sdpa|decomposed|addmm)-(auto|fp8)-w{n}-h{n}-t{n}-i{n}", name):
        width, heads, text, image = map(int, match.groups()[2:])
        return Flux(match[1], match[2], width, heads, text, image)
    if match := re.fullmatch(rf"({architectures})-b{n}-(f16|bf16|f32)", name):
        return Published(match[1], int(match[2]), match[3])
    raise ValueError(f"'{name}' is not a kind, a workload or a problem")


def find_workloads(name: str) -> list[Workload]:
    """Takes a kind's name, a workload's name, or a problem as a sweep prints it."""
    named = KINDS | {workload.name: [workload] for workload in WORKLOADS}
    return named.get(name) or [Workload(name, _parse_problem(name))]


def _draw_size(rng: random.Random, least: int, most: int) -> int:
    """Uniform in its logarithm. Half of the sizes are round: a power of two, or one and a half times one."""
    size = round(math.exp(rng.uniform(math.log(least), math.log(most))))
    if rng.random() < 0.5:
        return size
    round_sizes = [factor << shift for factor in (1, 3) for shift in range(most.bit_length())]
    return min((n for n in round_sizes if least <= n <= most), key=lambda n: abs(n - size))


def _draw_recurrent(rng: random.Random) -> Recurrent:
    return Recurrent(
        cell=rng.choice(["lstm", "lstm", "gru", "gru", "rnn"]),
        inputs=_draw_size(rng, 4, 1024),
        hidden=_draw_size(rng, 8, 2048),
        layers=rng.randint(1, 3),
        directions=rng.randint(1, 2),
        batch=_draw_size(rng, 1, 512),
        steps=_draw_size(rng, 1, 2000),
        dtype="f16" if rng.random() < 0.2 else "f32",
    )


def _draw_encoder(rng: random.Random) -> Encoder:
    heads = _draw_size(rng, 2, 16)
    return Encoder(
        form=rng.choice(["encoder", "bert", "padded"]),
        width=heads * rng.choice([16, 32, 48, 64, 64, 64, 80, 96, 128]),
        heads=heads,
        layers=rng.randint(1, 3),
        batch=_draw_size(rng, 1, 256),
        tokens=_draw_size(rng, 8, 2048),
        dtype=rng.choice(["f16", "f16", "bf16", "f32"]),
    )


def draw_sweep(kind: str, count: int, seed: int, most_flops: float) -> list[Workload]:
    most_weights = 50e6  # Exporting and building take longer than measuring.
    most_activations = 100e6
    rng = random.Random(seed)
    sweep: list[Workload] = []
    while len(sweep) < count:
        p = _draw_recurrent(rng) if kind == "recurrent" else _draw_encoder(rng)
        if p.weights <= most_weights and p.flops <= most_flops and p.activations <= most_activations:
            sweep.append(Workload(str(p), p))
    return sweep
