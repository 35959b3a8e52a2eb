import numpy as np
import pytest

import fusible
from models import STRICT_TOLERANCE, assert_close, make_model, run_onnxruntime, save


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", choices=["cpu", "cuda"], help="where engines run")
    parser.addoption(
        "--large", action="store_true", help="also run the long tests, and those that download published models"
    )
    parser.addoption("--target", help="whose kernels a GPU runs, such as rtx4090; by default its own")


def pytest_runtest_setup(item):
    if item.get_closest_marker("large") and not item.config.getoption("large"):
        pytest.skip("needs --large")
    if item.get_closest_marker("gpu") and item.config.getoption("device") == "cpu":
        pytest.skip("needs --device cuda")


@pytest.fixture(scope="session")
def device(request):
    return request.config.getoption("device")


@pytest.fixture(scope="session", autouse=True)
def _environment(request, tmp_path_factory):
    """A cache of the run's own, and --target as the default of GPU builds."""
    target = request.config.getoption("target")
    compile_model = fusible.compile

    def compile_for_target(model, **options):
        on_gpu = options.get("device", "").startswith("cuda")
        return compile_model(model, **({"target": target} if on_gpu else {}) | options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FUSIBLE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        if target:
            patch.setattr(fusible, "compile", compile_for_target)
        yield


@pytest.fixture
def judge(tmp_path, device):
    """Checks a model's values in each call, by default against ONNX Runtime, and returns its steps on an H100."""

    def check(nodes, *calls, expected=None, **options):
        model = make_model(nodes, calls[0], opset=23, **options)
        path = save(model, tmp_path)
        engine = fusible.compile(path, device=device)
        for inputs in calls:
            right = expected or run_onnxruntime(model, inputs)
            is_exact = all(value.dtype != np.float16 for value in right.values())
            tolerance = 10 * STRICT_TOLERANCE if is_exact else None
            assert_close(fusible.reference(path, inputs), right, tolerance)
            assert_close(engine.run(inputs), right, tolerance if device == "cpu" else None)
        shapes = {name: value.shape for name, value in calls[0].items()}
        return fusible.explain(path, target="h100", shapes=shapes).to_dict()["steps"]

    return check
