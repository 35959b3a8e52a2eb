"""Builds that are killed or race, files from elsewhere, and memory that runs out."""

import os
import resource
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import fusible
import samples
from models import Layer, assert_close, normal
from samples import sequences

ENGINES = Path(__file__).with_name("engines")
# What those files were built from, with no GPU.
SAVED_LAYER = Layer("LSTM", 4, "bidirectional", features=3, states=True, lengths=True)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FUSIBLE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def build(lstm, device):
    return ["build", lstm.path, "--device", device, "--shape", "input=2x3x13", "-o", "m.engine"]


def assert_runs(path, lstm, device):
    lstm.check(sequences(2, 3), fusible.load(path, device=device)(sequences(2, 3)))


@pytest.mark.parametrize("path", sorted(ENGINES.iterdir()), ids=lambda path: path.stem)
def test_an_engine_file_of_each_format_version_runs(path, device):
    inputs = SAVED_LAYER.inputs(5, 3)
    assert_close(fusible.load(path, device=device).run(inputs), SAVED_LAYER.expected(inputs))


def test_the_current_format_version_has_a_file(engine, tmp_path):
    engine.save(tmp_path / "m.engine")
    version = int.from_bytes((tmp_path / "m.engine").read_bytes()[8:16], "little")
    assert (ENGINES / f"version-{version}.engine").exists()


@pytest.mark.gpu
def test_an_engine_for_another_gpu_runs(lstm, tmp_path):
    fusible.compile(lstm.path, device="cuda", target="a100", shapes={"input": (2, 3, 13)}).save(tmp_path / "m.engine")
    assert_runs(tmp_path / "m.engine", lstm, "cuda")
    assert_runs(tmp_path / "m.engine", lstm, "cpu")


@pytest.mark.usefixtures("cache")
def test_a_build_that_is_killed_while_it_writes_harms_nothing(command, build, lstm, device, tmp_path):
    """The system kills it once a file reaches the size: on a GPU, that is first an entry of the cache."""
    command(*build, env=os.environ | {"FUSIBLE_CACHE_DIR": str(tmp_path / "other")})
    old = (tmp_path / "m.engine").read_bytes()
    for size in (0, 20, 1000, len(old) // 2):

        def limit_files(size=size):
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

        command(*build, status=-signal.SIGXFSZ, preexec_fn=limit_files)
        assert (tmp_path / "m.engine").read_bytes() == old
    command(*build)
    assert_runs(tmp_path / "m.engine", lstm, device)


@pytest.mark.usefixtures("cache")
def test_processes_build_one_file_at_once(command, build, lstm, device, tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: command(*build), range(4)))
    assert_runs(tmp_path / "m.engine", lstm, device)
    assert list(tmp_path.rglob("*.part")) == []


@pytest.mark.gpu
def test_a_damaged_cache_is_rebuilt(command, build, lstm, cache, tmp_path):
    command(*build)
    damaged = {entry: entry.read_bytes()[:-3] + b"bad" for entry in cache.iterdir()}
    for entry, content in damaged.items():
        entry.write_bytes(content)
    command(*build)
    assert_runs(tmp_path / "m.engine", lstm, "cuda")
    assert any(entry.read_bytes() != content for entry, content in damaged.items())


@pytest.mark.parametrize("nodes", ["y = Mul(a, b)", "p = Mul(a, b) q = MatMul(p, p) y = ReduceSum(q)"])
def test_memory_that_runs_out_is_an_error_and_the_engine_goes_on(device, tmp_path, nodes):
    """The output, or else the workspace, would take a terabyte."""

    def inputs(size):
        return {"a": normal(size, 1), "b": normal(1, size)}

    path = samples.save(tmp_path / "m.onnx", nodes, inputs(2), axes={"a": ["n", 1], "b": [1, "n"]})
    engine = fusible.compile(path, device=device)
    with pytest.raises(fusible.Error, match="memory"):
        engine.run(inputs(2**19))
    assert_close(engine.run(inputs(8)), fusible.reference(path, inputs(8)))


IMPORTS = {"first": "import fusible, torch", "last": "import torch, fusible"}


@pytest.mark.parametrize("imports", IMPORTS.values(), ids=IMPORTS)
def test_the_package_runs_beside_pytorch_in_either_order(lstm, device, imports):
    program = f"""{imports}, sys
path, device = sys.argv[1:]
x = torch.ones(2, 3, 13, device=device)
output = fusible.compile(path, device=device)(x @ torch.eye(13, device=device))[0]
assert abs(output.cpu().numpy() - fusible.reference(path, dict(input=x.cpu()))["output"]).max() < 1e-2
"""
    subprocess.run([sys.executable, "-c", program, lstm.path, device], check=True, timeout=300)
