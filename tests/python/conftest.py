import pytest

import fusible


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", choices=["cpu", "cuda"], help="where engines run")
    parser.addoption("--target", help="whose kernels a GPU runs, such as rtx4090; by default its own")


def pytest_runtest_setup(item):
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
