import subprocess
from pathlib import Path

import pytest

import fusible
import samples


@pytest.fixture(scope="session")
def lstm(tmp_path_factory):
    return samples.Lstm(tmp_path_factory.mktemp("models") / "lstm.onnx")


@pytest.fixture(scope="session")
def engine(lstm, device):
    shapes = {"min": (1, 1, samples.FEATURES), "opt": (4, 9, samples.FEATURES), "max": (8, 600, samples.FEATURES)}
    return fusible.compile(lstm.path, device=device, shapes={"input": shapes})


@pytest.fixture(params=samples.BAD_MODELS)
def bad_model(request, lstm, tmp_path):
    return samples.bad_models(tmp_path, lstm.path)[request.param]


@pytest.fixture
def command(tmp_path):
    """Runs `fusible` in the test's folder, and checks its exit status."""

    def run(*arguments, status=0, **options):
        line = [Path(fusible.__file__).with_name("bin") / "fusible", *map(str, arguments)]
        result = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, timeout=120, **options)
        assert result.returncode == status, result.stdout + result.stderr
        return result

    return run
